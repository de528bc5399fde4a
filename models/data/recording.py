"""Load the chosen channels of a file, and refuse a signal that would mislead a model."""

import hashlib
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from pathlib import Path

import numpy as np

from models.data.channels import choose_channels
from models.data.clock import join_clock_parts, sum_time_steps
from models.data.datasets import DATASETS
from models.data.dates import check_dates
from models.data.flags import NO_FLAGS, ReadingFlags
from models.data.formats import read_file
from models.data.formats.contents import Column, Contents
from models.data.formats.names import unit_in
from models.data.notes import Notes
from models.data.rates import sample_rate, shaft_speed
from models.data.source import Source
from models.errors import InputError, listing

FLAT_RUN = 1024  # this many equal samples in a row are a dropout
MAX_AMPLITUDE = 1e15  # above this, the square of a sample could overflow float32
WINDOW_CHANNEL = "0"  # the channel name given to a row of a table of windows
_NO_VALUE = (-999, -7999, -9999, -99_999, -999_999)  # what data loggers write for a missing sample
_HASHED_SAMPLES = 32


@dataclass
class Recording:
    """A float32 signal, with what its file says about it.

    `signal` is [samples] for one channel. For several it is [channels, samples], and `channel`
    holds their names joined by commas.
    """

    source: Source
    signal: np.ndarray
    sample_rate: float | None
    rpm: float | None = None
    channel: str = "0"
    notes: list[str] = field(default_factory=list)
    unit: str | None = None  # as the manifest or the file spells it
    column_names: tuple[str, ...] = ()  # of all the file's columns, whether read or not

    @property
    def channel_count(self) -> int:
        return len(np.atleast_2d(self.signal))

    @property
    def first_channel(self) -> np.ndarray:
        return np.atleast_2d(self.signal)[0]

    @cached_property
    def digest(self) -> str:
        """A hash of the samples, which identifies exact copies."""
        return hashlib.sha256(self.signal.data).hexdigest()[:32]

    @cached_property
    def excerpt_hashes(self) -> np.ndarray:
        """Hashes of short stretches of the first channel, which identify excerpts."""
        return _excerpt_hashes(self.first_channel)

    def replace_signal(self, signal: np.ndarray) -> None:
        """Replace the signal by its preprocessed form. The hashes remain those of the original."""
        _ = self.digest, self.excerpt_hashes
        self.signal = signal

    @property
    def name(self) -> str:
        return self.source.name


def channel_names(joined: str, count: int) -> list[str]:
    """The names in `Recording.channel`, or "1 of 3" and so on if they themselves hold commas."""
    names = joined.split(",")
    return names if len(names) == count else [f"{i + 1} of {count}" for i in range(count)]


def load_recording(
    source: Source,
    flags: ReadingFlags = NO_FLAGS,
    *,
    trained_channel: str | None = None,
    assumed_rate: float | None = None,
) -> Recording:
    """Read and check the chosen channels of a source.

    `trained_channel` and `assumed_rate` come from a trained run. The channel applies unless the
    user names another, and the rate only if neither the user nor the file gives one.
    """
    flags = source.reading_flags(flags)
    with naming_errors(source):
        contents = open_source(source, flags)
        return recording_of(source, contents, flags, trained_channel, assumed_rate)


@contextmanager
def naming_errors(source: Source) -> Iterator[None]:
    """Turn any error in reading a file into an `InputError` that starts with the file's name."""
    try:
        yield
    except MemoryError:
        raise InputError(f"{source.name}: does not fit in the memory that is left") from None
    except (InputError, OSError) as error:
        cause = error.strerror if isinstance(error, OSError) else error
        raise InputError(f"{source.name}: {cause}") from error


def open_source(source: Source, flags: ReadingFlags) -> Contents:
    """Read all columns of a source's file, and add what its public data set specifies."""
    if source.problem:
        raise InputError(source.problem)
    if source.row is not None:
        # The rate and speed may differ from row to row, so leave them out of the cache's key.
        table_flags = replace(flags, force_sample_rate=None, rpm=None)
        return _table(source.path, source.path.stat().st_mtime_ns, table_flags)
    contents = read_file(source.path, flags)
    for dataset in DATASETS:
        dataset.describe(source.path, contents)
    if not contents.windows:
        sum_time_steps(contents.columns)
        if flags.time_column != "none":
            check_dates(contents)
        if not flags.time_column:
            join_clock_parts(contents.columns)
    return contents


@lru_cache(maxsize=1)
def _table(path: Path, modified: int, flags: ReadingFlags) -> Contents:
    """Cached, so that a table of windows is read once and not once per row.

    `modified` is there only as part of the cache's key.
    """
    return read_file(path, flags)


def recording_of(
    source: Source,
    contents: Contents,
    flags: ReadingFlags,
    trained_channel: str | None = None,
    assumed_rate: float | None = None,
) -> Recording:
    """Choose the channels of an open file, and check them."""
    contents = replace(contents, notes=list(contents.notes))
    if contents.windows is None:
        columns = choose_channels(contents, flags, trained_channel)
    elif source.row is None:
        count = len(contents.windows.rows)
        raise InputError(f"has {count} windows, one per row; give --rows windows")
    elif "," in (flags.channel or trained_channel or ""):
        raise InputError("has one window per row, and so only one channel")
    else:
        columns = contents.columns = [Column(WINDOW_CHANNEL, contents.windows.rows[source.row])]
        if flags.channel:
            contents.notes.append("has one window per row, so --channel chooses no column")
    signals = [_checked_signal(column) for column in columns]
    rates = [sample_rate(contents, column, flags, assumed_rate) for column in columns]
    name = ",".join(column.name for column in columns)
    for what, values in (("lengths", [signal.size for signal in signals]), ("rates", rates)):
        if len(set(values)) > 1:
            raise InputError(f"the channels {name} have different {what}: {listing(values)}")
    speed = shaft_speed(contents, columns[0], flags)
    units = {source.unit or c.unit or unit_in(c.name) or flags.unit for c in columns}
    signal = signals[0] if len(signals) == 1 else np.stack(signals)
    notes = list(dict.fromkeys(contents.notes))
    unit = units.pop() if len(units) == 1 else None
    column_names = tuple(column.name for column in contents.columns)
    return Recording(source, signal, rates[0], speed, name, notes, unit, column_names)


def collect_notes(recordings: list[Recording]) -> list[str]:
    """The recordings' notes, each distinct one once, with the files that it is about."""
    notes = Notes()
    for recording in recordings:
        notes.add(recording.name, recording.notes)
    return notes.lines()


def _checked_signal(column: Column) -> np.ndarray:
    """The column as float32. Refuses missing values, overloads, dead sensors and dropouts."""
    if column.problem:
        raise InputError(column.problem)
    values, where = column.values, f"channel {column.name}"
    with np.errstate(over="ignore"):
        signal = np.ascontiguousarray(values, dtype=np.float32)
    # A constant run of FLAT_RUN samples must cover a whole block of half that length. So the slow
    # search for runs, below, is needed only if some block's minimum equals its maximum.
    starts = np.arange(0, signal.size, FLAT_RUN // 2)
    lows, highs = np.minimum.reduceat(signal, starts), np.maximum.reduceat(signal, starts)
    low, high = float(lows.min()), float(highs.max())
    if not math.isfinite(low + high):
        bad = np.flatnonzero(~np.isfinite(signal))
        raise InputError(
            f"{where} has {bad.size} missing, NaN or infinite values, first at sample {bad[0] + 1}"
        )
    if max(-low, high) > MAX_AMPLITUDE:
        raise InputError(f"{where} reaches {max(-low, high):g}, which is an overload marker")
    if low in _NO_VALUE and -low > 10 * np.abs(signal[signal != low]).max(initial=0):
        raise InputError(f"{where} has {low:g}, which marks a missing value")
    if low == high:
        raise InputError(f"{where} is constant at {low:g}; is the sensor dead or unplugged?")
    if (lows == highs).any():
        edges = np.flatnonzero(np.r_[True, signal[1:] != signal[:-1], True])
        longest = int(np.diff(edges).argmax())
        if (length := edges[longest + 1] - edges[longest]) >= FLAT_RUN:
            raise InputError(
                f"gap in the recording: {where} is constant for {length} samples "
                f"from sample {edges[longest] + 1}; cut that stretch out"
            )
    return signal


def _excerpt_hashes(signal: np.ndarray) -> np.ndarray:
    """Hash short stretches of the signal, at about one position in 512.

    The positions are chosen by the sample values there, not by their index. An excerpt of the
    signal therefore picks the same stretches, and shares their hashes.
    """
    bits = signal.view(np.uint32)
    mixed = (bits[:-_HASHED_SAMPLES] * np.uint32(0x9E3779B1)) ^ bits[1 : 1 - _HASHED_SAMPLES]
    mixed ^= mixed >> np.uint32(15)
    starts = np.flatnonzero(mixed * np.uint32(0x85EBCA6B) < 2**32 // 512)
    stretches = bits[starts[:, None] + np.arange(_HASHED_SAMPLES)].astype(np.uint64)
    # Leave out stretches with few distinct values. Quiet or clipped ones can be equal by chance.
    varied = (np.diff(np.sort(stretches), axis=1) != 0).sum(axis=1) >= _HASHED_SAMPLES // 2
    powers = np.cumprod(np.full(_HASHED_SAMPLES, 0x9E3779B97F4A7C15, dtype=np.uint64))
    return np.unique(stretches[varied] @ powers)
