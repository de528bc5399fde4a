"""Cut signals into batches of windows. Only the current batch is copied; signals stay as they are.

A batch consists of paths. A path is a run of consecutive windows from one signal, which a graph
network joins into a path graph. `context` is the most windows in a path. It is 1 for a network that
looks at one window at a time.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np


@dataclass
class Batch:
    windows: np.ndarray  # [windows, samples], or [windows, channels, samples] with several channels
    lengths: np.ndarray  # [paths]: the number of windows in each path
    owners: np.ndarray  # [windows]: the index of each window's signal


def count_windows(samples: int, window: int, stride: int | None = None) -> int:
    return max(0, (samples - window) // (stride or window) + 1)


def _gather(signals: Sequence[np.ndarray], paths: list[tuple[int, int, int]], window: int) -> Batch:
    """Copy paths into a batch. Each is (index of its signal, first sample, number of windows)."""
    windows = [
        signals[owner][..., first : first + window]
        for owner, start, length in paths
        for first in range(start, start + length * window, window)
    ]
    owners, _, lengths = np.array(paths, dtype=np.int64).T.copy()
    return Batch(np.stack(windows), lengths, np.repeat(owners, lengths))


def in_order(
    signals: Sequence[np.ndarray], window: int, context: int, size: int
) -> Iterator[Batch]:
    """Every whole window once, without overlap, in batches of about `size` windows."""
    paths, filled = [], 0
    for owner, signal in enumerate(signals):
        count = count_windows(signal.shape[-1], window)
        for first in range(0, count, context):
            paths.append((owner, first * window, min(context, count - first)))
            filled += paths[-1][2]
            if filled >= size:
                yield _gather(signals, paths, window)
                paths, filled = [], 0
    if paths:
        yield _gather(signals, paths, window)


def shuffled(
    signals: Sequence[np.ndarray], window: int, size: int
) -> tuple[Iterator[Batch], np.ndarray]:
    """Every whole window once, shuffled into nearly equal batches of at most `size`.

    The shuffle has a fixed seed. Also returns the indices that put the results back in order.
    """
    counts = np.array([count_windows(signal.shape[-1], window) for signal in signals])
    order = np.random.default_rng(0).permutation(counts.sum())
    owners, places = _locate(counts, order)
    paths = np.stack([owners, places * window, np.ones_like(owners)], 1)
    groups = np.array_split(paths, math.ceil(len(paths) / size))
    return (_gather(signals, group.tolist(), window) for group in groups), order.argsort()


def _locate(counts: np.ndarray, numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Turn running numbers over all signals into (index of the signal, number within it).

    `counts` says how many items each signal has.
    """
    ends = np.cumsum(counts)
    owners = np.searchsorted(ends, numbers, side="right")
    return owners, numbers - (ends - counts)[owners]


class Sampler:
    """Draws training batches in which every class is equally likely."""

    def __init__(
        self, signals: Sequence[np.ndarray], targets: np.ndarray, window: int, stride: int
    ) -> None:
        """`targets` is [signals, tasks]. Signals with equal rows belong to the same class."""
        self.signals, self.window, self.stride = signals, window, stride
        self.counts = np.array([count_windows(s.shape[-1], window, stride) for s in signals])
        self.classes = classes = np.unique(targets, axis=0, return_inverse=True)[1].ravel()
        self.class_count = int(classes.max()) + 1
        chances = np.cumsum(self.counts / np.bincount(classes, self.counts)[classes])
        self._thresholds = chances[:-1] / chances[-1]
        # The fixed set that `keep` chooses, as (index of the signal, first sample).
        self._kept: list[tuple[int, int]] = []

    def keep(self, per_class: int, context: int) -> None:
        """Choose a fixed set of paths, with about `per_class` windows per class, for `draw` to use.

        The paths are spread evenly over each class's signals. They start at multiples of `stride *
        context` if there are enough such positions, and any others start in between.
        """
        sizes = np.array([signal.shape[-1] for signal in self.signals])
        step = self.stride * context
        apart = np.array([count_windows(size, self.window, step) for size in sizes])
        anywhere = np.maximum(sizes - context * self.window, 0) + 1
        self._kept = []
        for label in range(self.class_count):
            members, wanted = self.classes == label, math.ceil(per_class / context)
            found = min(wanted, apart[members].sum())
            for counts, count, unit in ((apart, found, step), (anywhere, wanted - found, 1)):
                numbers = (2 * np.arange(count) + 1) * counts[members].sum() // max(2 * count, 1)
                owners, places = _locate(counts * members, numbers)
                self._kept += zip(owners.tolist(), (places * unit).tolist(), strict=True)

    def draw(self, size: int, context: int, vary: bool, rng: np.random.Generator) -> Batch:
        """Draw a random batch of exactly `size` windows.

        With `vary`, a path starts at any sample and has 1 to `context` windows. Without it, a path
        starts at a multiple of the stride and is as long as possible.
        """
        paths = []
        step = 1 if vary else self.stride
        while size:
            if self._kept:
                owner, start = self._kept[rng.integers(len(self._kept))]
                length = min(context, size, (self.signals[owner].shape[-1] - start) // self.window)
            else:
                owner = int(np.searchsorted(self._thresholds, rng.random()))
                samples = self.signals[owner].shape[-1]
                length = int(rng.integers(1, context + 1)) if vary else context
                length = min(length, size, samples // self.window)
                start = step * int(rng.integers(count_windows(samples, length * self.window, step)))
            paths.append((owner, start, length))
            size -= length
        return _gather(self.signals, paths, self.window)
