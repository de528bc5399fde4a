"""Delimited text. `layout` looks at the opening lines, and pandas parses the file."""

import csv
import re
import warnings
from pathlib import Path
from typing import TextIO

import numpy as np
import pandas as pd

from models.data.formats.contents import MAX_COLUMNS, RATE_NAME, Column, Contents
from models.data.formats.layout import Layout, find_layout
from models.errors import InputError

DAY = 86_400.0
HEAD_LINES = 600
HEAD_CHARS = 2**20
MAX_EMPTY_RUN = 8  # more empty rows together than this are lost samples, not spacing
_RATE_LINE = re.compile(  # 12,800 could be either notation, so three decimals do not match
    rf"\W*{RATE_NAME}\W*(?P<before>k?hz)?\W*"
    r"(?P<value>\d{4,}[.,]\d+|\d+([.,]\d\d?)?)\W*(?P<after>k?(hz|sa?/s|sps))?\W*",
    re.I,
)


def read(path: Path) -> Contents:
    # Only numbers matter here, so a header in another encoding does no harm.
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        head = file.read(HEAD_CHARS)
        if "\0" in head:
            raise InputError("is not UTF-8 text (a workbook, or UTF-16?); save it as CSV UTF-8")
        lines = head.split("\n", HEAD_LINES)[:HEAD_LINES]
        if max(map(len, lines)) > 32 * MAX_COLUMNS:
            raise InputError("has very long lines; save one sample per row")
        layout = find_layout(lines)
        # Given a path, pandas can parse on several threads, but it miscounts other line ends.
        usual_ends = file.newlines in ("\n", "\r\n")
        file.seek(0)
        frame = _parse(path.absolute() if usual_ends else file, layout)
    _check_width(frame, layout)
    # pandas writes a lone column's NaN as "", which reads like a blank line.
    frame, notes = _without_empty_rows(frame, are_missing='""' in lines[layout.first_row :])
    if (line := layout.doubtful) is not None and not _titled_rate([lines[line]]):
        notes.append(f"took line {line + 1}, {lines[line][:40]!r}, for a heading and not a sample")
    columns = [
        _column(name, frame[index], kind, layout)
        for index, (name, kind) in enumerate(zip(layout.names, layout.kinds, strict=True))
    ]
    return Contents(columns, sample_rate=_titled_rate(lines[: layout.first_row]), notes=notes)


def _titled_rate(lines: list[str]) -> float | None:
    """The rate in a line above the data, such as `Sample rate: 25.6 kHz`."""
    for match in filter(None, map(_RATE_LINE.fullmatch, lines)):
        kilo = (match["after"] or match["before"] or "").lower().startswith("k")
        if (rate := float(match["value"].replace(",", ".")) * (1000 if kilo else 1)) >= 100:
            return rate
    return None


def _parse(source: Path | TextIO, layout: Layout) -> pd.DataFrame:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", pd.errors.DtypeWarning)  # _column names the cell
        return pd.read_csv(
            source,
            encoding_errors="replace",
            skiprows=layout.first_row,
            quoting=csv.QUOTE_MINIMAL if layout.quoted else csv.QUOTE_NONE,
            sep=layout.separator,
            decimal=layout.decimal,
            header=None,
            names=range(layout.fields),
            skipinitialspace=True,
            skip_blank_lines=layout.fields > 1,  # in a lone column, they may be lost samples
            keep_default_na=False,
            na_values=[""],
        )


def _check_width(frame: pd.DataFrame, layout: Layout) -> None:
    """A number past the last column means that a stray separator has split or shifted cells."""
    if layout.fields > (width := len(layout.kinds)):
        extra = frame[width].dropna().astype(str).str.replace(layout.decimal, ".")
        if (rows := pd.to_numeric(extra, errors="coerce").dropna().index).size:
            raise InputError(f"data row {rows[0] + 1} has more cells than the {width} of the rest")


def _without_empty_rows(frame: pd.DataFrame, are_missing: bool) -> tuple[pd.DataFrame, list[str]]:
    """Drop rows of bare separators, which is how a spreadsheet saves a blank row."""
    if frame.shape[1] == 1 and frame[0].dtype.kind not in "iuf":
        frame = frame.replace(r"^\s+$", np.nan, regex=True)
    if not frame[0].hasnans:
        return frame, []
    filled = np.flatnonzero(frame.notna().any(axis=1))
    runs = np.diff(filled) - 1
    if are_missing or runs.max(initial=0) > MAX_EMPTY_RUN:
        return frame.iloc[filled[0] : filled[-1] + 1], []  # reported later as missing samples
    return frame.iloc[filled], [f"skipped {runs.sum()} empty rows"] if runs.any() else []


def _column(name: str, cells: pd.Series, kind: str, layout: Layout) -> Column:
    if kind == "t" and cells.isna().all():
        return Column(name, np.empty(0), f"column {name} is empty")
    if cells.dtype.kind in "iuf":
        return Column(name, cells.to_numpy())
    if kind == "d" and _moments(cells.iloc[:1]).notna().all():
        moments = _moments(cells)
        seconds = (moments - moments.iloc[0]).dt.total_seconds().to_numpy()
        # Times of day start again at midnight.
        return Column("time (s)", np.where(seconds < -DAY / 2, seconds + DAY, seconds))
    if kind != "n":
        cells = cells.iloc[:HEAD_LINES]  # enough to find an example
    # pandas parses in chunks, so numbers and text may be mixed here.
    text = cells.astype(str).str.strip().str.replace(layout.decimal, ".")
    values = pd.to_numeric(text, errors="coerce").to_numpy(dtype=float)
    flaw = None
    if (bad := np.flatnonzero(np.isnan(values) & cells.notna().to_numpy())).size:
        cell = str(cells.iloc[bad[0]])[:40]
        flaw = f"data row {bad[0] + 1} of column {name} is {cell!r}, not a plain number"
    return Column(name, values if kind == "n" else values[:0], flaw)


def _moments(cells: pd.Series) -> pd.Series:
    """Parse ISO 8601 timestamps, or the time of day after any other date; the rest becomes NaT."""
    first = str(cells.iloc[0])
    if "," in first:
        cells = cells.str.replace(",", ".")
    if re.match(r"(\d\d?[./-]\d\d?[./-]\d+ +)?\d\d:\d\d:\d\d[.,\d]*$", first):
        cells = "2000-01-01T" + cells.str.replace(r"^\S+ +", "", regex=True)
    return pd.to_datetime(cells, format="ISO8601", errors="coerce", utc=True)
