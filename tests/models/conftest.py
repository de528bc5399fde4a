import pytest

from tests.models.samples import QUICK, command, write_rig


@pytest.fixture(scope="session")
def rig(tmp_path_factory):
    return write_rig(tmp_path_factory.mktemp("rig"))


@pytest.fixture(scope="session")
def flags(rig):
    return ["--data", rig, "--epochs", 3, *QUICK]


@pytest.fixture(scope="session")
def run(flags, tmp_path_factory):
    """A finished run on `rig`. Tests leave it as it is."""
    folder = tmp_path_factory.mktemp("runs") / "run"
    assert command("train", *flags, "--out", folder) == 0
    return folder
