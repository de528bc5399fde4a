"""Recognise time and index columns ("clocks") by their names and values."""

import re
from itertools import pairwise

from models.data.formats.contents import Column
from models.data.formats.names import TIME, bracketed, plain_name, seconds_in, words

EXAMINED_VALUES = 2**16  # how many values are examined to tell a clock from a signal
_INDEX = re.compile(r"index|idx|row|unnamed 0|(sample|scan|record) (no|number|index|count(er)?)")
# A scale factor in a name, as in "Time x 0.001 s".
_FACTOR = re.compile(r"1e[-+]?\d+|10 ?(\^|\*\*) ?[-+]?\d+|[x×*/] ?(10+|0\.0*1)(?!\d)", re.I)
# Words in a clock's name that say nothing about its unit.
_FILLER = re.compile(
    r"t|stamp|plot|in|of|day|rel(ative)?|abs(olute)?|since|start|unix|utc|local|system|"
    r"x|axis|value|vec(tor)?|ch(annel)?\d*|\d+|delta|diff(erence)?|step|interval|last|previous"
)
_TIME_STEP = re.compile(
    r"(?P<t>([dδ]|delta ?)t|t ?diff)|(delta|diff) ?time|time ?(delta|diff(erence)?|step)|"
    r"((time|sampl(e|ing)) )?interval|time since (last|previous)( sample)?"
)


def is_index(column: Column) -> bool:
    named = _INDEX.fullmatch(plain_name(column.name)) or column.unit == "Sequence"
    return bool(named) and column.kind not in "mM"


def is_time_step(column: Column) -> bool:
    """Whether the column holds the time since the previous sample, as `dt` or `Time diff` does."""
    name = " ".join(word for word in plain_name(column.name).split() if not seconds_in(word))
    if not (match := _TIME_STEP.fullmatch(name)) or column.kind not in "iufm" or column.size < 2:
        return False
    # With a capital T, as in dT, it is a difference of temperatures unless it has a unit of time.
    return not (match["t"] and "T" in column.name) or bool(seconds_in(unit_of(column) or ""))


def mentions_time(column: Column) -> bool:
    """Whether the column holds timestamps, or its name suggests time. It may still be a signal."""
    found = words(re.sub(r"\.(Data|values)$", "", column.name))
    has_unit_word = any(seconds_in(word) and len(word) > 3 for word in found)
    short = bool(found) and bool(re.fullmatch(r"ts?\d*|date", found[0]) or seconds_in(found[0]))
    has_time_word = any(map(TIME.fullmatch, found))
    return column.kind in "mM" or has_unit_word or short or has_time_word or is_time_step(column)


def is_named_clock(column: Column) -> bool:
    """Whether the name or type leaves little doubt that this is a clock.

    "Time (s)" and "index" do. "T" and "X105_DE_time" do not.
    """
    found = [word for word in plain_name(column.name).split() if not _FILLER.fullmatch(word)]
    time_words = [
        word for word in found if TIME.fullmatch(word) or seconds_in(word) or word == "date"
    ]
    plain = found == time_words and any(len(word) > 3 or word in ("时间", "時間") for word in found)
    return column.kind in "mM" or plain or is_index(column) or is_time_step(column)


def is_clock(column: Column) -> bool:
    """Whether the values nearly always rise, or the name is a clock's and they do not oscillate."""
    if column.kind not in "iuf":
        return is_named_clock(column)
    start = column.values[:EXAMINED_VALUES]
    rises, falls = (start[1:] > start[:-1]).sum(), (start[1:] < start[:-1]).sum()
    oscillates = min(rises, falls) > max(rises, falls, start.size / 4) / 2
    return bool(rises > 20 * (falls + 1) or (not oscillates and is_named_clock(column)))


def unit_of(clock: Column) -> str | None:
    """The clock's unit as the file spells it, which may not be a known one; None if it has none."""
    if clock.kind in "mM":
        return "s"
    # The factor may multiply or divide the values, so report an unknown unit.
    if factor := _FACTOR.search(clock.name):
        return clock.unit or bracketed(clock.name) or factor[0]
    found = [word for word in words(clock.name) if not _FILLER.fullmatch(word)]
    known = [word for word in found if seconds_in(word)]
    after_time = [b for a, b in pairwise(found) if TIME.fullmatch(a) and not TIME.fullmatch(b)]
    in_brackets = bracketed(clock.name)
    return next(filter(None, [clock.unit, in_brackets, *known[-1:], *after_time]), None)
