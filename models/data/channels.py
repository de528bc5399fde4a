"""Choose a file's signal, and read the sample rate and shaft speed stored beside it."""

import math
import re

import numpy as np

from models.data.clock import clock_rate, is_clock, is_named_clock, plain_name
from models.data.formats.contents import RATE_NAME, Column, Contents
from models.errors import InputError, listing

_RATE = re.compile(rf"{RATE_NAME}( hz)?")
_RPM = re.compile(r"(speed |shaft )?rpm")
_NOT_VIBRATION = re.compile(
    rf"{_RATE.pattern}|{_RPM.pattern}|speed|torque|load|temp(erature)?( c)?|label|class|fault"
)


def choose_channel(contents: Contents, wanted: str | None) -> Column:
    """The file's only signal, or else the one that `wanted` names or numbers (from 0)."""
    signals = {
        position: column
        for position, column in enumerate(contents.columns)
        if column.values.size
        and not _NOT_VIBRATION.fullmatch(plain_name(column.name))
        and not is_clock(column)
    }
    wanted = wanted or contents.default_channel
    matches = _matches(contents.columns, wanted) if wanted else []
    if len(matches) == 1 and matches[0].flaw and not is_clock(matches[0]):
        raise InputError(matches[0].flaw)
    if len(signals) == 1:
        (only,) = signals.values()
        if wanted and not only.name.isdecimal() and not any(only is match for match in matches):
            contents.notes.append(f"read its only signal, {only.name}, in place of {wanted!r}")
        return only
    offer = listing(
        column.name if column.name == str(position) else f"{column.name} ({position})"
        for position, column in signals.items()
    )
    if len(matches) == 1 and matches[0].values.size and not is_clock(matches[0]):
        return matches[0]
    if not signals:
        flaws = [column.flaw for column in contents.columns if column.flaw]
        names = listing(column.name for column in contents.columns)
        others = f"only {names}" if names else "nor any series of real numbers"
        raise InputError(flaws[0] if flaws else f"holds no vibration signal, {others}")
    if not wanted:
        problem = "has several channels"
    elif len(matches) == 1:
        problem = f"column {wanted!r} is a time or index column"
    else:
        problem = f"has {'several channels like' if matches else 'no channel'} {wanted!r}"
    raise InputError(f"{problem}; choose one with --channel: {offer}")


def _matches(columns: list[Column], wanted: str) -> list[Column]:
    """By whole name, then by position, then by a word of the name, as DE is of X105_DE_time."""
    key = wanted.strip().casefold()
    if exact := [column for column in columns if column.name.casefold() == key]:
        return exact
    if key.isdecimal():
        return columns[int(key) : int(key) + 1]
    word = re.compile(rf"(?<![^\W_]){re.escape(key)}(?![^\W_])")
    return [column for column in columns if word.search(column.name.casefold())]


def stated_rate(contents: Contents, signal: Column) -> float | None:
    """The sample rate that the file gives. Raises if its time column has a gap or disagrees."""
    rate = contents.sample_rate or _setting(contents, _RATE)
    for position, column in enumerate(contents.columns):
        named = is_named_clock(column)
        # Further right, a rising column with a name of its own is a speed or a temperature.
        likely = position == 0 or column.name.rpartition(":")[2].isdecimal()
        if column.values.size == signal.values.size and (named or (likely and is_clock(column))):
            timed = clock_rate(column)
            if named and rate and timed and not rates_agree(rate, timed):
                raise InputError(
                    f"states a sample rate of {rate:g} Hz, but column {column.name} "
                    f"runs at {timed:g} Hz; correct or remove one"
                )
            rate = rate or timed
    return rate


def rates_agree(a: float, b: float) -> bool:
    return math.isclose(a, b, rel_tol=0.01)


def stated_rpm(contents: Contents) -> float | None:
    return contents.rpm or _setting(contents, _RPM)


def _setting(contents: Contents, pattern: re.Pattern[str]) -> float | None:
    """The value of the scalars or columns with such a name, if they agree."""
    named: dict[str, np.ndarray | float] = {c.name: c.values for c in contents.columns}
    named |= contents.scalars
    values = {
        float(np.median(value))
        for name, value in named.items()
        if pattern.fullmatch(plain_name(name)) and np.size(value)
    }
    return value if len(values) == 1 and 0 < (value := values.pop()) < np.inf else None
