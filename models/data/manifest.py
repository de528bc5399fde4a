"""A manifest: a table with one recording per row."""

import csv
import math
import re
import unicodedata
from pathlib import Path

from models.data.formats import READERS, check_file
from models.data.source import Source
from models.errors import InputError, listing

COLUMNS = ("file", "fault", "severity", "condition", "part", "sample_rate", "rpm", "channel")
MAX_BYTES = 64 * 2**20
_TITLE_LINES = 50


def read_manifest(path: Path) -> tuple[list[Source], list[str]]:
    """Return the rows, and notes on anything passed over."""
    try:
        if READERS.get(path.suffix.lower(), "text") != "text":
            raise InputError("is one recording; --data takes a folder, or a manifest of labels")
        check_file(path, MAX_BYTES)
        with path.open(encoding="utf-8-sig") as file:
            lines = file.readlines()
        top, separator, header = _find_header(lines)
        sources = []
        reader = csv.reader(
            lines[top + 1 :], delimiter=separator, skipinitialspace=True, strict=True
        )
        for cells in reader:
            if any(cell.strip() for cell in cells):
                sources.append(_source(path.parent, header, cells, top + 1 + reader.line_num))
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: a manifest must be UTF-8 text; save it as CSV UTF-8") from error
    except csv.Error as error:
        raise InputError(f"{path}: has a misplaced or unclosed quote ({error})") from error
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    if not sources:
        raise InputError(f"{path}: lists no recordings")
    unused = [name for name in header if name and name not in COLUMNS]
    return sources, [f"{path}: ignored the columns {listing(unused)}"] if unused else []


def _column_name(cell: str) -> str:
    """`Sample rate (Hz)` becomes `sample_rate`."""
    key = re.sub(r"[\W_]|\bhz\b|_hz$", "", cell.casefold())
    return next((name for name in COLUMNS if name.replace("_", "") == key), cell.strip())


def _find_header(lines: list[str]) -> tuple[int, str, list[str]]:
    for number, line in enumerate(lines[:_TITLE_LINES]):
        for separator in ",;\t|":
            cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
            header = [_column_name(cell) for cell in cells]
            if {"file", "fault"} <= set(header):
                if twice := [name for name in COLUMNS if header.count(name) > 1]:
                    raise InputError(f"has more than one column called {listing(twice)}")
                return number, separator, header
    raise InputError("found no header row with the columns file and fault, which a manifest needs")


def _source(folder: Path, header: list[str], cells: list[str], line: int) -> Source:
    if any(cell.strip() for cell in cells[len(header) :]):
        raise InputError(f"line {line} has more cells than the header; quote text with separators")
    row = dict.fromkeys(COLUMNS, "") | dict(zip(header, map(str.strip, cells), strict=False))
    for name in ("file", "fault"):
        if not row[name]:
            raise InputError(f"line {line} has no {name}")
    return Source(
        _locate(folder, row["file"]),
        row["fault"],
        row["severity"],
        row["condition"],
        row["part"],
        _number(row, "sample_rate", line),
        _number(row, "rpm", line),
        row["channel"] or None,
    )


def _locate(folder: Path, name: str) -> Path:
    """Windows writes backslashes, and macOS stores accents as separate characters."""
    slashed = name.replace("\\", "/")
    spellings = [name, *(unicodedata.normalize(form, slashed) for form in ("NFC", "NFD"))]
    return next((folder / s for s in spellings if (folder / s).exists()), folder / name)


def _number(row: dict[str, str], name: str, line: int) -> float | None:
    if not (text := row[name]):
        return None
    if re.fullmatch(r"[1-9]\d{0,2}[.,]\d{3}", text):
        raise InputError(
            f"line {line}: {name} {text!r} could have a decimal mark or a thousands separator; "
            "write it without the separator, or with another number of decimals"
        )
    try:
        value = float("".join(text.split()).replace(",", "."))
    except ValueError:
        value = math.nan
    if not 0 < value < math.inf:
        raise InputError(f"line {line}: {name} must be a positive number, not {text!r}")
    return value
