"""Check a clock for gaps, and measure its step.

A clock, here and in the other readers, is a column that holds each sample's time or index.
"""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from models.data.formats.contents import Column
from models.data.formats.names import seconds_in
from models.data.formats.time_columns import (
    EXAMINED_VALUES,
    is_clock,
    is_time_step,
    mentions_time,
    unit_of,
)
from models.errors import InputError

MAX_LOST = 4  # a clock that skips more samples than this at once has a gap
MAX_LOST_SHARE = 0.01  # of all samples; skipping more than this in total is an error too
MAX_STEP_IN_SECONDS = 0.01  # a sampling interval with no unit is in seconds if it is at most this
_BLOCK = 2**15
_UNIT_NAMES = {1e-9: "ns", 1e-6: "us", 1e-3: "ms", 1.0: "s", 60.0: "min", 3600.0: "h"}


@dataclass(frozen=True)
class Timing:
    step: float  # the time from one sample to the next, in the column's unit
    precision: float  # the relative uncertainty of `step`
    note: str | None = None


def sum_time_steps(columns: list[Column]) -> None:
    """Turn each column of time differences, such as `dt`, into a clock by summing it up."""
    for column in filter(is_time_step, columns):
        if column.kind == "m":
            steps, column.unit = column.values / np.timedelta64(1, "s"), "s"
        else:
            steps = column.values.astype(float)
        steps[0] = 0  # the first row has no previous sample, so its cell may hold anything
        if not unit_of(column) and 0 < np.median(steps) <= MAX_STEP_IN_SECONDS:
            column.unit = "s"
        column.data = steps.cumsum()


def join_clock_parts(columns: list[Column]) -> None:
    """Combine a time that is spread over columns, such as hour, minute, second and microsecond.

    The last of those columns receives the total. The others are emptied, not removed, so that every
    column keeps its position.
    """
    units = [seconds_in(unit_of(c) or "") if mentions_time(c) else None for c in columns]
    # FEMTO's files have these four columns first, with no header.
    if len(columns) > 4 and all(c.is_unnamed and c.kind in "iuf" for c in columns[:4]):
        hours, minutes, seconds, rest = (column.values[:EXAMINED_VALUES] for column in columns[:4])
        is_steady = all(
            (np.diff(v) != 0).mean() < 0.05 for v in (hours, minutes, seconds) if v.size > 1
        )
        if is_steady and hours.max(initial=0) < 24 and is_clock(Column("", rest)):
            units[:4] = 3600.0, 60.0, 1.0, 1e-6 if rest.max() > 1000 else 1e-3
    for index, (coarse, fine) in enumerate(pairwise(columns)):
        large, small = units[index : index + 2]
        if not (large and small and large > small and coarse.size == fine.size > 1):
            continue
        if fine.kind not in "iuf" or coarse.kind not in "iufmM" or coarse.problem or fine.problem:
            continue
        whole = _numbers(coarse) if coarse.kind in "mM" else coarse.values.astype(float)
        if not (whole % 1).any() and fine.values.min() >= 0 and fine.values.max() <= large / small:
            # The coarse column wrapped around, as the hour does at midnight.
            if whole[0] > whole[-1]:
                whole = np.unwrap(whole, period=24 if large == 3600 else 60)
            fine.data = whole * round(large / small) + fine.values
            fine.name, fine.unit = "time", _UNIT_NAMES[small]
            coarse.data = np.empty(0)


def _numbers(clock: Column) -> np.ndarray:
    """The clock's values as floats; timestamps become seconds.

    Timestamps and integers are counted from the first value, because a float cannot hold all the
    digits of nanoseconds since 1970.
    """
    values = clock.values
    if values.dtype.kind in "mM":
        return (values - values[0]) / np.timedelta64(1, "s")
    if values.dtype.kind in "iu":
        return (values.astype(np.int64) - values[:1].astype(np.int64)).astype(float)
    return values.astype(float, copy=False)


def measure(clock: Column) -> Timing | None:
    """Measure a clock's step. Raises `InputError` if it has a gap.

    Returns None if its value changes too few times to give a step.
    """
    if clock.problem:
        raise InputError(f"{clock.problem}; --time-column none reads the file without it")
    times = _numbers(clock)
    if (count := times.size - 1) < 2:
        return None
    # Most clocks are evenly spaced, and their shortest and longest step are enough to show that.
    # The steps are computed in blocks that fit in the CPU cache.
    blocks = (np.diff(times[start : start + _BLOCK + 1]) for start in range(0, count, _BLOCK))
    extremes = np.array([(block.min(), block.max()) for block in blocks])
    shortest, longest = extremes.min(), extremes.max()
    if longest < 1.5 * shortest:
        step = (times[-1] - times[0]) / count
        return Timing(step, 2 * (longest - shortest) / step / count)
    steps = np.diff(times)
    if np.isnan(shortest):
        row = np.isnan(times).argmax() + 1
        raise InputError(f"gap in the recording: column {clock.name} is empty at sample {row}")
    # A backward step is allowed only where an integer counter overflows.
    for at in np.flatnonzero(steps < 0).tolist():
        bits = next((b for b in (8, 16, 32) if 0 < steps[at] + 2**b <= 1.5 * longest), None)
        if bits is None or clock.kind not in "iu":
            raise _gap(clock, at)
        steps[at] += 2**bits
    if shortest < 0:
        times = np.r_[0, steps.cumsum()]
    return _measure_uneven(clock, times, steps)


def _measure_uneven(clock: Column, times: np.ndarray, steps: np.ndarray) -> Timing | None:
    """Measure a clock with unequal steps, which may come from rounding, jitter or lost samples.

    A rounded clock repeats each value for several samples. Each run of equal values is called a
    tick here, and the step is measured from tick to tick.
    """
    starts = np.r_[0, np.flatnonzero(steps) + 1]
    repeats = np.diff(starts, append=times.size)
    values, middles = times[starts], starts + (repeats - 1) / 2
    # The first and last tick may be cut short, so they are left out.
    inner = slice(1, -1) if repeats.max() > 1 else slice(None)
    ticks, places = values[inner], middles[inner]
    if ticks.size < 2:
        return None
    lag = min(16, ticks.size // 8 + 1)
    usual = np.median((ticks[lag:] - ticks[:-lag]) / (places[lag:] - places[:-lag]))
    # Convert each step between ticks to a number of samples. The longest tick nearby accounts for
    # some of them, and any others were lost.
    explained = np.maximum(np.maximum(repeats[:-1], repeats[1:]), np.r_[1, repeats[:-2]])
    lost = np.diff(values) / usual - explained
    if (gaps := lost > MAX_LOST + 0.5 + 0.02 * explained).any():
        raise _gap(clock, starts[gaps.argmax() + 1] - 1)
    span, count = ticks[-1] - ticks[0], places[-1] - places[0]
    drops = (lost > 0.75) & (explained == 1)
    # Most steps are equal, so a longer one is a lost sample and not jitter.
    is_steady = np.quantile(abs(lost), 0.6) < 0.2
    missing = int(lost[drops].round().sum())
    if is_steady and 0 < missing <= max(MAX_LOST, MAX_LOST_SHARE * times.size):
        note = f"column {clock.name} skips {missing} sample{'s' * (missing > 1)}; read it anyway"
        return Timing(span / (count + missing), 2 * min(1, np.ptp(lost[~drops])) / count, note)
    # How far the clock deviates from an evenly spaced clock, in samples.
    drift = np.ptp((ticks - ticks[0]) * count / span - places)
    allowed = 2 * repeats.max() + (1 if is_steady and missing else MAX_LOST + 0.02 * count)
    # Samples for which the clock stands still at its start or end.
    stopped = max(repeats[0], repeats[-1]) - 2 * repeats[inner].max()
    if drift > allowed or stopped > MAX_LOST:
        drift = max(drift, stopped)
        raise InputError(
            f"column {clock.name} runs unevenly, by up to {drift:.0f} samples; "
            "resample the file, or give --time-column none to read it as it is"
        )
    uneven = f"column {clock.name} has uneven steps; used their mean" if missing else None
    return Timing(span / count, 2 / count, uneven)


def _gap(clock: Column, at: int) -> InputError:
    if clock.kind in "mM":
        jump = f"jumps by {np.diff(_numbers(clock)[at : at + 2])[0]:.6g} s"
    elif is_time_step(clock):
        jump = f"is {clock.values[at + 1] - clock.values[at]:.6g}"
    else:
        jump = f"goes from {clock.values[at]:.15g} to {clock.values[at + 1]:.15g}"
    return gap_error(clock, jump, at + 1)


def gap_error(column: Column, jump: str, row: int) -> InputError:
    """The error for a gap just before `row` (from 0). `jump` says what the column does there."""
    return InputError(
        f"gap in the recording: column {column.name} {jump} at sample {row + 1}; "
        "split the file there, or give --time-column none to read it as it is"
    )
