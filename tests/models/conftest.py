"""Fixtures that the tests of `models` share: a small data set, and a run trained on it."""

import pytest

from tests.models.samples import QUICK, command, write_rig


@pytest.fixture(scope="session")
def rig(tmp_path_factory):
    """The manifest of a small simulated data set."""
    return write_rig(tmp_path_factory.mktemp("rig"))


@pytest.fixture(scope="session")
def flags(rig):
    """The flags that `run` was trained with."""
    return ["--data", rig, "--epochs", 3, *QUICK]


@pytest.fixture(scope="session")
def run(flags, tmp_path_factory):
    """A finished run on `rig`. It is shared, so tests must not change it."""
    folder = tmp_path_factory.mktemp("runs") / "run"
    assert command("train", *flags, "--out", folder) == 0
    return folder
