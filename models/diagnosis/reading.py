"""Read a file for a trained run: with its channel, and in its units."""

import math

import numpy as np

from models.data.flags import NO_FLAGS, ReadingFlags
from models.data.preprocess import same_rate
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
    own, run = recording.sample_rate, model.preprocessing
    if own and run.sample_rate and run.source_rate:
        needed = min(run.sample_rate, run.source_rate)
        if own < needed and not same_rate(own, needed):
            found.append(f"it was sampled at {own:g} Hz, slower than the run's {needed:g} Hz")
    if conversion(recording.unit, model.unit) is None:
        found.append(f"it is in {recording.unit}, and the run in {model.unit}; give --scale")
    return found


def trained_channel(recordings: list[Recording], asked_for: str | None) -> str | None:
    """The channel that a run remembers: the one asked for, or else a name that all files share.

    Several channels are remembered by their full names if they have any, as a later file may hold
    them in another order, or hold others in their places.
    """
    first = recordings[0]
    names = first.channel.split(",")
    has_names = len(set(names)) == len(first.signal) and not any(map(str.isdecimal, names))
    if first.signal.ndim > 1 and has_names and all(r.channel == first.channel for r in recordings):
        return first.channel
    named = {recording.source.channel or asked_for for recording in recordings}
    if named == {None}:
        named = {None if str(r.channel).isdecimal() else r.channel for r in recordings}
    return named.pop() if len(named) == 1 else asked_for


def trained_unit(recordings: list[Recording]) -> str | None:
    """The unit that a run remembers: the only one that its files state."""
    units = {recording.unit for recording in recordings if recording.unit}
    return units.pop() if len(units) == 1 else None
