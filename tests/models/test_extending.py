"""Adding a file format, a network or a front end takes one new file and one registry line."""

import json
import sys

import pytest

import models.data.formats
import models.frontends
import models.networks
from models.data.catalog import find_sources
from models.errors import InputError
from models.networks.recipe import MTAGCN_RECIPES
from models.training.finish import score_test
from models.training.linear import fit_linear
from models.training.options import Options
from models.training.prepare import prepare
from tests.models.samples import QUICK, command, vibration

FORMAT = """
import numpy as np
from models.data.formats.contents import Contents, columns_of

def read(path):
    return Contents(columns_of(np.fromfile(path, "<f4")))
"""
NETWORK = """
import fastgraph as fg
from models.frontends.magnitudes import Magnitudes
from models.networks.base import Network, Output
from models.networks.recipe import MTAGCN_RECIPES

class Logistic(Network):
    recipes = MTAGCN_RECIPES

    def __init__(self, labels, form, *, standardize=True):
        super().__init__(labels, standardize)
        self.front = Magnitudes(form)
        self.head = fg.nn.Linear(self.front.width, len(labels.classes))

    def classify(self, batch, targets):
        features = self.front(batch)
        scores = self.head(features)
        losses = {} if targets is None else {"classification": self.class_loss(scores, targets)}
        return Output(scores, features, losses)
"""
FRONT_END = """
from models.frontends.base import FrontEnd

class Crest(FrontEnd):
    def forward(self, batch):
        return batch.standardized().windows.abs().amax(2)
"""


@pytest.fixture
def extended(tmp_path, monkeypatch):
    """Register the three modules above for the duration of a test."""
    files = [(models.data.formats, "raw", FORMAT), (models.networks, "logistic", NETWORK)]
    files.append((models.frontends, "crest", FRONT_END))
    monkeypatch.setitem(models.frontends.FRONT_ENDS, "crest", "crest:Crest")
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


def test_a_new_front_end_feeds_the_direct_path(extended, rig, monkeypatch):
    monkeypatch.setattr("models.networks.linear.FRONT_ENDS", ["crest"])
    data = prepare(Options(str(rig), window=512), MTAGCN_RECIPES["default"])
    model = fit_linear(Options(), data)
    assert model.network.direct.experts.shape == (3, 3, 2)
    assert score_test(model, data.split)["test"]["fault"]["false_alarms"]["rate"] < 0.5
