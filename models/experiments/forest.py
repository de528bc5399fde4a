"""The yardstick: a random forest on each window's spectrum. Only its scores are kept."""

import time
from collections.abc import Iterable, Sequence

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from scipy.fft import rfft
from sklearn.ensemble import RandomForestClassifier

from models.data.augment import add_noise
from models.data.windows import in_order
from models.diagnosis.model import Scored
from models.training.prepare import Prepared

TREES, BANDS = 200, 512
_BATCH = 4096  # windows


def _spectra(windows: np.ndarray) -> np.ndarray:
    """Magnitudes that keep the vibration's level, and drop the sensor's offset.

    A long window's are averaged into bands, since trees make little of thousands of noisy bins.
    """
    bins = np.abs(rfft(windows))[:, 1:]
    return np.add.reduceat(bins, np.arange(0, bins.shape[1], -(-bins.shape[1] // BANDS)), axis=1)


class Forest:
    """Learns the networks' classes from every training window, with the classes balanced."""

    def __init__(self, data: Prepared, seed: int) -> None:
        started = time.perf_counter()
        self.labels, self.preprocessing = data.labels, data.preprocessing
        numbers = {labels: number for number, labels in enumerate(self.labels.classes)}
        spectra, classes = [], []
        for segment in data.split.train:
            if (number := numbers.get(self.labels.of(segment.recording.source))) is not None:
                windows = sliding_window_view(segment.signal, self.preprocessing.window)
                spectra.append(_spectra(windows[:: data.stride]))
                classes += [number] * len(spectra[-1])
        inputs = np.concatenate(spectra)
        # To scikit-learn, values within 1e-7 are equal: all of them, for displacement in metres.
        self.gain = max(1.0, 1 / float(inputs.max()))
        inputs *= self.gain
        self.trees = RandomForestClassifier(
            TREES, class_weight="balanced", random_state=seed, n_jobs=torch.get_num_threads()
        ).fit(inputs, classes)
        self.trees.n_jobs = 1  # threads would add up the votes in any order
        self.seconds = time.perf_counter() - started

    def score(
        self, signals: Sequence[np.ndarray], snr_db: float | None = None, features: bool = False
    ) -> Scored:
        """As `Model.score`. The scores are shares of the votes, and the features the spectra."""
        rng = np.random.default_rng(0)

        def pieces() -> Iterable[Scored]:
            for batch in in_order(signals, self.preprocessing.window, 1, _BATCH):
                if snr_db is not None:
                    batch.windows = add_noise(batch.windows, snr_db, self.preprocessing.band, rng)
                spectra = _spectra(batch.windows) * self.gain
                votes = self.trees.predict_proba(spectra)
                nothing = votes[:, :0]
                yield Scored(votes, batch.owners, spectra if features else nothing, nothing)

        return Scored(*map(np.concatenate, zip(*pieces(), strict=True)))

    def probabilities(self, scores: np.ndarray) -> np.ndarray:
        return scores
