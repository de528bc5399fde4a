"""Signals and helpers for the tests of binary file formats."""

import numpy as np
from scipy.io import savemat

from tests.models.samples import load, noise

X, Y = noise(1000, 1), noise(1000, 2)
TIME = np.arange(X.size) / 8000
GAP = TIME + (TIME > 0.1)


def assert_reads(path, rate, expected=X, **flags):
    loaded = load(path, **flags)
    np.testing.assert_allclose(loaded.signal, expected, atol=1e-4)
    assert loaded.sample_rate == rate
    return loaded


def mat(folder, compress=False, **variables):
    savemat(folder / "a.mat", variables, do_compression=compress)
    return folder / "a.mat"


def cell(*items):
    array = np.empty(len(items), object)
    for index, item in enumerate(items):
        array[index] = item
    return array
