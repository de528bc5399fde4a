"""Windows over segments. Only a batch is ever copied out of the signals.

A batch is made of paths: runs of consecutive windows of one segment. A network that looks at
one window at a time has a context of 1, so each of its paths is one window.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np


@dataclass
class Batch:
    windows: np.ndarray  # [windows, samples]
    lengths: np.ndarray  # [paths]: windows in each
    owners: np.ndarray  # [windows]: the index of each window's signal


def count_windows(samples: int, window: int, stride: int | None = None) -> int:
    return max(0, (samples - window) // (stride or window) + 1)


def _gather(signals: Sequence[np.ndarray], paths: list[tuple[int, int, int]], window: int) -> Batch:
    """Copy out paths given as (signal, first sample, windows)."""
    pieces = [signals[owner][start : start + length * window] for owner, start, length in paths]
    owners, _, lengths = np.array(paths, dtype=np.int64).T.copy()
    return Batch(np.concatenate(pieces).reshape(-1, window), lengths, np.repeat(owners, lengths))


def in_order(
    signals: Sequence[np.ndarray], window: int, context: int, size: int
) -> Iterator[Batch]:
    """Every whole window once, without overlap, in batches of about `size` windows."""
    paths, filled = [], 0
    for owner, signal in enumerate(signals):
        count = count_windows(signal.size, window)
        for first in range(0, count, context):
            paths.append((owner, first * window, min(context, count - first)))
            filled += paths[-1][2]
            if filled >= size:
                yield _gather(signals, paths, window)
                paths, filled = [], 0
    if paths:
        yield _gather(signals, paths, window)


class Sampler:
    """Draws training batches in which every class is equally likely."""

    def __init__(
        self, signals: Sequence[np.ndarray], targets: np.ndarray, window: int, stride: int
    ) -> None:
        """`targets` is [signals, tasks]; each distinct row is a class."""
        self.signals, self.window, self.stride = signals, window, stride
        self.counts = np.array([count_windows(s.size, window, stride) for s in signals])
        classes = np.unique(targets, axis=0, return_inverse=True)[1].ravel()
        self.class_count = int(classes.max()) + 1
        chances = np.cumsum(self.counts / np.bincount(classes, self.counts)[classes])
        self._thresholds = chances[:-1] / chances[-1]

    def draw(self, size: int, context: int, vary: bool, rng: np.random.Generator) -> Batch:
        """Exactly `size` windows. With `vary`, paths start at any sample and have any length."""
        paths = []
        step = 1 if vary else self.stride
        while size:
            owner = int(np.searchsorted(self._thresholds, rng.random()))
            samples = self.signals[owner].size
            length = int(rng.integers(1, context + 1)) if vary else context
            length = min(length, size, samples // self.window)
            start = step * int(rng.integers(count_windows(samples, length * self.window, step)))
            paths.append((owner, start, length))
            size -= length
        return _gather(self.signals, paths, self.window)
