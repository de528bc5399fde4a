"""Compute the profile of each window: its level, kurtosis and band levels, all in dB.

Runs store these profiles, so changing their definition changes the run format.
"""

from dataclasses import dataclass
from functools import cache, lru_cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.fft import rfft, rfftfreq

from models.data.preprocess import Preprocessing

# The columns of a profile.
LEVEL = 0  # the power about the mean
KURTOSIS = 1  # of the whole window
# The second lowest kurtosis of the window's four quarters, which a single knock cannot raise.
STEADY_KURTOSIS = 2
BANDS = slice(3, None)  # mean power densities: the low bands first, then the bands of equal width

LOW_BANDS = 3
# The low bands' corner frequencies, as fractions of an equal band's width.
LOW_FRACTIONS = np.array([1 / 16, 1 / 4, 1])
EQUAL_BANDS = 32  # they divide the usable frequencies; the low bands replace the first of them
# The fraction of the run's band that is used; above it the recorder's filter rolls off.
USABLE = 0.92
FRAMES = 8  # a frame is 1/8 of a window; frames overlap by half, so a window has 15
# This many of the loudest frames are dropped, so that one knock does not change the spectrum.
KNOCK_FRAMES = 3
FLOOR = 1e-4  # relative to the mean band power; anything weaker is mostly the recorder's own noise
FINE_POINTS = 300
BATCH_SAMPLES = 2**18
_TINY = 1e-60


@dataclass(frozen=True)
class BandPlan:
    edges: np.ndarray  # [bands, 2], in cycles per sample
    low_weights: np.ndarray  # [a window's frequencies, low bands]
    equal_edges: np.ndarray  # as indices into a frame's frequencies


@cache
def band_plan(preprocessing: Preprocessing) -> BandPlan:
    """The frequency bands of a profile.

    The low bands cover the first shaft orders, so they use the whole window's frequency resolution,
    while the equal bands use short frames. Each low band is a low-pass filter that falls by 12 dB
    per octave above its corner. With sharp edges, a small change of speed would move a strong line
    from one band into the next.
    """
    window, frame = preprocessing.window, preprocessing.window // FRAMES
    width = USABLE * preprocessing.band / EQUAL_BANDS
    corners = np.maximum(width * LOW_FRACTIONS, np.array([3, 6, 12]) / window)
    weights = 1 / (1 + (rfftfreq(window)[:, None] / corners) ** 4)
    weights[0] = 0
    equal = np.round(np.arange(1, EQUAL_BANDS + 1) * width * frame).astype(int)
    equal = np.unique([1, 2] if equal[-1] < 2 else equal.clip(1))
    starts, stops = (
        np.r_[np.zeros(LOW_BANDS), equal[:-1] / frame],
        np.r_[corners, equal[1:] / frame],
    )
    return BandPlan(np.stack([starts, stops], axis=1), weights / weights.sum(axis=0), equal)


def whole_windows(signal: np.ndarray, size: int) -> np.ndarray:
    """Reshape [samples] or [channels, samples] to [windows, channels, size], dropping the rest."""
    signal = np.atleast_2d(signal)
    count = signal.shape[1] // size
    return signal[:, : count * size].reshape(len(signal), count, size).swapaxes(0, 1)


def profiles(signal: np.ndarray, preprocessing: Preprocessing, step: int = 1) -> np.ndarray:
    """[windows, channels, columns] for every `step`-th window of [samples] or [channels, samples].

    The samples past the last whole window count towards that window's level.
    """
    signal, size = np.atleast_2d(signal), preprocessing.window
    count = signal.shape[1] // size
    windows = whole_windows(signal, size)[::step]
    batch = max(1, BATCH_SAMPLES // size)
    plan = band_plan(preprocessing)
    powers = np.concatenate(
        [_measure(windows[first : first + batch], plan) for first in range(0, len(windows), batch)]
    )
    if (count - 1) % step == 0:
        powers[-1, :, LEVEL] = signal[:, (count - 1) * size :].var(axis=1, dtype=float)
    return (10 * np.log10(powers + _TINY)).astype(np.float32)


def fine_spectra(windows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Spectra for plots: frequencies [points], and one-sided power densities [..., points].

    Both assume a sample rate of 1. The points are evenly spaced in log frequency, as far as the
    window's resolution allows.
    """
    size = windows.shape[-1]
    density = 2 * periodogram(windows - windows.mean(axis=-1, keepdims=True, dtype=float))
    edges = np.unique(np.geomspace(1, size // 2, FINE_POINTS).round().astype(int))
    means = np.add.reduceat(density[..., : edges[-1]], edges[:-1], axis=-1) / np.diff(edges)
    return (edges[:-1] + edges[1:] - 1) / (2 * size), means + _TINY


def _measure(windows: np.ndarray, plan: BandPlan) -> np.ndarray:
    """The profiles of windows [windows, channels, samples], before conversion to dB."""
    centred = windows - windows.mean(axis=2, keepdims=True, dtype=float)
    size = centred.shape[2]
    squares = centred * centred
    quarters = squares[..., : size - size % 4].reshape(*squares.shape[:2], 4, -1)
    steady = np.sort(_kurtosis(quarters), axis=2)[..., 1]

    frame = size // FRAMES
    frames = sliding_window_view(centred, frame, axis=2)[:, :, :: frame // 2]
    density = periodogram(frames - frames.mean(axis=3, keepdims=True))
    edges = plan.equal_edges
    equal = np.add.reduceat(density[..., : edges[-1]], edges[:-1], axis=3) / np.diff(edges)
    quietest = np.log(equal + _TINY).sum(axis=3).argsort(axis=2)[..., :-KNOCK_FRAMES]
    equal = np.take_along_axis(equal, quietest[..., None], axis=2).mean(axis=2)
    bands = np.concatenate([periodogram(centred) @ plan.low_weights, equal], axis=2)
    bands += FLOOR * bands.mean(axis=2, keepdims=True)
    overall = np.stack([squares.mean(axis=2), _kurtosis(squares), steady], axis=2)
    return np.concatenate([overall, bands], axis=2)


def _kurtosis(squares: np.ndarray) -> np.ndarray:
    """Along the last axis, from squared samples. A silent stretch gets the least possible, 1."""
    power = squares.mean(axis=-1) + _TINY
    return np.maximum((squares * squares).mean(axis=-1) / power**2, 1)


def periodogram(stretches: np.ndarray, points: int | None = None) -> np.ndarray:
    """The Hann-windowed periodogram along the last axis, zero-padded to `points`.

    It is scaled so that white noise gives its variance at every frequency.
    """
    taper = _hann(stretches.shape[-1])
    spectrum = rfft(stretches * taper, points)
    return spectrum.real**2 + spectrum.imag**2


@lru_cache(maxsize=8)
def _hann(size: int) -> np.ndarray:
    taper = np.hanning(size + 1)[:-1]
    return taper / np.linalg.norm(taper)
