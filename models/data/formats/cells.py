"""Convert a table's cells to columns of numbers, times or labels, and report damaged cells."""

import re
import unicodedata
from datetime import datetime

import numpy as np
import pandas as pd
from dateutil import parser

from models.data.formats.contents import Column, LazyArray, unreadable
from models.data.formats.names import SIGNAL, plain_name

# For each decimal mark: a number, or a placeholder for one, such as NaN or #DIV/0!.
_NUMBER = {
    mark: re.compile(
        rf"[+-]?((\d+|[1-9]\d?\d?([{other}' ]\d\d\d)+(?=[{mark}]))([{mark}]\d*)?|[{mark}]\d+)"
        r"(e[+-]?\d+)?|[+-]?(nan|inf)|n/?a|null|none|#.*[!?]|#n/a",
        re.I,
    )
    for mark, other in (".,", ",.")
}
# For each mark: a whole number in which that mark could separate thousands, such as 12,800.
GROUPED = {mark: re.compile(rf"[+-]?[1-9]\d?\d?([{mark}]\d\d\d)+$") for mark in ".,"}
_MARKER = re.compile(  # what instruments and spreadsheets write in place of a number
    r"\W*(err(or)?|ovl?d?|ovf|o\.?l|(over|under) ?(load|flow|range)?|out of range|invalid|bad|"
    r"clip(ped)?|sat(urated)?|burnout|nan|inf|n[/.]?a|null|no data|value|div/0|1\.#\w+)[^\w:]*|"
    r"[?*#\ufffd]+|[-+]{4,}",
    re.I,
)
_DATE = re.compile(r"\d\d?[./-]\d\d?[./-]\d\d(\d\d)?|\d{4}[./-]\d\d?[./-]\d\d?")
_TIME = re.compile(
    r"^(?:\d+ days?,? )?(?P<before>.*?)"
    r"(?P<clock>\d\d?:\d\d?(?::\d\d?)?|(?<=\d[_ T])(?:\d{6}|\d\d-\d\d-\d\d)(?!\d))"
    r"(?:[.,:](?P<fraction>\d+))?(?P<after>.*)"
)


def kind_of(cell: str, decimal: str) -> str:
    """Classify a cell with one character.

    "n" is a number, "d" is other text that starts with a digit or holds a time (such as a date),
    "t" is any other text, and a space is an empty cell.
    """
    if not cell.isascii():
        cell = unicodedata.normalize("NFKC", cell).replace("−", "-")
    if not (cell := cell.strip()):
        return " "
    if _NUMBER[decimal].fullmatch(cell):
        return "n"
    return "d" if re.match(r"\W*\d", cell) or _TIME.match(cell) else "t"


def is_damaged_number(cell: str) -> bool:
    """Whether a cell is a garbled number or an error marker, such as ~0.125, 0.1x5 or OVL.

    Names, dates and quantities such as 25.6kHz are not.
    """
    nearly = re.fullmatch(r"\W*\d+[.,]\S*|\S*\d[.,]\d{3}\S*", cell) and not _DATE.fullmatch(cell)
    return bool(_MARKER.fullmatch(cell) or (nearly and sum(map(str.isalpha, cell)) < 2))


def column_of(
    name: str, cells: pd.Series, decimal: str = ".", decimal_is_certain: bool = False
) -> Column:
    """Convert cells to a column of numbers, times or text. A bad cell is named in its `problem`.

    `decimal_is_certain` means that the user gave the decimal mark, so the other mark can only be a
    thousands separator.
    """
    if isinstance(cells.dtype, pd.DatetimeTZDtype):
        cells = cells.dt.tz_convert(None)
    if cells.dtype.kind in "iufmM":
        values = cells.to_numpy()
        empty = values.dtype.kind == "f" and np.isnan(values[:1]).all() and np.isnan(values).all()
        return unreadable(name, f"column {name} is empty") if empty else Column(name, values)
    # pandas parses in chunks, so numbers and text may be mixed here.
    text = cells.astype(str).str.strip()
    text = text.where(cells.notna() & text.ne(""))
    distinct = pd.Series(text.dropna().unique())
    examples = distinct.iloc[:: len(distinct) // 200 + 1].tolist()
    if 2 * sum(bool(_TIME.match(cell)) for cell in examples) > len(examples) and len(distinct) > 1:
        values, advice = _times(text), "a time"
    else:
        values, advice = _numbers(cells, text, decimal, decimal_is_certain), "a plain number"
        looks_measured = len(distinct) > 16 and re.search(r"^\W*\d|\d[.,]\d\d", examples[0])
        damaged = looks_measured or all(_MARKER.fullmatch(cell) for cell in examples)
        if np.isnan(values).all() and not (damaged or SIGNAL.fullmatch(plain_name(name))):
            labels = text.fillna("")
            return Column(name, LazyArray((len(text),), np.dtype(object), labels.to_numpy))
    problem = None
    if (bad := np.flatnonzero(np.isnan(values) & text.notna().to_numpy())).size:
        cell = text.iloc[bad[0]][:40]
        problem = f"data row {bad[0] + 1} of column {name} is {cell!r}, not {advice}"
        if any(kind_of(cell, mark) == "n" and mark in cell for mark in ".,"):
            problem += "; --decimal says which mark is the decimal one"
        elif bad.size < 10 and bad[-1] < 20:
            problem += "; if that line is a heading, give --skip-rows"
    return Column(name, values, problem)


def _numbers(
    cells: pd.Series, text: pd.Series, decimal: str, decimal_is_certain: bool
) -> np.ndarray:
    """Parse cells as floats, with NaN for any that is not a number.

    A cell such as 1,234 is ambiguous. It is read only if the user gave the decimal mark, or another
    cell shows that thousands are grouped.
    """
    other = "," if decimal == "." else "."
    is_text = cells.map(type).eq(str) if cells.dtype == object else text.notna()
    values = pd.to_numeric(cells.mask(is_text), errors="coerce").to_numpy(float, copy=True)
    text = text[is_text].str.replace("−", "-")
    grouped = text.str.match(rf"[+-]?[1-9]\d?\d?(?:[{other}'’\s]\d\d\d)+(?:[{decimal}]\d*)?$")
    unsure = text[grouped].str.match(rf"[^{other}{decimal}]*[{other}]\d+$")
    if decimal_is_certain or not unsure.all():
        text = text.mask(grouped, text[grouped].str.replace(rf"[{other}'’\s]", "", regex=True))
    text = text.mask(text.str.contains(other, regex=False)).str.replace(decimal, ".")
    values[is_text.to_numpy()] = pd.to_numeric(text, errors="coerce").to_numpy(float)
    return values


def _times(text: pd.Series) -> np.ndarray:
    """Parse timestamps in any notation into times since the first day's midnight, or NaT."""
    # dateutil is slow, so the fractions are split off and it parses each distinct second only once.
    # It would read 15:30 as hours and minutes, so that is rewritten as 0:15:30.
    parts = text.str.extract(_TIME)
    clock = parts["clock"].str.replace("-", ":").str.replace(r"^(\d+:\d+)$", r"0:\1", regex=True)
    stamps = parts["before"] + clock + parts["after"]
    orders = ({s: _seconds(s, first) for s in stamps.dropna().unique()} for first in (False, True))
    # Try both orders of day and month. The wrong one turns midnight into a jump of a month.
    seconds = min(map(stamps.map, orders), key=lambda found: found.max() - found.min())
    seconds -= seconds.min() // 86_400 * 86_400
    seconds += ("0." + parts["fraction"].fillna("0")).astype(float)
    # Undo the wrap-around of a clock that has no hour, no AM or PM, or no date.
    for period in (3600, 43_200, 86_400):
        seconds += period * seconds.diff().between(-period, 2 - period).cumsum()
    return pd.to_timedelta(seconds, unit="s").to_numpy()


def _seconds(stamp: str, day_first: bool) -> float:
    start = datetime(2000, 1, 1)
    try:
        moment = parser.parse(stamp, default=start, dayfirst=day_first, fuzzy=True, ignoretz=True)
    except (ValueError, OverflowError):
        return np.nan
    return (moment - start).total_seconds()
