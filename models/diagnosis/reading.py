"""Read a file for a trained run: with its channel, and in its units."""

import math

import numpy as np

from models.data.datasets.cwru import sensor_name
from models.data.flags import NO_FLAGS, ReadingFlags
from models.data.formats.names import is_position
from models.data.preprocess import needs_resampling
from models.data.recording import MAX_AMPLITUDE, Recording, load_recording
from models.data.source import Source
from models.data.units import conversion
from models.diagnosis.baseline import Baseline
from models.diagnosis.model import Model
from models.errors import InputError


def read_for(
    model: Model | Baseline | None,
    source: Source,
    flags: ReadingFlags = NO_FLAGS,
    scale: float | None = None,
) -> Recording:
    """Read a source with the run's channel, and convert it to the run's unit.

    The signal is not resampled or filtered yet. If `scale` is given, the samples are multiplied by
    it instead, and are then taken to be in the run's unit, whatever the file states.
    """
    if scale is not None and not 0 < scale < math.inf:
        raise InputError(f"the scale must be a positive number, not {scale}")
    channel, rate = (model.channel, model.preprocessing.source_rate) if model else (None, None)
    recording = load_recording(source, flags, trained_channel=channel, assumed_rate=rate)
    wanted = model.unit if model else None
    factor = scale or conversion(recording.unit, wanted)
    if factor is None:
        return recording
    if factor != 1:
        if float(np.abs(recording.signal).max()) * factor > MAX_AMPLITUDE:
            raise InputError(f"{recording.name}: is too large once multiplied by {factor:g}")
        recording.replace_signal(recording.signal * np.float32(factor))
        if not scale:
            recording.notes.append(f"converted from {recording.unit} to the run's {wanted}")
    recording.unit = wanted or (recording.unit if factor == 1 else flags.unit)
    return recording


def mismatches(model: Model | Baseline, recording: Recording) -> list[str]:
    """Reasons why the recording cannot be compared with the training data at all."""
    found = []
    own, preprocessing = recording.sample_rate, model.preprocessing
    if own and preprocessing.sample_rate and preprocessing.source_rate:
        needed = min(preprocessing.sample_rate, preprocessing.source_rate)
        if own < needed and needs_resampling(own, needed):
            found.append(f"it was sampled at {own:g} Hz, slower than the run's {needed:g} Hz")
    if conversion(recording.unit, model.unit) is None:
        found.append(f"it is in {recording.unit}, and the run in {model.unit}; give --scale")
    return found


def trained_channel(recordings: list[Recording], asked_for: str | None) -> str | None:
    """The channel, or the channels joined by commas, that a run looks for in later files.

    Channels that were given by number are remembered by name if all training files agree on it,
    because a later file may hold its columns in another order. Raises `InputError` if the
    training files themselves hold them in different orders.
    """
    requests = {recording.source.channel or asked_for for recording in recordings}
    request = next(iter(requests)) if len(requests) == 1 else asked_for
    first = recordings[0]
    if first.signal.ndim == 1 and request and not request.strip().isdecimal():
        return request
    names = {_reusable_names(recording) for recording in recordings}
    if requests == {None} and any(r.channel != first.channel for r in recordings):
        return None  # each file's only signal or default channel was read
    if len(names) == 1 and None not in names:
        return names.pop()
    refuse_reordered_columns(recordings, asked_for)
    return request


def _reusable_names(recording: Recording) -> str | None:
    """The names of the channels that were read, or None if names would not find them again."""
    names = recording.channel.split(",") if recording.signal.ndim > 1 else [recording.channel]
    in_file = [name.casefold() for name in recording.column_names]
    are_names = not any(map(is_position, names))
    are_unique = all(in_file.count(name.casefold()) <= 1 for name in names)
    have_no_commas = len(names) == recording.channel_count
    if are_names and are_unique and have_no_commas:
        return ",".join(map(sensor_name, names))
    return None


def refuse_reordered_columns(recordings: list[Recording], asked_for: str | None) -> None:
    """Refuse a column number that means one sensor in one file, and another in the next."""
    first = recordings[0]
    requests = {recording.source.channel or asked_for for recording in recordings}
    if len(requests) > 1 or None in requests or _reusable_names(first) is None:
        return
    for other in recordings:
        has_the_first_files_channels = set(first.channel.split(",")) <= set(other.column_names)
        if other.channel != first.channel and has_the_first_files_channels:
            raise InputError(
                f"{other.name}: --channel reads {other.channel} here, but {first.channel} in "
                f"{first.name}; give the channels by name"
            )


def trained_unit(recordings: list[Recording]) -> str | None:
    """The unit that a run remembers: the only one that its files state."""
    units = {recording.unit for recording in recordings if recording.unit}
    return units.pop() if len(units) == 1 else None
