"""`train --start-from`."""

import json
from pathlib import Path

import pytest
import torch
from scipy.io import wavfile

from models.data.labels import Labels
from models.diagnosis import load_model
from models.networks import NETWORKS
from models.training.start import Start
from tests.models.samples import HEALTHY, RATE, command, inputs, vibration
from tests.models.test_networks import new_model
from tests.models.test_saved_runs import SAVED, write_run
from tests.models.test_train import files


@pytest.fixture
def data(tmp_path):
    """One class that the run knows, and one that it does not."""
    for label, fault in {HEALTHY: "healthy", "ball": "ball"}.items():
        (tmp_path / "data" / label).mkdir(parents=True)
        wavfile.write(tmp_path / "data" / label / "a.wav", RATE, vibration(fault, seed=5))
    return tmp_path / "data"


@pytest.mark.parametrize("name", NETWORKS)
def test_known_classes_keep_their_scores_wherever_they_now_stand(name):
    before = (("a", "1"), ("b", "1"), ("c", "2"))
    after = (("new", "3"), ("C", "2"), ("b", "1"), ("a", "1"))
    earlier, model = (
        new_model(name, 128, Labels(("fault", "severity"), c)) for c in (before, after)
    )
    for parameter in earlier.network.parameters():
        parameter.data += 0.01 * torch.randn_like(parameter)
    assert "knew 3 of these 4 classes" in Start(Path("run"), earlier).copy_weights(model)[0]
    batch = inputs(torch.randn(3, 128))
    theirs, own = (m.network.eval()(batch) for m in (earlier, model))
    torch.testing.assert_close(own.scores[:, [3, 2, 1]], theirs.scores)
    if own.opinion is not None:
        torch.testing.assert_close(own.opinion[:, [3, 2, 1]], theirs.opinion)


def test_a_new_run_has_new_classes_and_leaves_the_old_one_as_it_was(run, data, tmp_path):
    before, out = files(run), tmp_path / "new"
    flags = ["--data", data, "--start-from", run, "--epochs", 1, "--device", "cpu"]
    assert command("train", *flags, "--out", out) == 0
    model, record = load_model(out), json.loads((out / "metrics.json").read_text())
    assert model.labels.names["fault"] == ["ball", HEALTHY] and model.preprocessing.window == 256
    assert record["test"]["joint"]["accuracy"] == 1
    assert any(f"started from {run}" in note for note in record["data"]["notes"])
    assert command("train", *flags, "--out", out, "--resume") == 0
    assert command("train", *flags, "--out", run / "inside") == 2
    assert command("train", *flags, "--out", tmp_path / "other", "--model", "gcn") == 2
    assert command("train", *flags, "--out", tmp_path / "other", "--recipe", "paper") == 2
    assert files(run) == before


def test_a_run_of_format_1_brings_its_own_network(data, tmp_path):
    old = write_run(SAVED / "v1", "chebyat-added", tmp_path / "old.safetensors")
    flags = ["--data", data, "--start-from", old, "--epochs", 1, "--device", "cpu"]
    assert command("train", *flags, "--out", tmp_path / "other", "--model", "mtagcn") == 2
    assert command("train", *flags, "--out", tmp_path / "new") == 0
    model = load_model(tmp_path / "new")
    assert (model.name, model.settings["width"]) == ("chebyat", load_model(old).settings["width"])
    assert model.network.direct.experts.any()
