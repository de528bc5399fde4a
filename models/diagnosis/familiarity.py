"""Tell whether a recording resembles any in training.

A classifier is confident about anything, so this asks the signal instead: its level, and the
shape of its spectrum. Runs store these profiles, so their definition is part of the run format.
"""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.fft import rfft
from scipy.signal import get_window
from scipy.spatial.distance import cdist

from models.data.preprocess import Preprocessing
from models.data.segment import Segment
from models.data.windows import in_order

BANDS = 48
WINDOWS_PER_PROFILE = 64
MAX_PROFILES = 4096
MIN_TOLERANCE_DB = 4.5  # a change of load moves a spectrum by up to about this much
LEVEL_MARGIN_DB = 20.0


def profiles(signals: list[np.ndarray], preprocessing: Preprocessing) -> np.ndarray:
    """[stretches, 1 + bands]: each stretch's level, then its bands around their mean, in dB."""
    size = min(256, preprocessing.window // 2)
    taper = get_window("hann", size).astype(np.float32)
    rows = []
    for batch in in_order(signals, preprocessing.window, WINDOWS_PER_PROFILE, WINDOWS_PER_PROFILE):
        # Welch's method, in a fraction of the time that scipy.signal.welch takes.
        frames = sliding_window_view(batch.windows, size, axis=1)[:, :: size - size // 2]
        spectra = rfft((frames - frames.mean(axis=2, keepdims=True)) * taper)
        power = np.square(np.abs(spectra), dtype=float).mean(axis=(0, 1)) + 1e-40
        power = power[1 : max(2, int(0.94 * preprocessing.band * size)) + 1]
        bands = np.array([band.mean() for band in np.array_split(power, min(BANDS, power.size))])
        shape = 10 * np.log10(bands / bands.mean() + 1e-3)  # the floor hides the recorder's noise
        level = 10 * np.log10(batch.windows.var(axis=1).mean(dtype=float) + 1e-40)
        rows.append([level, *(shape - shape.mean())])
    return np.array(rows, dtype=np.float32)


def _distances(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """The RMS difference between spectral shapes, in dB."""
    return cdist(a[:, 1:], b[:, 1:]) / np.sqrt(a.shape[1] - 1)


@dataclass(frozen=True)
class Familiarity:
    known: np.ndarray  # profiles of the training data
    tolerance_db: float

    def objections(self, signal: np.ndarray, preprocessing: Preprocessing) -> list[str]:
        """The ways in which half or more of a preprocessed signal is unlike training."""
        own = profiles([signal], preprocessing)
        found = []
        distance = np.quantile(_distances(own, self.known).min(axis=1), 0.5, method="higher")
        if distance > self.tolerance_db:
            found.append(
                f"its spectrum is {distance:.1f} dB from the nearest in training (the limit is "
                f"{self.tolerance_db:.1f}): another machine, sensor or kind of fault?"
            )
        quieter = self.known[:, 0].min() - np.quantile(own[:, 0], 0.5, method="lower")
        louder = np.quantile(own[:, 0], 0.5, method="higher") - self.known[:, 0].max()
        if quieter > LEVEL_MARGIN_DB:
            found.append(f"it is {quieter:.0f} dB quieter than all of training: a dead sensor?")
        if louder > LEVEL_MARGIN_DB:
            found.append(f"it is {louder:.0f} dB louder than all of training: other units?")
        return found


def fit_familiarity(segments: list[Segment], preprocessing: Preprocessing) -> Familiarity:
    """The tolerance grows where recordings of one class differ much among themselves."""
    signals = defaultdict(list)
    for segment in segments:
        source = segment.recording.source
        signals[source.fault, source.severity, segment.recording.digest].append(segment.signal)
    found = [profiles(pieces, preprocessing) for pieces in signals.values()]
    keys = np.repeat(np.array(list(signals)), [len(rows) for rows in found], axis=0)
    step = -(-len(keys) // MAX_PROFILES)
    known, keys = np.concatenate(found)[::step].copy(), keys[::step]
    classes = np.unique(keys[:, :2], axis=0, return_inverse=True)[1].ravel()
    recordings = np.unique(keys[:, 2], return_inverse=True)[1]
    peers = (classes[:, None] == classes) & (recordings[:, None] != recordings)
    nearest = np.where(peers, _distances(known, known), np.inf).min(axis=1)[peers.any(axis=1)]
    usual = float(np.quantile(nearest, 0.9)) if nearest.size else 0.0
    return Familiarity(known, max(MIN_TOLERANCE_DB, 1.5 * usual))
