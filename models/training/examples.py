"""Compute the direct path's features for training and validation windows."""

from collections.abc import Iterable

import numpy as np
import torch

from models.data.augment import Augmentation
from models.data.labels import Labels
from models.data.segment import Segment, speeds
from models.data.windows import Batch, Sampler, in_order
from models.frontends.base import as_inputs
from models.networks.direct import DirectPath
from models.training.classifiers import Examples
from models.training.prepare import Prepared

# The base number of training windows is four times the number in the data, within these bounds.
FEWEST_PER_CLASS, MOST = 40, 2048
MAX_MULTIPLE = 8  # one draw has at most this many times the upper bound
BATCH_SAMPLES = 2**18


class ExampleSource:
    """Turns a split's windows into `Examples`. `count` is the base number of training windows."""

    def __init__(self, path: DirectPath, data: Prepared, seed: int) -> None:
        self.path, self.data, self.preprocessing = path, data, data.preprocessing
        self.rng = np.random.default_rng(seed)
        self.batch_size = max(
            1, BATCH_SAMPLES // (self.preprocessing.window * self.preprocessing.channels)
        )
        self.segments, self.classes = _fully_labelled(data.split.train, data.labels)
        signals = [segment.signal for segment in self.segments]
        self.sampler = Sampler(
            signals, self.classes[:, None], self.preprocessing.window, data.stride
        )
        fewest = FEWEST_PER_CLASS * len(data.labels.classes)
        # To bound time and memory, there are fewer windows if each has more than four channels.
        most = MOST * 4 // max(4, self.preprocessing.channels)
        self.count = max(fewest, min(4 * int(self.sampler.counts.sum()), most))
        self.limit = max(self.count, MAX_MULTIPLE * most)

    def training(self, augmentation: Augmentation | None, multiple: int) -> Examples:
        """Draw `multiple` times the base number of random windows, equally from each class.

        Half of them are given without their shaft speed, since later files may not state one.
        """

        def batches() -> Iterable[Batch]:
            for left in range(min(multiple * self.count, self.limit), 0, -self.batch_size):
                batch = self.sampler.draw(min(left, self.batch_size), 1, True, self.rng)
                if augmentation:
                    batch.windows = augmentation(batch, self.preprocessing.band, self.rng)
                yield batch

        return self._examples(batches(), self.segments, self.classes, share_with_speed=0.5)

    def validation(self) -> Examples:
        """Every window of the validation part, unchanged."""
        segments, classes = _fully_labelled(self.data.split.validation, self.data.labels)
        batches = in_order(
            [s.signal for s in segments], self.preprocessing.window, 1, self.batch_size
        )
        return self._examples(batches, segments, classes, share_with_speed=1.0)

    @torch.no_grad()
    def _examples(
        self,
        batches: Iterable[Batch],
        segments: list[Segment],
        classes: np.ndarray,
        share_with_speed: float,
    ) -> Examples:
        rpm, device = speeds(segments), self.path.gate.device
        features, owners = [np.zeros((0, self.path.gate.shape[1]), np.float32)], [classes[:0]]
        for batch in batches:
            inputs = as_inputs(batch, self.preprocessing.sample_rate, rpm, device)
            assert inputs.rpm is not None
            hide_speed = self.rng.random(len(batch.owners)) >= share_with_speed
            inputs.rpm[torch.from_numpy(hide_speed)] = 0
            features.append(self.path.features(inputs).cpu().numpy())
            owners.append(batch.owners)
        return Examples(np.concatenate(features), classes[np.concatenate(owners)])


def _fully_labelled(segments: list[Segment], labels: Labels) -> tuple[list[Segment], np.ndarray]:
    """The segments whose labels name exactly one class, and the number of each one's class."""
    allowed = labels.allowed(labels.targets(s.recording.source for s in segments))
    kept = np.flatnonzero(allowed.sum(axis=1) == 1)
    return [segments[i] for i in kept], allowed[kept].argmax(axis=1)
