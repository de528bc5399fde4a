"""Resample and low-pass recordings, in the same way for training and for later predictions."""

import math
from dataclasses import dataclass
from fractions import Fraction

import numpy as np
from scipy.signal import firwin, kaiserord, oaconvolve, resample_poly

from models.data.recording import Recording
from models.errors import InputError, listing

# Recordings of mixed sample rates are low-passed at this fraction of the lowest rate. Above it,
# each recorder's anti-aliasing filter leaves a mark that a network could learn in place of the
# fault.
COMMON_BAND = 0.4
MAX_RATIO = 1000
MAX_UPSAMPLING = 32
_STOPBAND_DB = 100.0


def needs_resampling(a: float, b: float) -> bool:
    """Whether two sample rates differ by over 0.1%, so that their signals cannot be mixed."""
    return not math.isclose(a, b, rel_tol=1e-3)


@dataclass(frozen=True)
class Preprocessing:
    """The form in which a run's network takes its signals. It is stored with the run."""

    window: int  # in samples
    # The rate after resampling. If it is None, frequencies are in cycles per sample.
    sample_rate: float | None
    lowpass: float | None = None  # the cut-off in Hz, or None for no filter
    # The training files' rate, which is assumed for a later file that states none.
    source_rate: float | None = None
    channels: int = 1

    @property
    def band(self) -> float:
        """The highest frequency kept, in cycles per sample."""
        return self.lowpass / self.sample_rate if self.lowpass and self.sample_rate else 0.5

    def window_duration(self, recording: Recording) -> float:
        """In seconds, or in samples if neither the run nor the recording has a sample rate."""
        return self.window / (self.sample_rate or recording.sample_rate or 1)

    def apply(self, recording: Recording) -> np.ndarray:
        """Resample and filter a recording's signal, which must fill at least one window."""
        signal, ratio = recording.signal, self._ratio(recording)
        if (count := recording.channel_count) != self.channels:
            raise InputError(
                f"{recording.name}: {count} of its channels were read ({recording.channel}), "
                f"and the run takes {self.channels}; choose them with --channel"
            )
        if (length := math.ceil(signal.shape[-1] * ratio)) < self.window:
            resampled = "" if ratio == 1 else f" at {self.sample_rate:g} Hz"
            raise InputError(
                f"{recording.name}: {length} samples{resampled} are shorter than "
                f"one window of {self.window}"
            )
        if ratio == 1 and not self.lowpass:
            return signal
        # Remove the DC offset while filtering: a large one would turn the filters' ripple into a
        # signal.
        offset = signal[..., : self.window].mean(axis=-1, keepdims=True)
        signal = signal - offset
        if ratio != 1:
            up, down = ratio.as_integer_ratio()
            taps = _lowpass(0.46 / max(up, down), 0.54 / max(up, down))
            signal = resample_poly(signal, up, down, axis=-1, window=taps, padtype="reflect")
        if self.lowpass:
            taps = _lowpass(0.94 * self.band, self.band)
            rows = np.pad(np.atleast_2d(signal), [(0, 0), (taps.size // 2,) * 2], "reflect")
            signal = oaconvolve(rows, taps[None], "valid", axes=1).reshape(signal.shape)
        return (signal + offset).astype(np.float32, copy=False)

    def _ratio(self, recording: Recording) -> Fraction:
        """The resampling factor, as a fraction of small whole numbers."""
        own, wanted = recording.sample_rate, self.sample_rate
        if not own or not wanted or not needs_resampling(own, wanted):
            return Fraction(1)
        if not 1 / MAX_RATIO <= wanted / own <= MAX_UPSAMPLING:
            raise InputError(
                f"{recording.name}: its {own:g} Hz is too far from {wanted:g} Hz to resample"
            )
        return Fraction(wanted / own).limit_denominator(MAX_RATIO)


def _lowpass(keep: float, stop: float) -> np.ndarray:
    """A linear-phase low-pass filter of odd length.

    Its pass band ends at `keep` and its stop band starts at `stop`, both in cycles per sample.
    """
    count, beta = kaiserord(_STOPBAND_DB, 2 * (stop - keep))
    return firwin(count | 1, keep + stop, window=("kaiser", beta)).astype(np.float32)


def working_rate(recordings: list[Recording], resample: float | None) -> float | None:
    """The rate that training uses: --resample, or else the lowest rate of the recordings."""
    return resample or min((r.sample_rate for r in recordings if r.sample_rate), default=None)


def plan_preprocessing(
    recordings: list[Recording],
    window: int,
    resample: float | None = None,
    sample_rate: float | None = None,
) -> Preprocessing:
    """Choose the preprocessing for a set of training recordings.

    If their rates differ, all are low-passed too, so that the top of the spectrum does not reveal
    which recorder made a file.
    """
    rates = [r.sample_rate for r in recordings if r.sample_rate]
    unknown = [r.name for r in recordings if not r.sample_rate]
    if unknown and (rates or resample):
        reason = "other recordings have one" if rates else "--resample needs one"
        raise InputError(
            f"{listing(unknown, 3)}: no sample rate, but {reason}; "
            "give --sample-rate, or sample_rate in a manifest"
        )
    channels = recordings[0].channel_count
    if (rate := working_rate(recordings, resample)) is None:
        return Preprocessing(window, None, channels=channels)
    lowest = min(rates)
    lowpass = COMMON_BAND * min(lowest, rate) if needs_resampling(lowest, max(rates)) else None
    return Preprocessing(window, rate, lowpass, sample_rate or lowest, channels)
