"""Check a separate column of dates for gaps.

If a file has one column for the date and another for the time of day, a pause of whole days leaves
the times evenly spaced. Only the dates show it.
"""

import re
from itertools import pairwise

import numpy as np
from dateutil import parser

from models.data.clock import gap_error
from models.data.formats.contents import Column, Contents
from models.data.formats.names import seconds_in, words
from models.data.formats.time_columns import mentions_time, unit_of

_DATE = re.compile(
    r"(19|20)\d\d[01]\d[0-3]\d|(\d{1,4}|[a-z]{3})[./ -](\d\d?|[a-z]{3}),?[./ -]\d{1,4}", re.I
)
EXCEL_DAYS = (36_000, 73_000)  # Excel's day numbers for the years 1998 to 2099
_DATE_WORDS = {"date", "datum", "fecha", "day"}
_ROWS_AROUND_MIDNIGHT = 2  # a logger may read the date and the time at slightly different moments


def check_dates(contents: Contents) -> None:
    """Raise `InputError` if a column of dates changes, except to the next day at midnight.

    If no column gives the time of day, a change to the next day is accepted with a note.
    """
    for column in contents.columns:
        if not (changes := _date_changes(column)):
            continue
        hours = _hours(contents.columns, column.size)
        for row, before, after in changes:
            near = slice(max(row - _ROWS_AROUND_MIDNIGHT, 0), row + _ROWS_AROUND_MIDNIGHT)
            # Some clocks omit AM and PM, or the hour, so any full hour may be midnight.
            may_be_midnight = hours is None or np.ptp(hours[near]) != 0
            if not (may_be_midnight and _is_next_day(before, after)):
                raise gap_error(column, f"goes from {before} to {after}", row)
            if hours is None:
                contents.notes.append(
                    f"column {column.name} goes from {before} to {after} at sample {row + 1}; "
                    "took that for midnight"
                )


def _date_changes(column: Column) -> list[tuple[int, str, str]]:
    """Each (row, previous date, new date) of a column of dates; [] for any other column."""
    is_named_date = not _DATE_WORDS.isdisjoint(words(column.name))
    if column.size < 2 or not (column.kind in "OM" or (is_named_date and column.kind in "iu")):
        return []
    values = column.values
    if column.kind in "iu" and EXCEL_DAYS[0] < values[0] < EXCEL_DAYS[1]:
        values = np.datetime64("1899-12-30") + values.astype("timedelta64[D]")
    if column.kind == "M":
        # Timestamps that include the time of day are clocks, which `clock.measure` checks.
        values = values.astype("datetime64[D]")
        if (values != column.values).any():
            return []
    elif not _DATE.fullmatch(str(values[0])):
        return []
    rows = np.flatnonzero(values[1:] != values[:-1]) + 1
    if 2 * rows.size > column.size:  # a new date in most rows: the dates are the clock itself
        return []
    # Some loggers fill in the date only where it changes.
    dates = [(row, str(values[row])) for row in (0, *rows.tolist())]
    dates = [(row, date) for row, date in dates if _DATE.fullmatch(date)]
    return [(row, old, new) for (_, old), (row, new) in pairwise(dates) if old != new]


def _hours(columns: list[Column], size: int) -> np.ndarray | None:
    """Each row's hour, from a time of day or a column of whole hours; None if there is neither."""
    for column in columns:
        if column.size != size or column.problem or not mentions_time(column):
            continue
        if column.kind == "m":
            return np.floor(column.values / np.timedelta64(1, "h"))
        if column.kind in "iu" and seconds_in(unit_of(column) or "") == 3600:
            return column.values
    return None


def _is_next_day(before: str, after: str) -> bool:
    """Whether the dates are one day apart. If day and month could swap, either order will do."""

    def days_apart(day_first: bool) -> int | None:
        try:
            old, new = (parser.parse(text, dayfirst=day_first) for text in (before, after))
        except (ValueError, OverflowError):
            return None
        return (new - old).days

    starts_with_year = before[:4].isdecimal()
    return days_apart(False) == 1 or (not starts_with_year and days_apart(True) == 1)
