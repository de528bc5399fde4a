"""The classical condition indicators of a vibration signal: RMS, kurtosis and velocity RMS."""

import numpy as np
from scipy.fft import rfftfreq

from models.data.recording import Recording
from models.data.units import parse_unit
from models.diagnosis.profiles import periodogram

VELOCITY_BAND = (10.0, 1000.0)  # Hz, as in ISO 20816
VELOCITY_SECONDS = 2.0  # the length of a Welch segment


def rms_and_kurtosis(signal: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Along the last axis, after removing the mean. Gaussian noise has kurtosis 3."""
    squares = np.square(signal - signal.mean(axis=-1, keepdims=True, dtype=float))
    power = squares.mean(axis=-1)
    return np.sqrt(power), np.square(squares).mean(axis=-1) / (power**2 + 1e-300)


def mean_periodogram(signal: np.ndarray, segment: int, points: int | None = None) -> np.ndarray:
    """Welch's method: the mean over segments that overlap by half or more, and cover the signal."""
    size = min(segment, signal.size)
    starts = np.linspace(0, signal.size - size, -(-2 * signal.size // size) - 1, dtype=int)
    segments = (signal[start : start + size] for start in starts)
    return (
        np.asarray(sum(periodogram(x - x.mean(dtype=float), points) for x in segments))
        / starts.size
    )


def velocity_rms(recording: Recording) -> float | None:
    """In mm/s, from 10 to 1000 Hz. None unless the unit is known and the file covers that band."""
    unit, rate, signal = parse_unit(recording.unit), recording.sample_rate, recording.first_channel
    low, high = VELOCITY_BAND
    if not unit or not rate or rate < 2 * high or signal.size < 0.99 * rate / low:
        return None
    size = min(signal.size, round(VELOCITY_SECONDS * rate))
    frequencies, power = rfftfreq(size, 1 / rate), 2 * mean_periodogram(signal, size) / size
    kept = (frequencies >= low) & (frequencies <= high)
    to_velocity = unit.millimetres * (2 * np.pi * frequencies[kept]) ** (1 - unit.derivative)
    return float(np.sqrt(power[kept] @ np.square(to_velocity)))


def indicators(recording: Recording) -> dict[str, float | None]:
    rms, kurtosis = rms_and_kurtosis(recording.first_channel)
    return {"rms": float(rms), "kurtosis": float(kurtosis), "velocity_rms": velocity_rms(recording)}
