"""The classical views of a vibration signal."""

import numpy as np
from scipy.signal import butter, hilbert, sosfiltfilt, welch
from scipy.stats import kurtosis

ENVELOPE_BAND = (0.1, 0.45)  # cycles per sample: above the shaft's tones, where impacts ring
MAX_ENVELOPE_SAMPLES = 2**22


def rms_and_kurtosis(signal: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Along the last axis, about the mean. Gaussian noise has a kurtosis of 3."""
    values = signal.astype(float)
    return values.std(axis=-1), kurtosis(values, axis=-1, fisher=False)


def amplitude_spectrum(
    signal: np.ndarray, rate: float, segment: int
) -> tuple[np.ndarray, np.ndarray]:
    """Frequencies and RMS amplitudes, averaged over segments."""
    frequencies, power = welch(signal, rate, nperseg=min(segment, signal.size), scaling="spectrum")
    return frequencies, np.sqrt(power)


def envelope_spectrum(signal: np.ndarray, rate: float) -> tuple[np.ndarray, np.ndarray]:
    """The spectrum of the ringing's amplitude, which peaks at the rate of the impacts."""
    band = butter(4, ENVELOPE_BAND, "bandpass", fs=1, output="sos")
    envelope = np.abs(hilbert(sosfiltfilt(band, signal[:MAX_ENVELOPE_SAMPLES])))
    return amplitude_spectrum(envelope, rate, max(2**14, round(2 * rate)))
