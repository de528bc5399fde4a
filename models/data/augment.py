"""Data augmentation: random changes to a window that leave its fault the same.

They are added noise, and a random equaliser, which imitates another mounting of the sensor.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import fft

from models.data.windows import Batch

# The direct path has a classifier for each of these ranges of signal-to-noise ratio, in dB. The
# first is for clean windows.
NOISE_LEVELS = (None, (0.0, 20.0), (-10.0, 0.0))


def add_noise(
    windows: np.ndarray, snr_db: float | np.ndarray, band: float, rng: np.random.Generator
) -> np.ndarray:
    """Add Gaussian noise that is white up to `band` cycles per sample, `snr_db` below each channel.

    `windows` is [windows, samples] or [windows, channels, samples]. `snr_db` may be [windows].
    """
    noise = rng.standard_normal(windows.shape, dtype=np.float32)
    if band < 0.5:  # noise in a real file passes through the run's low-pass filter too
        size = windows.shape[-1]
        noise = fft.irfft(fft.rfft(noise) * (fft.rfftfreq(size) <= band), size)
    ratio = np.reshape(snr_db, [-1] + [1] * (windows.ndim - 2))
    gain = windows.std(axis=-1) / noise.std(axis=-1) * 10 ** (-ratio / 20)
    return windows + noise * gain[..., None].astype(np.float32)


@dataclass(frozen=True)
class Augmentation:
    """Applies a random equaliser to a batch, and adds noise to a share of its paths.

    The windows of one path get the same equaliser and noise level, as they would from one sensor.
    All channels get the same equaliser, which keeps their relative level and phase.
    """

    noisy_share: float = 0.6
    snr_db: tuple[float, float] = (-8.0, 20.0)
    equaliser_db: float = 5.0  # the standard deviation of a smooth random gain over frequency
    equaliser_terms: int = 8  # that gain is a sum of this many cosines

    def at_noise_level(self, level: int, equaliser_db: float) -> "Augmentation":
        """A copy that adds the noise of NOISE_LEVELS[level] to every path."""
        snr = NOISE_LEVELS[level]
        return replace(self, noisy_share=bool(snr), snr_db=snr or (0, 0), equaliser_db=equaliser_db)

    def __call__(self, batch: Batch, band: float, rng: np.random.Generator) -> np.ndarray:
        paths, size = batch.lengths.size, batch.windows.shape[-1]
        terms = np.arange(1, self.equaliser_terms + 1)
        curves = np.cos(np.pi * terms[:, None] * fft.rfftfreq(size) / band, dtype=np.float32)
        spread = self.equaliser_db * np.sqrt(2 / terms.size)
        weights = rng.normal(0, spread, (paths, terms.size)).astype(np.float32)
        # A matrix product would start BLAS threads, which compete with torch's for the cores.
        decibels = np.einsum("pt,tf->pf", weights, curves)
        gain = np.repeat(np.exp(decibels * np.float32(np.log(10) / 20)), batch.lengths, axis=0)
        gain = gain if batch.windows.ndim == 2 else gain[:, None]
        windows = fft.irfft(fft.rfft(batch.windows) * gain, size)
        noisy = np.repeat(rng.random(paths) < self.noisy_share, batch.lengths)
        snr = np.repeat(rng.uniform(*self.snr_db, paths), batch.lengths)
        windows[noisy] = add_noise(windows[noisy], snr[noisy], band, rng)
        return windows
