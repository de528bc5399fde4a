"""Changes to a window that leave its fault the same: noise, and the path to the sensor."""

from dataclasses import dataclass

import numpy as np
from scipy import fft

from models.data.windows import Batch


def add_noise(
    windows: np.ndarray, snr_db: float | np.ndarray, band: float, rng: np.random.Generator
) -> np.ndarray:
    """Add Gaussian noise, white up to `band` cycles per sample, at each window's own power."""
    noise = rng.standard_normal(windows.shape, dtype=np.float32)
    if band < 0.5:  # noise in a real file passes through the run's low-pass filter too
        size = windows.shape[1]
        noise = fft.irfft(fft.rfft(noise) * (fft.rfftfreq(size) <= band), size)
    gain = windows.std(axis=1) / noise.std(axis=1) * 10 ** (-np.asarray(snr_db) / 20)
    return windows + noise * gain[:, None].astype(np.float32)


@dataclass(frozen=True)
class Augmentation:
    """The windows of one path get the same treatment, as they would from one sensor."""

    noisy_share: float = 0.6
    snr_db: tuple[float, float] = (-8.0, 20.0)
    equaliser_db: float = 5.0  # the spread of a smooth random gain over frequency
    equaliser_terms: int = 8

    def __call__(self, batch: Batch, band: float, rng: np.random.Generator) -> np.ndarray:
        paths, size = batch.lengths.size, batch.windows.shape[1]
        terms = np.arange(1, self.equaliser_terms + 1)
        curves = np.cos(np.pi * terms[:, None] * fft.rfftfreq(size) / band)
        spread = self.equaliser_db * np.sqrt(2 / terms.size)
        gain = 10 ** (rng.normal(0, spread, (paths, terms.size)) @ curves / 20)
        gain = np.repeat(gain.astype(np.float32), batch.lengths, axis=0)
        windows = fft.irfft(fft.rfft(batch.windows) * gain, size)
        snr = np.where(
            rng.random(paths) < self.noisy_share, rng.uniform(*self.snr_db, paths), np.inf
        )
        return add_noise(windows, np.repeat(snr, batch.lengths), band, rng)
