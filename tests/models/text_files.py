"""Signals and helpers for the tests of text files from instruments."""

import numpy as np

from tests.models.samples import load, noise

X, Y = noise(1200, 1), noise(1200, 2)
COUNT = np.arange(X.size)
TIME = COUNT / 10_000


def save(folder, top, row, *columns, name="a.csv", end="", encoding="utf-8"):
    """Write `top`, then one line per sample with the format string `row`, then `end`."""
    rows = "".join(row.format(*cells) + "\n" for cells in zip(*columns, strict=True))
    (folder / name).write_bytes((top + "\n" * bool(top) + rows + end).encode(encoding))
    return folder / name


def assert_reads(path, rate, expected=X, **flags):
    loaded = load(path, **flags)
    np.testing.assert_array_equal(loaded.signal, np.float32(expected))
    assert loaded.sample_rate == rate
    return loaded
