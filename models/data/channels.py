"""Decide which of a file's columns are signals, and choose the ones to read."""

import re
from dataclasses import replace

from models.data.flags import ReadingFlags
from models.data.formats.contents import Column, Contents, LazyArray
from models.data.formats.names import plain_name
from models.data.formats.time_columns import is_clock, is_index, is_named_clock, mentions_time
from models.errors import InputError, listing

MAX_CHOSEN = 64
# Patterns for the names of columns and settings, as `plain_name` spells them. In RATE_NAME, `whose`
# is a word in front, such as "tacho" in "tacho sample rate".
RATE_NAME = (
    r"(f ?s|sr|sfreq|srate|odr|abtast(rate|frequenz)|samples per second|sampl(ed at|ing(?= k?hz))|"
    r"(?P<whose>\w+ )?(samp(le|les|ling)?|scan|acquisition|data) ?(rate|freq|frequency))"
)
RPM_NAME = r"((\w+ )?(speed|shaft|motor|drehzahl) )?rpm|(\w+ )?speed rpm"
_NOT_VIBRATION = re.compile(
    rf"{RATE_NAME}( hz)?|{RPM_NAME}|speed|torque|load|temp(erature)?( c)?|label|class|fault|"
    r"comments?|notes?|remarks?|annotations?|events?|markers?|flags?|status|state|units?"
)


def is_measurement(column: Column) -> bool:
    """Whether a column holds numbers and is not named as a speed, load, label or the like.

    A damaged column of numbers counts too.
    """
    numeric = column.problem or (column.size and column.kind in "iufmM")
    return bool(numeric) and not _NOT_VIBRATION.fullmatch(plain_name(column.name))


def signals_of(contents: Contents, flags: ReadingFlags) -> dict[int, Column]:
    """The columns that could be the vibration signal, keyed by their position in the file."""
    sizes = [column.size for column in contents.columns]
    known_time_columns = [column.clock for column in contents.columns if column.clock]
    known_time_columns += matches(contents, flags.time_column) if flags.time_column else []

    def is_time_or_index(column: Column) -> bool:
        if column in known_time_columns:
            return True
        # Checking a column's values loads it from disk. A time column must be as long as some other
        # column, so the rest can be ruled out without loading them.
        has_same_length_as_another = sizes.count(column.size) > 1
        has_time_name = mentions_time(column) or is_index(column)
        is_on_disk = isinstance(column.data, LazyArray) and not column.is_unnamed
        if flags.channel and is_on_disk and not (has_same_length_as_another and has_time_name):
            return is_named_clock(column)
        return (has_same_length_as_another or has_time_name or len(sizes) == 1) and is_clock(column)

    found = enumerate(contents.columns)
    return {
        i: column for i, column in found if is_measurement(column) and not is_time_or_index(column)
    }


def choose_channels(
    contents: Contents, flags: ReadingFlags, trained: str | None = None
) -> list[Column]:
    """The columns to read: those that --channel names, or else the run's `trained` channels.

    Every channel in a list such as `x,y,z` must be present. For a single channel, see
    `_choose_one`.
    """
    wanted = flags.channel or trained or ""
    if "," not in wanted or matches(contents, wanted):
        return [_choose_one(contents, flags, trained)]
    if len(names := wanted.split(",")) > MAX_CHOSEN:
        raise InputError(f"--channel names {len(names)} channels; the limit is {MAX_CHOSEN}")
    chosen = [_choose_one(contents, replace(flags, channel=n), no_fallback=True) for n in names]
    if len(set(chosen)) < len(chosen):
        raise InputError(f"--channel {wanted} names one channel twice")
    return chosen


def _choose_one(
    contents: Contents, flags: ReadingFlags, trained: str | None = None, no_fallback: bool = False
) -> Column:
    """Choose one column, or raise an error that lists the choices.

    The wanted channel is --channel, or else `trained`, or else the default of the file's data set.
    If the file lacks it but has only one signal, that signal is read with a note, unless
    `no_fallback` is set. So is the default channel of a public data set, in place of `trained`.
    """
    wanted = flags.channel or trained or (None if no_fallback else contents.default_channel)
    found = matches(contents, wanted) if wanted else []
    found = [c for c in found if not (mentions_time(c) and is_clock(c))] or found
    usable = len(found) == 1 and (found[0].problem or (found[0].size and found[0].kind in "iuf"))
    # A column such as a torque is read only on request: by --channel, or by its name in the run.
    usable = usable and (flags.channel or found[0].name == trained or is_measurement(found[0]))
    if usable and (flags.time_column == "none" or not is_clock(found[0])):
        return found[0]
    signals = signals_of(contents, flags)
    if len(signals) == 1 and not no_fallback:
        (only,) = signals.values()
        # A column of text may be a sensor that failed from the first sample on. Say that it was
        # skipped, unless its name shows that it holds remarks.
        for column in contents.columns:
            if column.kind == "O" and not _NOT_VIBRATION.fullmatch(plain_name(column.name)):
                if found == [column] and not column.is_unnamed and not str(wanted).isdecimal():
                    raise InputError(f"column {column.name} holds no numbers")
                if not mentions_time(column) and only not in found:
                    contents.notes.append(
                        f"column {column.name} holds no numbers; read {only.name}"
                    )
        by_name = wanted and not (only.name.isdecimal() and (flags.channel or wanted.isdecimal()))
        if by_name and only not in found:
            contents.notes.append(f"read its only signal, {only.name}, in place of {wanted!r}")
        return only
    if not found and not flags.channel and trained and contents.default_channel:
        usual = _choose_one(contents, flags)
        contents.notes.append(f"read its usual channel, {usual.name}, in place of {trained!r}")
        return usual
    if not signals:
        problems = [column.problem for column in contents.columns if column.problem]
        names = listing(column.name for column in contents.columns)
        others = f"only {names}" if names else "nor any series of real numbers"
        raise InputError(problems[0] if problems else f"holds no vibration signal, {others}")
    if not wanted:
        problem = "has several channels"
    elif len(found) == 1:
        problem = f"column {wanted!r} is a time or index column, or holds no signal"
    else:
        problem = f"has {'several channels like' if found else 'no channel'} {wanted!r}"
    choices = listing(c.name if c.name == str(i) else f"{c.name} ({i})" for i, c in signals.items())
    if damaged := next((column for column in signals.values() if column.problem), None):
        problem = f"{damaged.problem}. It {problem}"
    raise InputError(f"{problem}; choose one, or several as a,b,c, with --channel: {choices}")


def matches(contents: Contents, wanted: str) -> list[Column]:
    """The columns that `wanted` refers to.

    It is tried as a full name, then as a position from 0, then as one word of a name (so "DE" finds
    X105_DE_time).
    """
    key, columns = wanted.strip().casefold(), contents.columns
    searched = columns + contents.other_columns
    if same_name := [column for column in searched if column.name.casefold() == key]:
        return same_name
    if key.isdecimal():
        return columns[int(key) : int(key) + 1]
    word = re.compile(rf"(?<![^\W_]){re.escape(key)}(?![^\W_])")
    found = [column for column in columns if word.search(column.name.casefold())]
    found = found or [column for column in columns if word.search(column.path.casefold())]
    return [column for column in found if plain_name(column.name) == key] or found
