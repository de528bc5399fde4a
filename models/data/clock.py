"""Time and index columns: recognise them, check them for gaps, and read the sample rate."""

import re

import numpy as np

from models.data.formats.contents import Column
from models.errors import InputError

_TIME = r"t|time|times|time ?stamp|date ?time|elapsed( time)?|seconds|secs?|zeit|temps|tiempo|tempo"
_INDEX = r"index|idx|row|unnamed 0|sample (no|number|index)"
_UNITS = {"s": 1.0, "sec": 1.0, "seconds": 1.0, "ms": 1e-3, "us": 1e-6, "μs": 1e-6, "ns": 1e-9}
_NAMED = re.compile(rf"(?:{_TIME}|(?P<index>{_INDEX}))(?: (?:in )?(?P<unit>{'|'.join(_UNITS)}))?")
_JUDGED = 2**18  # values that are enough to tell a clock from a signal
MIN_RATE = 250.0  # a column with no unit that implies less is not in seconds


def plain_name(name: str) -> str:
    """`run.Time_[ms]` becomes `time ms`."""
    return " ".join(re.findall(r"[^\W_]+", re.split(r"\.(?=\w)", name)[-1].casefold()))


def is_named_clock(column: Column) -> bool:
    return _NAMED.fullmatch(plain_name(column.name)) is not None


def is_clock(column: Column) -> bool:
    """Named like a clock, or nearly always rising, which no vibration is."""
    if is_named_clock(column):
        return True
    start = column.values[:_JUDGED]
    later, earlier = start[1:], start[:-1]
    return bool(np.count_nonzero(later > earlier) > 20 * (np.count_nonzero(later < earlier) + 1))


def clock_rate(column: Column) -> float | None:
    """Check that the clock runs evenly, and return its rate in Hz if it tells one."""
    if column.flaw:
        raise InputError(column.flaw)
    times = column.values.astype(float, copy=False)
    steps = np.diff(times)
    ticks = steps > 0  # a clock written with few digits repeats its values
    _check_even(column.name, times, steps, steps if ticks.all() else steps[ticks])
    named = _NAMED.fullmatch(plain_name(column.name))
    if np.count_nonzero(ticks) < 2 or (named and named["index"]):
        return None
    unit = named["unit"] if named else None
    first, last = ticks.argmax() + 1, ticks.size - ticks[::-1].argmax()
    count = last - first
    rate = count / (times[last] - times[first]) / _UNITS[unit or "s"]
    if not unit and rate < MIN_RATE:
        return None
    # The roundest rate that the column cannot tell from the measured one.
    jitter = min(1.0, np.ptp(steps[:_JUDGED]) * count / (times[last] - times[first]))  # in samples
    doubt = rate * (2 * jitter / count + 1e-9)
    rounded = (float(f"{rate:.{digits}g}") for digits in range(1, 18))
    return next(value for value in rounded if abs(value - rate) <= doubt)


def _check_even(name: str, times: np.ndarray, steps: np.ndarray, forward: np.ndarray) -> None:
    longest = np.inf
    if forward.size:
        median, usual = np.quantile(forward[:: forward.size // 20_000 + 1], [0.5, 0.99])
        # Rounding alone can double a step, but then it does so often.
        longest = min(1.5 * usual, 2.5 * median if forward.size == steps.size else np.inf)
    uneven = ~((steps >= 0) & (steps <= longest))
    if uneven.any():
        at = int(uneven.argmax())
        raise InputError(
            f"gap in the recording: column {name} goes from {times[at]:.10g} to "
            f"{times[at + 1]:.10g} at sample {at + 2}; split the file there"
        )
