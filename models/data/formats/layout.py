"""Find a text table's separator, decimal mark, header and first data row from its first lines."""

import csv
import re
from collections import Counter
from dataclasses import dataclass
from itertools import pairwise, zip_longest

from models.data.flags import SEPARATORS, ReadingFlags
from models.data.formats.cells import GROUPED, is_damaged_number, kind_of
from models.data.formats.names import SIGNAL, TIME, is_unit, plain_name, seconds_in, words
from models.errors import InputError

_TYPICAL_ROWS = 9
# A cell that only labels the row of names, as in "Legend, Speed, X".
_ROW_TITLE = re.compile(r"\W*(headers?|legend|columns|fields|names)\W*", re.I)
_VALUE = re.compile(r"(?=.{3})[-+\d][-+\d.,:/ e]*|.*\d:\d\d.*", re.I)  # a number, date or time
Row = list[str]


@dataclass(frozen=True)
class Layout:
    separator: str  # a space stands for any run of spaces and tabs
    decimal: str
    first_row: int  # the number of lines above the data
    kinds: str  # one character per column for what it usually holds; see `kind_of`
    fields: int  # the most cells in a line, counting empty ones after trailing separators
    quoted: bool  # whether the data has quotes; if not, a stray quote in a title must be ignored
    # Whether the data has spaces; pandas is told to skip them only then, as that is slower.
    padded: bool
    names: Row  # empty if there is no header
    units: Row
    # The number of a line that was taken for a heading, but could be a sample.
    ambiguous_line: int | None


def find_layout(lines: list[str], flags: ReadingFlags) -> Layout:
    """Work out the layout from the first lines of a file.

    A few lines from their second half are assumed to be data. They give the separator and what each
    column holds, and the data starts at the first line that looks like them.
    """
    filled = [line for line in lines if line.strip(' \t,;|"')]
    typical = filled[len(filled) // 2 :: len(filled) // (2 * _TYPICAL_ROWS) + 1]
    separator, decimal = _dialect(typical, filled, flags)
    body = [split(line, separator) for line in typical]
    by_column = zip_longest(*(_kinds(row, decimal) for row in body), fillvalue=" ")
    kinds = "".join(Counter(found).most_common(1)[0][0] for found in by_column).rstrip()
    if "n" not in kinds:
        example = f", such as {typical[0][:60]!r}" if typical else ""
        raise InputError(
            f"found no column of plain numbers in its rows{example}; "
            "--separator, --decimal and --skip-rows say how to read it"
        )
    first = _first_sample(lines, separator, decimal, body[0], kinds)
    above = _headings(lines[:first], separator, len(kinds))
    names, units = _header(above, kinds)
    ambiguous_line = None
    if above and len(above[-1]) == len(kinds) and above[-1] is not units:
        # In a file with one column, a word below another word may be a header or a garbled sample.
        two_words = len(above) > 1 and all(re.fullmatch(r"[^ =,]+", r[0]) for r in above[-2:])
        if above[-1] is not names or (two_words and len(kinds) == 1):
            ambiguous_line = max(i for i in range(first) if lines[i].strip(' \t,;|"'))
    quoted, padded = (mark in "".join(lines[first:]) for mark in '" ')
    if quoted or separator == " ":
        fields = max(len(split(x, separator) if quoted else x.split()) for x in lines[first:])
    else:
        fields = max(line.count(separator) for line in lines[first:]) + 1
    return Layout(
        separator, decimal, first, kinds, fields, quoted, padded, names, units, ambiguous_line
    )


def split(line: str, separator: str) -> Row:
    # Drop a leading comment mark, and keep a unit with its name: `# Time (s) x` is two names.
    if separator == " ":
        line = re.sub(r"^[#%] +(?=[^\W\d])|(?<=\w) +(?=[\[(])", "", " ".join(line.split()))
    return next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])


def first_filled(kinds: str) -> int:
    """The index of the first data column. Oscilloscopes keep those to its left for settings."""
    return len(kinds) - len(kinds.lstrip())


def _trimmed(row: Row) -> Row:
    """The cells with their spacing normalised, and without empty cells at the end."""
    cells = [" ".join(cell.split()) for cell in row]
    return cells[: max((i + 1 for i, cell in enumerate(cells) if cell), default=0)]


def _kinds(row: Row, decimal: str) -> str:
    return "".join(kind_of(cell, decimal) for cell in row)


def _dialect(typical: list[str], filled: list[str], flags: ReadingFlags) -> tuple[str, str]:
    """The separator and decimal mark with which the most cells are numbers.

    `csv.Sniffer` cannot be used here, because it mistakes a decimal comma for the separator.
    """

    def share_of_numbers(dialect: tuple[str, str]) -> float:
        kinds = "".join(_kinds(split(line[:500], dialect[0]), dialect[1]) for line in typical)
        return kinds.count("n") / max(len(kinds), 1)

    usual = [
        s for s in ";\t|, " if 2 * sum(s in line.strip(" ") for line in typical) > len(typical)
    ]
    if flags.separator:
        usual = [SEPARATORS.get(flags.separator, flags.separator)]
    elif usual == [","] and all(kind_of(line, ",") == "n" for line in typical):
        is_one_number = flags.decimal == "," if flags.decimal else _commas_are_decimal(filled)
        return (";", ",") if is_one_number else (",", ".")
    separators = usual if usual[:1] == [","] else usual[:1] or [";"]
    marks = flags.decimal or (".," if any("," in line for line in typical) else ".")
    separator, decimal = max(((s, m) for s in separators for m in marks), key=share_of_numbers)
    for cells in zip(*(split(line[:500], separator) for line in typical), strict=False):
        marked = [cell for cell in cells if decimal in cell]
        hundreds = any(re.fullmatch(r"-?[1-9]\d\d", cell) for cell in cells)
        if not flags.decimal and hundreds and marked and all(map(GROUPED[decimal].match, marked)):
            raise InputError(f"in {marked[0]!r}, {decimal!r} may group thousands; give --decimal")
    return separator, decimal


def _commas_are_decimal(lines: list[str]) -> bool:
    """Whether lines such as 12,5 hold one number and not two. Raises `InputError` if unclear."""
    rows = [line for line in lines if kind_of(line, ",") == "n"]
    if any(re.search(r",0\d|^-0,", row) for row in rows):
        return True  # no integer is written 05 or -0
    if start := lines.index(rows[0]):  # if there is a header, its number of names decides
        return len(_trimmed(split(lines[start - 1], ","))) != 2
    if all(b - a == 1 for a, b in pairwise(float(row.split(",")[0] or 0) for row in rows)):
        return False  # the first column counts the rows, and the second is the signal
    raise InputError(
        f"{rows[0]!r} could be one number with a decimal comma or two columns; "
        "give --decimal , or --separator ,"
    )


def _first_sample(lines: list[str], separator: str, decimal: str, example: Row, kinds: str) -> int:
    """The number of the first line that starts like the data row `example`.

    The rest of that line may be damaged. It must still count as data, so that the damage is
    reported and not skipped as a title.
    """
    leftmost = first_filled(kinds)

    def is_sample(row: Row) -> bool:
        found = _kinds(row, decimal)
        numbers = [cell.strip() for cell, kind in zip(row, found, strict=True) if kind == "n"]
        counts_up = any(numbers == [str(i + base) for i in range(len(numbers))] for base in (0, 1))
        fractions = any(decimal in cell for cell in example)
        if counts_up and (len(numbers) > 3 or (numbers and fractions and len(row) > 1)):
            return False  # a header that numbers the columns: 0, 1, 2, ...
        is_single_integer = len(_trimmed(row)) == 1 < len(kinds) and row[0].isdecimal()
        if len(row) <= leftmost or is_single_integer or (leftmost == 1 and row[0].strip()):
            return False
        if (
            found[leftmost] in ("d " if kinds[leftmost] == "d" else "n ")
            and "n" in found[leftmost:]
        ):
            return True
        cell_shape, example_shape = (
            re.sub(r"\d+", "0", "".join(r[leftmost:][:1])) for r in (row, example)
        )
        odd = [cell for cell, a, b in zip(row, found, kinds, strict=False) if a != b]
        damaged = len(found.rstrip()) == len(kinds) and all(map(is_damaged_number, odd))
        # It is data too if it starts with the same label as `example`, or a similar timestamp.
        return damaged or (kinds[leftmost] != "n" and cell_shape == example_shape)

    first = next((i for i, line in enumerate(lines) if is_sample(split(line, separator))), 0)
    # A line such as `gain,0.125` just above the data is normally a setting. But if a header lies
    # above it, it is a damaged sample, and the data starts there.
    for top in reversed(range(first)):
        found = _kinds(row := _trimmed(split(lines[top], separator)), decimal)
        one_word = sum(a != b for a, b in zip_longest(found, kinds)) == 1 < len(kinds)
        if not (one_word and any(re.fullmatch(r"[+-]?\d*[.,]\d{3}\S*", cell) for cell in row)):
            return top + 1 if found == "t" * len(kinds) else first
    return first


def _headings(lines: list[str], separator: str, width: int) -> list[Row]:
    """The cells of the lines above the data."""
    try:  # a name in quotes may span lines
        rows = list(csv.reader(lines, delimiter=separator, strict=True))
    except csv.Error:
        rows = []
    if len(rows) in (0, len(lines)):
        rows = [split(line, separator) for line in lines]
        if separator == " ":  # names may contain single spaces, so also try splitting at wider gaps
            spaced = (re.split(r"\s{2,}|\t", line.strip()) for line in lines)
            pairs = zip(rows, spaced, strict=True)
            rows = [a if len(a) <= width else b * (len(b) == width) for a, b in pairs]
    rows = [cells for row in rows if (cells := _trimmed(row))]
    if rows and len(rows[-1]) > width and _ROW_TITLE.fullmatch(rows[-1][0]):
        del rows[-1][0]
    return rows


def _header(above: list[Row], kinds: str) -> tuple[Row, Row]:
    """Return the row of names and the row of units below it. Either may be empty.

    The names are the last row above the data that has a name for every column.
    """
    width = len(kinds)

    def could_be_names(row: Row) -> bool:
        cells = row[:width]
        setting = width < 8 and any(map(_VALUE.fullmatch, row))
        setting = setting or (width == 1 and bool(re.search(r" -?\d+[.,]\d{3}", "".join(row))))
        # A row of settings per channel, such as "On/Off, ON, ON".
        repeats = width > 2 and len(set(cells[1:])) == 1
        filled = 2 * sum(map(bool, cells)) >= width - kinds.count(" ")
        return len(cells) == width and filled and not setting and not repeats

    def has_time(row: Row) -> bool:
        return any(TIME.fullmatch(word) for cell in row for word in words(cell))

    def are_units(row: Row, upper: Row) -> bool:
        cells = [cell for cell in row[:width] if cell]
        known = sum(map(is_unit, cells))
        if width == 1 or has_time(row):
            return known == width == 1 and not re.search("[:=,]", upper[0])
        above = plain_name(upper[0])
        named_above = TIME.fullmatch(above) or SIGNAL.fullmatch(above)
        if named_above or 2 * known > len(cells):
            return True
        return 2 * known == len(cells) and any(len(c) > 1 and is_unit(c) for c in cells)

    if len(above) > 2 and could_be_names(above[-3]) and has_time(above[-3]):
        first, second = (seconds_in(row[0]) for row in above[-2:])
        if first and not second and not has_time(above[-1]):
            return above[-3], above[-2]  # names, then units, then a row of comments or data types
    for index in reversed(range(len(above))):
        row, upper = above[index], above[index - 1] if index else []
        last = index == len(above) - 1
        if could_be_names(upper) and len(upper) >= len(row) and are_units(row, upper):
            return upper, row
        if could_be_names(row) and (len(row) == width or (last and not row[0].startswith("#"))):
            return ([], row) if all(re.fullmatch(r"[\[(].*[\])]", c) for c in row) else (row, [])
    return [], []
