"""Read a manifest: a table that lists one recording per row, with its labels and settings."""

import csv
import math
import re
import unicodedata
from collections.abc import Mapping
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import dateutil.parser

from models.data.flags import ReadingFlags
from models.data.formats import (
    READERS,
    check_file,
    format_of,
    import_reader,
    opening_bytes,
    reader_by_extension,
)
from models.data.formats.contents import parser_errors
from models.data.source import Source
from models.errors import InputError, listing

LABELS = ("fault", "severity", "condition", "part")
READING = ("time_column", "time_unit", "separator", "decimal", "skip_rows", "encoding")
COLUMNS = ("file", *LABELS, "sample_rate", "rpm", "channel", "time", "unit", *READING)
MAX_BYTES = 64 * 2**20
_TITLE_LINES = 50


def is_manifest(path: Path) -> bool:
    """Whether the file is a manifest: it is named so, or its `file` column lists recordings.

    A recording whose title has a line such as `File: run 7` is not one.
    """
    if path.stem.lower() == "manifest":
        return True
    if reader_by_extension(path) != "text":
        return False
    start = opening_bytes(path).decode("utf-8-sig", "replace")
    if not re.search(r"(?i)\bfile\b", start):
        return False
    lines = start.splitlines()
    try:
        top, separator, header = _find_header(lines, ("file",))
        rows = csv.reader(lines[top + 1 :], delimiter=separator, skipinitialspace=True)
        name = next(cells for cells in rows if any(cells))[header.index("file")].strip()
        return Path(name).suffix.lower() in READERS or _locate(path.parent, name).is_file()
    except (InputError, csv.Error, StopIteration, IndexError, OSError):
        return False


def read_manifest(path: Path, required: tuple[str, ...]) -> tuple[list[Source], list[str]]:
    """Return a source per row, and notes on ignored columns. `required` columns must be filled."""
    try:
        check_file(path, MAX_BYTES)
        lines = _lines(path)
        top, separator, header = _find_header(lines, required)
        sources = []
        reader = csv.reader(
            lines[top + 1 :], delimiter=separator, skipinitialspace=True, strict=True
        )
        for cells in reader:
            if any(cell.strip() for cell in cells):
                line = top + 1 + reader.line_num
                sources.append(_source(path.parent, header, cells, line, required))
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: a manifest must be UTF-8 text; save it as CSV UTF-8") from error
    except csv.Error as error:
        raise InputError(f"{path}: has a misplaced or unclosed quote ({error})") from error
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    if not sources:
        raise InputError(f"{path}: lists no recordings")
    notes = []
    if unused := [name for name in header if name and name not in COLUMNS]:
        notes.append(f"{path}: ignored the columns {listing(unused)}")
    try:
        return with_times(sources), notes
    except InputError as error:
        if "fault" not in required:
            raise InputError(f"{path}: {error}") from error
        # Training and scoring do not need the order of the recordings.
        return [replace(s, time=None) for s in sources], [*notes, f"{path}: ignored time: {error}"]


def _lines(path: Path) -> list[str]:
    if format_of(path) == "excel":
        with parser_errors():
            return next(iter(import_reader("excel").sheets(path).values())).splitlines(True)
    with path.open(encoding="utf-8-sig") as file:
        return file.readlines()


def _column_name(cell: str) -> str:
    """`Sample rate (Hz)` becomes `sample_rate`."""
    key = re.sub(r"[\W_]|\bhz\b|_hz$", "", cell.casefold())
    return next((name for name in COLUMNS if name.replace("_", "") == key), cell.strip())


def _find_header(lines: list[str], required: tuple[str, ...]) -> tuple[int, str, list[str]]:
    """Return the header's line number, the separator, and the columns' names."""
    for number, line in enumerate(lines[:_TITLE_LINES]):
        for separator in ",;\t|" if "file" in line.casefold() else "":
            cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
            header = [_column_name(cell) for cell in cells]
            if set(required) <= set(header):
                if twice := [name for name in COLUMNS if header.count(name) > 1]:
                    raise InputError(f"has more than one column called {listing(twice)}")
                return number, separator, header
    columns = f"column{'s' * (len(required) > 1)} {' and '.join(required)}"
    raise InputError(f"found no header row with the {columns}, which a manifest needs")


def _source(
    folder: Path, header: list[str], cells: list[str], line: int, required: tuple[str, ...]
) -> Source:
    if any(cell.strip() for cell in cells[len(header) :]):
        raise InputError(f"line {line} has more cells than the header; quote text with separators")
    row = dict(zip(header, map(str.strip, cells), strict=False))
    for name in required:
        if not row.get(name):
            raise InputError(f"line {line} has no {name}")
    try:
        return labelled(Source(_locate(folder, row["file"])), row)
    except InputError as error:
        raise InputError(f"line {line}: {str(error).removeprefix('--')}") from error


def labelled(source: Source, row: Mapping[str, str]) -> Source:
    """`source` with the non-blank cells of a manifest's row filled in.

    `time` is still text afterwards; `with_times` parses it.
    """
    given: dict[str, Any] = {name: row[name] for name in COLUMNS[1:] if row.get(name)}
    for name in given.keys() & {"sample_rate", "rpm"}:
        given[name] = _number(name, given[name])
    if reading := {name: given.pop(name) for name in READING if name in given}:
        if "skip_rows" in reading:
            if not re.fullmatch(r"\d+([.,]0+)?", reading["skip_rows"]):
                raise InputError(f"skip_rows must be a whole number, not {reading['skip_rows']!r}")
            reading["skip_rows"] = int(float(reading["skip_rows"].replace(",", ".")))
        ReadingFlags(**reading).check_reading()
        given["reading"] = tuple(reading.items())
    return replace(source, **given)


def with_times(sources: list[Source]) -> list[Source]:
    """Parse every source's `time`. They must all be numbers, or all dates in the same notation."""
    texts = sorted({str(source.time) for source in sources if source.time is not None})
    times: dict[Any, datetime | float]
    if all(re.fullmatch(r"[+-]?\d+([.,]\d+)?(e[+-]?\d+)?", text, re.I) for text in texts):
        times = {text: float(text.replace(",", ".")) for text in texts}
    else:
        parsed = [{text: _date(text, day_first) for text in texts} for day_first in (True, False)]
        complete = [reading for reading in parsed if None not in reading.values()]
        if not complete:
            culprit = next(
                (t for t in texts if not any(reading[t] for reading in parsed)), texts[0]
            )
            raise InputError(
                f"the time {culprit!r} is not a date like the rest; write 2024-05-31 14:00"
            )
        if complete[0] != complete[-1]:
            culprit = next(text for text in texts if complete[0][text] != complete[-1][text])
            raise InputError(f"in the time {culprit!r}, day and month could swap; write 2024-05-31")
        times = complete[0]  # type: ignore[assignment]
    return [replace(s, time=times[s.time]) if s.time in times else s for s in sources]


def _date(text: str, day_first: bool) -> datetime | None:
    """Parse a date, or return None if it is not valid with the day and month in that order."""
    if match := re.fullmatch(r"(\d{4})\W?(\d\d)\W?(\d\d)[_.T -](\d\d)[_.-](\d\d)[_.-](\d\d)", text):
        text = "{}-{}-{} {}:{}:{}".format(*match.groups())  # as in file names
    parts = re.match(r"(\d\d?)([./-])(\d\d?)\2\d\d", text)
    day_first = bool(parts) and (day_first or (parts is not None and parts[2] == "."))
    if re.fullmatch(r"[\d.,]{1,7}", text) or (parts and int(parts[3 if day_first else 1]) > 12):
        return None
    try:
        moment = dateutil.parser.parse(text, dayfirst=day_first, default=datetime(2000, 1, 1))
    except (ValueError, OverflowError):
        return None
    return moment.astimezone(UTC).replace(tzinfo=None) if moment.tzinfo else moment


def _locate(folder: Path, name: str) -> Path:
    """The path of a listed file, even if the manifest was written on another operating system.

    Windows writes backslashes, and macOS stores an accent as a character of its own.
    """
    slashed = name.replace("\\", "/")
    spellings = [name, *(unicodedata.normalize(form, slashed) for form in ("NFC", "NFD"))]
    return next((folder / s for s in spellings if (folder / s).exists()), folder / name)


def _number(name: str, text: str) -> float:
    if re.fullmatch(r"[1-9]\d{0,2}[.,]\d{3}", text):
        raise InputError(
            f"{name} {text!r} could have a decimal mark or a thousands separator; "
            "write it without the separator, or with another number of decimals"
        )
    try:
        value = float("".join(text.split()).replace(",", "."))
    except ValueError:
        value = math.nan
    if not 0 < value < math.inf:
        raise InputError(f"{name} must be a positive number, not {text!r}")
    return value
