"""A new file format and a new network each take one file and one line."""

import json
import sys

import pytest

import models.data.formats
import models.networks
from models.data.catalog import find_sources
from models.errors import InputError
from tests.models.samples import QUICK, command, vibration

FORMAT = """
import numpy as np
from models.data.formats.contents import Contents, columns_of

def read(path):
    return Contents(columns_of(np.fromfile(path, "<f4")))
"""
NETWORK = """
import fastgraph as fg
from models.networks.base import Network, Output
from models.networks.blocks import spectrum
from models.networks.recipe import MTAGCN_RECIPES

class Logistic(Network):
    recipes = MTAGCN_RECIPES

    def __init__(self, labels, window, *, standardize=True):
        super().__init__(labels, standardize)
        self.head = fg.nn.Linear(window, len(labels.classes))

    def forward(self, windows, lengths, targets=None):
        features = spectrum(self.scaled(windows))
        scores = self.head(features)
        losses = {} if targets is None else {"classification": self.class_loss(scores, targets)}
        return Output(scores, features, losses)
"""


@pytest.fixture
def extended(tmp_path, monkeypatch):
    files = [(models.data.formats, "raw", FORMAT), (models.networks, "logistic", NETWORK)]
    for package, name, source in files:
        (tmp_path / f"{name}.py").write_text(source)
        monkeypatch.setattr(package, "__path__", [*package.__path__, str(tmp_path)])
    monkeypatch.setitem(models.data.formats.READERS, ".f32", "raw")
    entry = models.networks.Entry("logistic:Logistic")
    monkeypatch.setitem(models.networks.NETWORKS, "logistic", entry)
    yield
    for package, name, _ in files:
        sys.modules.pop(f"{package.__name__}.{name}", None)


def test_a_new_network_trains_and_predicts_on_a_new_format(extended, tmp_path, capsys):
    data, run, today = tmp_path / "data", tmp_path / "run", tmp_path / "today.F32"
    for fault in ("healthy", "outer"):
        (data / fault).mkdir(parents=True)
        vibration(fault).astype("<f4").tofile(data / fault / "a.f32")
    vibration("outer", seed=1).astype("<f4").tofile(today)
    flags = ["--data", data, "--model", "Logistic", "--epochs", 3, *QUICK]
    assert command("train", *flags, "--out", run) == 0
    capsys.readouterr()
    assert command("predict", run, today, "--json") == 0
    assert json.loads(capsys.readouterr().out)[0]["fault"] == "outer"
    with pytest.raises(InputError, match="is one recording"):
        find_sources(today)
