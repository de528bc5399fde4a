"""Find a text table's separator, decimal mark, header and first row from its opening lines."""

import csv
import re
from collections import Counter
from dataclasses import dataclass
from itertools import pairwise

from models.errors import InputError

WHITESPACE = r"\s+"
_NUMBER = {
    mark: re.compile(rf"[+-]?(\d+[{mark}]?\d*|[{mark}]\d+)(e[+-]?\d+)?", re.I) for mark in ".,"
}
_MISSING = re.compile(r"[+-]?(nan|inf)|n/?a|null|none|#.*[!?]|#n/a", re.I)
_UNIT = re.compile(r"[\[(].*[\])]|[mµμun]?s(ec)?|m?[gv]|m?m/s.{0,2}|hz|rpm|n\W?m|-", re.I)
_MARKER = re.compile(r"err(or)?|ovl|ovf|over(load|flow|range)|invalid|[?\ufffd]+", re.I)
_DATE = re.compile(r"\d\d?\.\d\d?\.\d\d(\d\d)?|\d{4}\.\d\d\.\d\d")
_BODY_ROWS = 100


@dataclass(frozen=True)
class Layout:
    separator: str
    decimal: str
    first_row: int  # lines above the data
    names: list[str]  # one per column
    kinds: str  # per column: n for numbers, d for other text with digits (dates), t for the rest
    fields: int  # per line, counting trailing separators
    quoted: bool  # whether the data has quotes; if not, one in a title must not open a cell
    doubtful: int | None  # the line above the data, if it might be a sample after all


def find_layout(lines: list[str]) -> Layout:
    """The last of `lines` are taken as typical of the data, and the header is sought above."""
    filled = [line for line in lines if line.strip(' \t,;|"')]
    body = filled[len(filled) // 2 :][-_BODY_ROWS:]
    separator, decimal = _dialect(body, filled)
    patterns = Counter(_kinds(_cells(line, separator), decimal) for line in body)
    kinds = max(patterns, key=patterns.__getitem__, default="")
    if "n" not in kinds:
        example = f", such as {body[0][:60]!r}" if body else ""
        raise InputError(f"found no column of plain numbers in its rows{example}")
    rows = [_cells(line, separator) for line in lines]
    tag = "".join(_cells(body[0], separator)[:1])
    first = next(i for i, row in enumerate(rows) if _is_data(row, kinds, decimal, tag))
    above = [i for i in range(first) if rows[i]]
    while above and _is_garbled_sample([rows[i] for i in above[-2:]], kinds, decimal):
        first = above.pop()
    titles = [rows[i] for i in above]
    header = _header(titles, len(kinds))
    if separator == WHITESPACE and len(header) > max(map(len, rows[first:])):
        header = []  # its names hold spaces, so they cannot be matched to columns
    doubtful = above[-1] if _is_doubtful(titles, header, len(kinds)) else None
    for column in range(len(kinds), len(header)):  # a channel that stops early is still one
        if "n" not in _kinds([row[column] for row in rows[first:] if row[column:]], decimal):
            break
        kinds += "n"
    names = [name.lstrip("#% ") or str(i) for i, name in enumerate(header or [""] * len(kinds))]
    unit = titles[-1][0] if header and header is not titles[-1] else ""
    if names[0].isalpha() and re.fullmatch(r"\W*[mµμun]s\W*", unit):
        names[0] += f" {unit}"  # the sample rate depends on the clock's unit
    fields = max(len(_split(line, separator)) for line in lines[first:])
    quoted = any('"' in line for line in lines[first:])
    return Layout(separator, decimal, first, names[: len(kinds)], kinds, fields, quoted, doubtful)


def _split(line: str, separator: str) -> list[str]:
    if separator == WHITESPACE:
        # `# Time (s) x` names two columns.
        line = re.sub(r"^[#%] +(?=[^\W\d])|(?<=\w) +(?=[\[(])", "", line.strip().replace("\t", " "))
        separator = " "
    return next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])


def _cells(line: str, separator: str) -> list[str]:
    cells = [cell.strip() for cell in _split(line, separator)]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _kinds(cells: list[str], decimal: str) -> str:
    def kind(cell: str) -> str:
        if _NUMBER[decimal].fullmatch(cell) or _MISSING.fullmatch(cell):
            return "n"
        return "d" if re.search(r"\d", cell) else "t"

    return "".join(map(kind, cells))


def _dialect(body: list[str], filled: list[str]) -> tuple[str, str]:
    """The separator and decimal mark under which most cells are numbers."""

    def share_of_numbers(dialect: tuple[str, str]) -> float:
        kinds = "".join(_kinds(_cells(line, dialect[0]), dialect[1]) for line in body)
        return kinds.count("n") / max(len(kinds), 1)

    def usual(separator: str) -> bool:
        return 2 * sum(separator in line for line in body) > len(body)

    separators = [separator for separator in ";\t|" if usual(separator)][:1]
    if not separators:
        separators = [",", WHITESPACE]
        if usual(",") and all(_NUMBER[","].fullmatch(line.strip()) for line in body):
            return (";", ",") if _commas_are_decimal(filled) else (",", ".")
        if not usual(",") and not any(" " in line.strip() for line in body):
            separators = [";"]  # one column, whose title may hold spaces
    dialects = [(separator, decimal) for separator in separators for decimal in ".,"]
    return max(dialects, key=share_of_numbers)


def _commas_are_decimal(lines: list[str]) -> bool:
    """Tell whether lines such as 12,5 are one number or two."""
    rows = [line.strip() for line in lines if _NUMBER[","].fullmatch(line.strip())]
    if any(re.search(r",0\d|^-0,", row) for row in rows):
        return True  # no integer is written 05 or -0
    start = [line.strip() for line in lines].index(rows[0])
    if start and len(_cells(lines[start - 1], ",")) == 2:
        return False
    if all(b - a == 1 for a, b in pairwise(float(row.split(",")[0] or 0) for row in rows)):
        return False  # a counter, then the signal
    if start:
        return True
    raise InputError(
        f"{rows[0]!r} could be one number with a decimal comma or two columns; add a header row"
    )


def _is_data(cells: list[str], kinds: str, decimal: str, tag: str) -> bool:
    """A row that starts like the data is data, however damaged the rest of it is.

    `tag` is the first cell of a typical row.
    """
    found = _kinds(cells, decimal)
    if not cells or (len(cells) == 1 < len(kinds) and cells[0].isdecimal()):
        return False
    if len(cells) > 1 and [cell for cell in cells if cell] == [
        str(i) for i in range(len(cells) - (not cells[0]))
    ]:
        return False  # the column numbers that pandas writes as a header
    if kinds[0] == "t":
        return found.startswith(kinds) or bool(cells[0] and cells[0] == tag)
    return (found[0] == kinds[0] or not cells[0]) and "n" in found


def _is_garbled_number(cell: str) -> bool:
    """Such as ~0.125, 0.1x5 or ERR, and unlike a name, a date or 25.6kHz."""
    nearly = re.fullmatch(r"\W*\d+[.,]\S*|\S*\d[.,]\d{3}\S*", cell) and not _DATE.fullmatch(cell)
    return bool(_MARKER.fullmatch(cell) or (nearly and sum(map(str.isalpha, cell)) < 2))


def _is_garbled_sample(above: list[list[str]], kinds: str, decimal: str) -> bool:
    """Whether the last of the rows above the data is a sample with a damaged cell."""
    cells = above[-1]
    if len(cells) != len(kinds):
        return False
    found = _kinds(cells, decimal)
    odd = [cell for cell, a, b in zip(cells, found, kinds, strict=True) if a != b]
    if odd and all(map(_is_garbled_number, odd)):
        return True
    # A word among measurements is a setting, such as `gain,0.125`, unless it is under the header.
    under_header = len(set(above[0])) == len(kinds) and "n" not in _kinds(above[0], decimal)
    measured = any(_NUMBER[decimal].fullmatch(c) and re.search(r"[.,]\d{3}", c) for c in cells)
    return len(odd) == 1 and under_header and measured


def _is_doubtful(above: list[list[str]], header: list[str], width: int) -> bool:
    """Whether the last row above the data is as wide as a sample, and has no clear purpose."""
    if not above or len(above[-1]) != width or _is_units(above[-1]):
        return False
    if above[-1] is not header:
        return True
    # One word over another is a title and a header, or a header and a garbled sample.
    return width == 1 and len(above) > 1 and all(len(" ".join(r).split()) == 1 for r in above[-2:])


def _is_units(row: list[str]) -> bool:
    return all(_UNIT.fullmatch(cell) for cell in row if cell)


def _header(above: list[list[str]], width: int) -> list[str]:
    """The lowest row that names every column, passing over units and `name, value` settings."""
    for distance, row in enumerate(reversed(above)):
        fits = len(row) == width or (distance == 0 and len(row) > width)
        setting = any(_NUMBER["."].fullmatch(c.replace(",", ".")) and len(c) > 2 for c in row)
        named = any(map(str.isalnum, "".join(row))) and (len(set(row)) > 1 or width == 1)
        if fits and named and not setting and not _is_units(row):
            return row
    return []
