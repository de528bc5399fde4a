"""The resemblance check for runs of format 1. Later runs use `resemblance.py`.

Format 1 stored the level and spectral shape of stretches of the training data, but neither their
class nor their kurtosis. So a signal is compared with the stretches that are nearest in shape,
whatever their class.
"""

from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.fft import rfft
from scipy.spatial.distance import cdist

from models.data.preprocess import Preprocessing
from models.data.windows import in_order
from models.diagnosis.changes import Change, describe_change
from models.diagnosis.resemblance import CHECKS, WHITE_NOISE_BIAS, Comparison

BANDS = 48
STRETCH = 4096  # the fewest samples that give a stable spectral shape
SIMILAR_DB = 1.0  # stretches within this distance of the nearest one count as similar too
LOUDER_DB, QUIETER_DB = 6.0, 20.0


def profiles(signal: np.ndarray, preprocessing: Preprocessing, windows: int) -> np.ndarray:
    """[stretches, 1 + bands], with `windows` windows in each stretch.

    Each row is the stretch's level, followed by its band levels relative to their mean, in dB.
    """
    size = min(256, preprocessing.window // 2)
    taper = np.hanning(size + 1)[:-1].astype(np.float32)
    rows = []
    for batch in in_order([signal], preprocessing.window, windows, windows):
        frames = sliding_window_view(batch.windows, size, axis=1)[:, :: size - size // 2]
        spectra = rfft((frames - frames.mean(axis=2, keepdims=True)) * taper)
        power = np.square(np.abs(spectra), dtype=float).mean(axis=(0, 1)) + 1e-40
        power = power[1 : max(2, int(0.94 * preprocessing.band * size)) + 1]
        bands = np.array([band.mean() for band in np.array_split(power, min(BANDS, power.size))])
        shape = 10 * np.log10(bands / bands.mean() + 1e-3)  # the floor hides the recorder's noise
        level = 10 * np.log10(batch.windows.var(axis=1).mean(dtype=float) + 1e-40)
        rows.append([level, *(shape - shape.mean())])
    return np.array(rows, dtype=np.float32)


@dataclass(frozen=True)
class Familiarity:
    """Has the same methods as `Resemblance`. `compare` ignores the fault that it is given."""

    known: np.ndarray  # [stretches, 1 + bands]: one profile per 64 windows of training data
    tolerance_db: float  # the limit on the distance between spectral shapes

    def describe(self, signal: np.ndarray, preprocessing: Preprocessing) -> np.ndarray:
        """[windows, 1 + bands]: each window's own level, and the shape of the stretch it is in."""
        window = preprocessing.window
        count, together = signal.size // window, -(-STRETCH // window)
        rows = np.repeat(profiles(signal, preprocessing, together), together, axis=0)[:count]
        powers = signal[: count * window].reshape(count, window).var(axis=1, dtype=float)
        rows[:, 0] = 10 * np.log10(powers + 1e-40)
        return rows

    def compare(
        self, own: np.ndarray, fault: str, strict: bool, preprocessing: Preprocessing
    ) -> Comparison:
        distances = cdist(own[:, 1:], self.known[:, 1:]) / np.sqrt(own.shape[1] - 1)
        nearest, levels = distances.min(axis=1), self.known[:, 0]
        similar = np.where(distances <= nearest[:, None] + SIMILAR_DB, levels, -np.inf)
        checks = {
            "spectrum": (nearest, self.tolerance_db),
            "quieter": (levels.min() - own[:, 0], QUIETER_DB),
            "featureless": (
                nearest - WHITE_NOISE_BIAS * own[:, 1:].std(axis=1),
                CHECKS["featureless"][0],
            ),
        }
        if strict:
            checks["louder_than_similar"] = own[:, 0] - similar.max(axis=1), LOUDER_DB

        def changes(windows: np.ndarray) -> list[Change]:
            typical = {name: float(np.median(db[windows])) for name, (db, _) in checks.items()}
            worst = max(checks, key=lambda name: typical[name] / checks[name][1])
            return [
                describe_change(name, typical[name], limit)
                for name, (_, limit) in checks.items()
                if typical[name] > limit or name == worst
            ]

        deviation = np.max([db / limit for db, limit in checks.values()], axis=0)
        return Comparison(deviation.astype(float), nearest, changes)
