"""Find a signal's sample rate and shaft speed, from the flags and from what the file states."""

import math
import re

import numpy as np

from models.data.channels import RATE_NAME, RPM_NAME, is_measurement, matches
from models.data.clock import MAX_STEP_IN_SECONDS, Timing, measure
from models.data.dates import EXCEL_DAYS
from models.data.flags import ReadingFlags
from models.data.formats.contents import Column, Contents
from models.data.formats.names import TIME_UNITS, plain_name, seconds_in, words
from models.data.formats.time_columns import (
    is_clock,
    is_index,
    is_named_clock,
    is_time_step,
    mentions_time,
    unit_of,
)
from models.errors import InputError, listing

# A time column with no unit is taken to be in seconds if that gives a rate in this range, in Hz. If
# the rate would be lower, the column may just as well be in milliseconds.
RATES_IN_SECONDS = (249.0, 2e6)
# Above this rate in Hz, a note warns that such a column may really be in minutes or days.
_FASTEST_USUAL = 2.6e5
_USUAL_RATES = [2**twos * 5**fives for twos in range(5, 21) for fives in range(4)]
# Dates written as numbers: the lowest and highest plausible first value (about the years 2000 and
# 2100), and the length of their unit in seconds.
_EPOCHS = {
    "Unix seconds": (9e8, 4e9, 1.0),
    "Unix milliseconds": (9e11, 4e12, 1e-3),
    "Unix microseconds": (9e14, 4e15, 1e-6),
    "Unix nanoseconds": (9e17, 4e18, 1e-9),
    "Excel's day numbers": (*EXCEL_DAYS, 86_400.0),
    "MATLAB's day numbers": (73e4, 77e4, 86_400.0),
}
_RATE_OR_INTERVAL = re.compile(
    rf"(?P<rate>{RATE_NAME})( in)?( (?P<prefix>[km]?)(hz|sa? s|sps|samples s(ec(ond)?)?|(?<=k)))*|"
    r"(dt|ts|delta ?[tx]|([tx] ?|time )?(incr?|increment|interval)|time ?step|h ?resolution|"
    r"(sampl(e|ing)|time) ?(interval|period)|sample ?time|abtastintervall)( in)?( (?P<unit>\S+))?"
)
_ABOUT_RATE = re.compile(r"samp\w* ?(rate|freq|time|period|interval)|^(fs|rate|period|delta)\b")
_HOW_TO_OVERRIDE = "--force-sample-rate or a manifest's sample_rate settles it"


def agree_within_rounding(a: float, b: float) -> bool:
    """Whether two values for one file's rate are within 1%, as rounding in a header allows."""
    return math.isclose(a, b, rel_tol=0.01)


def sample_rate(
    contents: Contents, signal: Column, flags: ReadingFlags, assumed: float | None
) -> float | None:
    """The signal's sample rate in Hz, or None if nothing gives one.

    The first of these that exists is used:
    1. --force-sample-rate, or the clock that --time-column or --time-unit describes;
    2. what the file states, in a header, a variable or a clock;
    3. --sample-rate;
    4. `assumed`, the rate of a run's training files.

    Raises `InputError` if a clock has a gap, or the file states two different rates. Anything that
    is overridden or unclear is added to `contents.notes`.
    """
    notes, unclear = contents.notes, list[str]()
    stated = _stated_rates(contents, signal, unclear)
    timings = {c: t for c in _clocks(contents, signal, flags) if (t := measure(c))}
    notes += [timing.note for timing in timings.values() if timing.note][:1]
    unitless, user_gave_rate = [], flags.sample_rate or flags.force_sample_rate
    # Try precise clocks before coarse ones, and among those, clocks with a unit first.
    for clock in sorted(timings, key=lambda c: (timings[c].precision > 1e-3, not unit_of(c))):
        timing = timings[clock]
        if is_index(clock) and not flags.time_column:
            continue
        if seconds := _seconds_per_unit(clock, timing, flags, stated, notes):
            interval = timing.step * seconds
            if is_time_step(clock) and timing.precision < 1e-9:  # one rounded interval in every row
                rate = _rate_of_interval(interval)
            else:
                rate = _roundest(1 / interval, timing.precision)
            stated[f"column {clock.name} runs at"] = rate
            break
        # A column that steps by 1, and is not named as a time, only counts the rows.
        if timing.step != 1 or mentions_time(clock):
            if "\ufffd" in f"{clock.name} {clock.unit}" and not (stated or user_gave_rate):
                raise InputError(
                    f"column {clock.name} is named in another encoding than UTF-8; "
                    "give --encoding, such as cp1252, or --time-unit"
                )
            unitless.append(timing.step)
            unit = f"the unknown unit {unit_of(clock)!r}" if unit_of(clock) else "no unit"
            unclear.append(f"column {clock.name} has {unit}; give --time-unit or --sample-rate")

    own = next(iter(stated.values()), None)
    overruled = flags.force_sample_rate
    if not overruled and (flags.time_column or flags.time_unit) and timings and not unitless:
        overruled = list(stated.values())[-1] if stated else None
    if overruled:
        others = [
            (what, rate)
            for what, rate in stated.items()
            if not agree_within_rounding(rate, overruled)
        ]
        notes += [f"{what} {rate:g} Hz; read at {overruled:g} Hz as told" for what, rate in others]
        return overruled
    if own:
        if not all(agree_within_rounding(own, rate) for rate in stated.values()):
            claims = ", but ".join(f"{what} {rate:g} Hz" for what, rate in stated.items())
            raise InputError(f"{claims}; {_HOW_TO_OVERRIDE}")
        if flags.sample_rate and not agree_within_rounding(own, flags.sample_rate):
            notes.append(f"kept its own sample rate, {own:g} Hz; --force-sample-rate overrules it")
        return own
    if flags.sample_rate:
        notes += [message.partition("; ")[0] + "; used --sample-rate" for message in unclear]
        return flags.sample_rate
    if contents.needs_rate:
        raise InputError("its data set has several sample rates; give --sample-rate")
    if assumed and any(step % 1 and not _step_fits_rate(step, assumed) for step in unitless):
        raise InputError(f"was not sampled at the run's {assumed:g} Hz, and {unclear[-1]}")
    notes += unclear
    if assumed:
        notes.append(f"states no sample rate; taken as {assumed:g} Hz, as in training")
    return assumed


def shaft_speed(contents: Contents, signal: Column, flags: ReadingFlags) -> float | None:
    """The speed in rpm: --rpm, or else the one that the file states, or else None."""
    stated = _settings(contents, signal, re.compile(RPM_NAME))
    speeds = {speed for speed, _ in stated.values() if 0 < speed < math.inf}
    own = contents.rpm or (speeds.pop() if len(speeds) == 1 else None)
    if flags.rpm and own and not math.isclose(flags.rpm, own, rel_tol=0.05):
        contents.notes.append(f"states another speed; used {flags.rpm:g} rpm as told")
    return flags.rpm or own


def _name_overlap(name: str, column: Column) -> tuple[int, int]:
    """How closely a setting's or clock's name ties it to a column. Greater is closer.

    Returns the number of leading levels that their names share (struct, group or sheet), and the
    number of words and numbers that they share.
    """
    ours, theirs = re.split("[.:]", name)[:-1], re.split("[.:]", column.path or column.name)
    levels = sum(ours[:depth] == theirs[:depth] for depth in range(1, len(ours) + 1))
    first, second = (set(re.findall(r"\d+|[^\W\d]+", plain_name(n))) for n in (name, column.name))
    return levels, len(first & second)


def _belongs_to_another_signal(name: str, signal: Column, others: list[Column]) -> bool:
    """Whether the setting or clock `name` is in a struct with another signal, but not this one."""
    shared = _name_overlap(name, signal)[0]
    return any(_name_overlap(name, other)[0] > shared and is_measurement(other) for other in others)


def _settings(
    contents: Contents, signal: Column, pattern: re.Pattern[str]
) -> dict[str, tuple[float, re.Match[str]]]:
    """Find the signal's settings whose names match `pattern`, each with its value and match.

    A column with such a name counts too, with its median as the value. If several match, only those
    whose names are closest to the signal's are returned.
    """
    own = plain_name(signal.name).split()

    def match(name: str) -> re.Match[str] | None:
        without_own = (word for word in words(name) if word not in own)  # as in fs_acc
        return pattern.fullmatch(" ".join(words(name))) or pattern.fullmatch(" ".join(without_own))

    found = {name: (value, m) for name, value in contents.settings.items() if (m := match(name))}
    for column in contents.columns:
        name = f"{column.name} {column.unit or ''}".strip()
        numeric = column.size and column.kind in "iuf" and not column.problem
        if numeric and (m := match(name) or match(column.name)) and not is_measurement(column):
            median = float(np.median(column.values))
            found[name] = (round(median) if median > 100 else median), m
    # Leave out the settings of other signals. Among the rest, prefer a name with no word in front:
    # `sample rate` before `max sample rate`.
    ranks = {
        name: (*_name_overlap(name, signal), not m.groupdict().get("whose"))
        for name, (_, m) in found.items()
        if not _belongs_to_another_signal(name, signal, contents.columns)
    }
    return {name: found[name] for name, rank in ranks.items() if rank == max(ranks.values())}


def _stated_rates(contents: Contents, signal: Column, unclear: list[str]) -> dict[str, float]:
    """The rates that the file's header or variables state, in Hz.

    Each key is a phrase for messages, such as "its fs gives". A setting that may or may not be the
    rate is reported in `unclear`.
    """
    known = None if signal in contents.other_columns else contents.sample_rate
    if rate := known or (signal.interval and _rate_of_interval(signal.interval)):
        return {"states a sample rate of": rate}
    found = {} if signal.clock else _settings(contents, signal, _RATE_OR_INTERVAL)
    rates, intervals = {}, {}
    for name, (value, match) in found.items():
        if not match["rate"]:
            seconds = (
                seconds_in(match["unit"])
                if match["unit"]
                else 1.0
                if value <= MAX_STEP_IN_SECONDS
                else None
            )
            if seconds and 0 < value * seconds < 1:
                intervals[f"its {name} gives"] = _rate_of_interval(value * seconds)
            continue
        rate = value * {"k": 1e3, "m": 1e6}.get(match["prefix"], 1)
        # A small value is not trusted: papers on bearings also write fs for the shaft's frequency,
        # and a value such as 25.6 may be in kHz.
        is_short, no_unit = len(match["rate"]) < 4, match["prefix"] is None
        least = 500 if rate % 1 and (is_short or no_unit) else 100 if is_short else 1e-3
        if least <= rate < math.inf:
            rates[f"its {name} gives"] = rate
            is_for_another_signal = match["whose"] and not _name_overlap(name, signal)[1]
            if is_for_another_signal or (no_unit and rate < (500 if is_short else 100)):
                contents.notes.append(f"took its {name}, {rate:g}, for the sample rate in Hz")
    if not rates and not intervals:
        named = (n for n in contents.settings if _ABOUT_RATE.search(" ".join(words(n))))
        if names := list(found) or list(named):
            unclear.append(f"its {names[0]} is not clearly the sample rate; give --sample-rate")
    return rates or intervals


def _clocks(contents: Contents, signal: Column, flags: ReadingFlags) -> list[Column]:
    """The columns that hold the time or the index of this signal's samples."""
    if flags.time_column == "none":
        return []

    def has_matching_length(column: Column) -> bool:
        """A time vector made as 0:dt:end has one value too many, and diff(t) one too few."""
        extra = column.size - signal.size
        if extra == 1:
            return mentions_time(column)
        return is_time_step(column) if extra == -1 else extra == 0

    columns = [c for c in contents.columns if c is not signal and has_matching_length(c)]
    if flags.time_column:
        found = [c for c in matches(contents, flags.time_column) if c in columns]
        if len(found) != 1 or found[0].kind not in "iufmM":
            names = listing(column.name for column in columns if column.kind in "iufmM")
            raise InputError(f"--time-column {flags.time_column}: name one of {names or 'none'}")
        return found
    if signal.clock:
        return [signal.clock]
    # A rising column may also be a temperature or an angle. So it counts as a clock only if it is
    # the first column, has no name, or is named as a time or index.
    first = next((c for c in contents.columns if c.size and c.kind in "iufmM"), None)
    likely = [c for c in columns if c is first or c.is_unnamed or mentions_time(c) or is_index(c)]
    found = [c for c in likely if is_measurement(c) and is_clock(c)]
    found = [c for c in found if not _is_temperature(c)]
    signals = [c for c in columns if c not in found]
    found = [c for c in found if not _belongs_to_another_signal(c.path or c.name, signal, signals)]
    times = [c for c in found if not is_index(c)]
    if any(re.match(r"freq|k?hz$", " ".join(words(c.unit or c.name))) for c in times):
        raise InputError("holds a spectrum, not a recording over time")
    times = [c for c in times if not is_time_step(c)] or times  # summed steps are less exact
    if any(map(is_named_clock, times)):
        times = [c for c in times if is_named_clock(c) or (mentions_time(c) and c.name != "T")]

    def nearness(clock: Column) -> tuple[int, ...]:
        """If each channel has a clock, prefer one with a similar name, then one to its left."""
        everything = contents.columns + contents.other_columns
        left, right = everything.index(clock), everything.index(signal)
        between = [c for c in contents.columns[left:right] if c in columns and c not in found]
        return *_name_overlap(clock.path or clock.name, signal), left < right, -len(between)

    nearest = max(map(nearness, times), default=None)
    return [c for c in found if is_index(c) or (c in times and nearness(c) == nearest)]


def _is_temperature(column: Column) -> bool:
    """Whether a column called T or t holds a temperature and not a time.

    It does if its unit is degrees, or if it is called T, starts above zero and does not rise at
    every sample.
    """
    if plain_name(column.name) != "t" or seconds_in(unit := unit_of(column) or ""):
        return False
    pauses = column.name == "T" and column.values[0] > 0 and (np.diff(column.values) <= 0).any()
    return bool(pauses or re.fullmatch(r"\W*(deg ?)?[CFK]", unit))


def _seconds_per_unit(
    clock: Column, timing: Timing, flags: ReadingFlags, stated: dict[str, float], notes: list[str]
) -> float | None:
    """The length of the clock's unit in seconds, or None if the unit cannot be determined."""
    unit = unit_of(clock)
    own = seconds_in(unit) if unit else None
    if flags.time_unit and clock.kind not in "mM":
        if own and own != seconds_in(flags.time_unit):
            notes.append(f"column {clock.name} is in {unit}; read in {flags.time_unit} as told")
        return seconds_in(flags.time_unit)
    if own:
        return own
    if any(_step_fits_rate(timing.step, rate) or timing.step == 1 for rate in stated.values()):
        return None  # the file also states a rate, and this clock does not contradict it
    for name, (low, high, seconds) in _EPOCHS.items():
        plausible = low < clock.values[0] < high and 0.99 <= 1 / (timing.step * seconds) <= 1e6
        if plausible and (timing.step != 1 or mentions_time(clock)):
            notes.append(f"read column {clock.name} as {name}; --time-unit overrules that")
            return seconds
    if unit or not RATES_IN_SECONDS[0] <= 1 / timing.step <= RATES_IN_SECONDS[1]:
        return None
    if not mentions_time(clock) or clock.name == "T" or 1 / timing.step > _FASTEST_USUAL:
        notes.append(f"read column {clock.name} as seconds; --time-unit overrules that")
    return 1.0


def _step_fits_rate(step: float, rate: float) -> bool:
    """Whether a clock with this step would run at this rate in any of the known time units."""
    return any(agree_within_rounding(1 / (step * seconds), rate) for seconds in TIME_UNITS)


def _roundest(rate: float, precision: float) -> float:
    """Round a measured rate to the fewest digits that stay within its relative `precision`."""
    rounded = (float(f"{rate:.{digits}g}") for digits in range(1, 18))
    return next(value for value in rounded if abs(value - rate) <= rate * (precision + 1e-7))


def _rate_of_interval(seconds: float) -> float:
    """The rate for a sampling interval, which a header may have rounded.

    If a common rate rounds to this interval, that rate is returned: 0.000977 s gives 1024 Hz.
    Otherwise it is the reciprocal: 0.00015 s gives 6666.67 Hz.
    """
    digits = f"{seconds:.6e}".partition("e")[0].replace(".", "").rstrip("0")
    error, exact = min(0.5 / int(digits), 0.005), _roundest(1 / seconds, 1e-6)
    usual = (r for r in (round(exact / 500) * 500, *_USUAL_RATES) if abs(r / exact - 1) <= error)
    return float(next(usual, exact))
