"""Delimited text, such as CSV. `layout.py` examines the first lines, and pandas parses the rest."""

import csv
import re
import warnings
from itertools import islice
from pathlib import Path
from typing import Any, TextIO

import numpy as np
import pandas as pd

from models.data.flags import ReadingFlags
from models.data.formats.cells import column_of, is_damaged_number, kind_of
from models.data.formats.contents import MAX_COLUMNS, Column, Contents, too_many_columns
from models.data.formats.layout import Layout, find_layout, first_filled, split
from models.data.formats.names import SIGNAL, plain_name
from models.data.formats.rows import label_column
from models.data.formats.settings import read_settings
from models.data.sizes import MAX_WINDOW, MIN_WINDOW
from models.errors import InputError

HEAD_LINES, HEAD_CHARS = 1000, 2**21
MAX_EMPTY_RUN = 8  # more consecutive empty rows than this are lost samples
_MARGIN_LINES = 40  # how many lines are searched for settings next to the data, or for a footer
_ISO = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d[.\d]*(Z|[+-][\d:]+)?")


def open_text(path: Path, flags: ReadingFlags) -> TextIO:
    return path.open(encoding=flags.encoding or "utf-8-sig", errors="replace")


def read(path: Path, flags: ReadingFlags) -> Contents:
    with open_text(path, flags) as file:
        return read_table(file, flags, path)


def read_table(file: TextIO, flags: ReadingFlags, path: Path | None = None) -> Contents:
    skipped = sum(1 for _ in islice(file, flags.skip_rows or 0))
    head = file.read(HEAD_CHARS)
    if "\0" in head:
        raise InputError("is not UTF-8 text, nor a known format; for UTF-16 give --encoding utf-16")
    lines = head.lstrip("\ufeff").split("\n", HEAD_LINES)[:HEAD_LINES]
    if len(head) == HEAD_CHARS and len(lines) > 1:
        lines.pop()  # it may be cut short
    if max(map(len, lines)) > 30 * MAX_WINDOW:
        raise InputError("has very long lines; save one sample per row")
    layout = find_layout(lines, flags)
    titles, data = lines[: layout.first_row], lines[layout.first_row :]
    if (width := len(layout.kinds)) > 2 * MAX_WINDOW:
        raise InputError(f"has {width:,} columns; save one sample per row")

    def parse(**options: Any) -> pd.DataFrame:
        first = split(data[0], layout.separator)  # pandas reads ISO times much faster than dateutil
        if stamps := [index for index, cell in enumerate(first) if _ISO.fullmatch(cell)]:
            options |= {"parse_dates": stamps, "date_format": "ISO8601"}
        # Given a path, pandas can parse on several threads, but it miscounts the lines to skip
        # if they have quotes or unusual ends.
        usual = file.newlines in ("\n", "\r\n") and not skipped and not flags.encoding
        if path and usual and len(head) == HEAD_CHARS and not any('"' in t for t in titles):
            return _parse(path.absolute(), layout, skiprows=layout.first_row, **options)
        file.seek(0)
        for _ in range(skipped + layout.first_row):
            file.readline()
        return _parse(file, layout, **options)

    if width > MAX_COLUMNS and flags.rows != "windows":  # refuse before reading it all
        start = _columns(parse(nrows=50), layout, flags)
        if flags.rows or not label_column(start, flags):
            raise InputError(too_many_columns(width))
    try:  # a single column is not a clock, so float32 is precise enough, and faster to parse
        frame = parse(dtype=np.float32 if layout.fields == 1 else None)
    except ValueError:  # some cell is not a number; `column_of` will report which
        frame = parse()
    # In a file with one column, pandas writes NaN as "". That would be read as a blank line.
    frame, notes = _samples_only(frame, layout, blanks_are_missing='""' in data)
    settings = read_settings(titles, layout.separator, layout.decimal)
    settings |= _settings_beside(data, layout)
    line = layout.ambiguous_line
    if line is not None and not re.search(r"(?i)rate|freq|fs", lines[line]):
        notes.append(
            f"took line {skipped + line + 1}, {lines[line][:40]!r}, for a heading and not a "
            "sample; --skip-rows settles it"
        )
    columns = _columns(frame, layout, flags)
    ends = [np.isnan(c.values[-2:]).tolist() for c in columns if c.kind == "f" and not c.problem]
    # Only the last row lacks a value, as when a logger loses power.
    if [False, True] in ends and 1 < width < MIN_WINDOW:
        columns = _columns(frame.iloc[:-1], layout, flags)
        notes.append("skipped its last row, which is incomplete")
    return Contents(columns, settings, notes=notes)


def _parse(source: Path | TextIO, layout: Layout, **options: Any) -> pd.DataFrame:
    with warnings.catch_warnings():
        # Mixed types mean a bad cell, which `column_of` reports.
        warnings.simplefilter("ignore", pd.errors.DtypeWarning)
        return pd.read_csv(
            source,
            encoding_errors="replace",
            quoting=csv.QUOTE_MINIMAL if layout.quoted else csv.QUOTE_NONE,
            sep=r"\s+" if layout.separator == " " else layout.separator,
            decimal=layout.decimal,
            header=None,
            names=range(layout.fields),
            skipinitialspace=layout.padded,
            # In a file with one column, blank lines may be lost samples.
            skip_blank_lines=layout.fields > 1,
            keep_default_na=False,
            na_values=[""],
            **options,
        )


def _samples_only(
    frame: pd.DataFrame, layout: Layout, blanks_are_missing: bool
) -> tuple[pd.DataFrame, list[str]]:
    """Drop a footer and empty rows. Returns the remaining rows, and notes on what was dropped.

    A row of separators alone is empty too: that is how a spreadsheet saves a blank row.
    """
    notes, leftmost = [], first_filled(layout.kinds)
    if frame[leftmost].dtype.kind not in "iufM" and layout.kinds[leftmost] != "t":
        frame[leftmost] = frame[leftmost].mask(frame[leftmost].astype(str).str.isspace())
        for row, cell in frame[leftmost].iloc[-_MARGIN_LINES:].dropna().astype(str)[::-1].items():
            if kind_of(cell, layout.decimal) != "t" or is_damaged_number(cell):
                break
            frame, notes = frame.iloc[:row], [f"skipped the last lines, from {cell[:40]!r} on"]
    if not frame[leftmost].hasnans:
        return frame, notes
    filled = np.flatnonzero(frame.notna().any(axis=1))
    runs = np.diff(filled) - 1
    if blanks_are_missing or runs.max(initial=0) > MAX_EMPTY_RUN:
        return frame.iloc[filled[0] : filled[-1] + 1], notes  # reported later as missing samples
    return frame.iloc[filled], notes + [f"skipped {runs.sum()} empty rows"] * bool(runs.any())


def _columns(frame: pd.DataFrame, layout: Layout, flags: ReadingFlags) -> list[Column]:
    columns, width = [], max(len(layout.kinds), len(layout.names))
    for index, (_, cells) in enumerate(frame.items()):
        name, unit, kind = (
            "".join(row[index : index + 1]) for row in (layout.names, layout.units, layout.kinds)
        )
        name = name.lstrip("#% ")
        is_setting = "=" in name or unit.startswith("Unit") or kind_of(unit, layout.decimal) == "n"
        if index >= width or (kind in " " and (not name or is_setting)):
            # This column lies outside the table, where only settings are expected. Numbers here
            # mean a stray separator in a row, or a channel that ends early.
            numbers = pd.to_numeric(cells.dropna(), errors="coerce").dropna().index
            if index == width and numbers.size:
                raise InputError(
                    f"data row {numbers[0] + 1} has more cells than the {width} of the rest"
                )
            if numbers.size <= _MARGIN_LINES:
                columns += [Column(str(index), np.empty(0))] * (index < len(layout.kinds))
                continue
        columns.append(column_of(name or str(index), cells, layout.decimal, bool(flags.decimal)))
        columns[-1].unit = re.sub(r"^[\[(](.*)[\])]$|^Units?\b:?", r"\1", unit).strip("- ") or None
    # The header has more names than the data has columns. Such a name may be a channel that
    # recorded nothing, or just part of a title.
    for name in layout.names[max(layout.fields, len(layout.units)) :]:
        problem = f"column {name} is empty" if SIGNAL.fullmatch(plain_name(name)) else None
        columns += [Column(name, np.empty(0, object), problem)] * ("=" not in name)
    return columns


def _settings_beside(data: list[str], layout: Layout) -> dict[str, float]:
    """The settings that oscilloscopes write left of the first samples, or right of the header."""
    width, leftmost = len(layout.kinds), first_filled(layout.kinds)
    pairs = [list(pair) for pair in zip(layout.names, layout.units, strict=False)][width:]
    for line in data[:_MARGIN_LINES]:
        if re.search(r"[^\W\d]{2}", line[:200]):
            cells = split(line, layout.separator)
            pairs += [cells[:leftmost], cells[width:]]
    return read_settings("\t".join(pair) for pair in pairs)
