"""Runs written by each format version must give the same answers for ever.

`saved_runs/` has the header and tensor shapes of runs that each version wrote; those named `-added`
have the default recipe's additions. The weights are drawn here, and the answers are those that the
version gave with them. Add a folder for a new version; never change an old one.
"""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from models.diagnosis import diagnose, load_model
from models.diagnosis.familiarity import profiles
from models.errors import InputError
from models.storage import FORMAT_VERSION
from models.tensor_file import read_tensors

SAVED = Path(__file__).parent / "saved_runs"


def write_run(folder, network, path):
    """Without the project's own writer, and from a generator whose stream numpy never changes."""
    saved = json.loads((folder / f"{network}.json").read_text())
    expected = json.loads((folder / "expected.json").read_text())
    known = expected[network].get("profile", expected["profile"])
    tensors, rng = {"familiarity.known": torch.tensor([known])}, np.random.RandomState(0)
    for name, shape in saved["shapes"].items():
        values = rng.standard_normal(shape) / np.sqrt(np.prod(shape[1:]) if shape[1:] else 100)
        is_scale = len(shape) == 1 and name.endswith(("weight", "running_var"))
        tensors[name] = torch.tensor(values + is_scale).float() if shape else torch.tensor(1)
    save_file(tensors, path, {"fastgraph": json.dumps(saved["header"])})
    return path


@pytest.fixture
def saved_model(tmp_path_factory):
    return write_run(SAVED / "v1", "chebyat", tmp_path_factory.mktemp("run") / "model.safetensors")


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
@pytest.mark.parametrize("network", ["mtagcn", "chebyat", "mtagcn-added", "chebyat-added"])
def test_a_saved_run_answers_as_it_did(version, network, tmp_path):
    folder = SAVED / f"v{version}"
    expected = json.loads((folder / "expected.json").read_text())
    model = load_model(write_run(folder, network, tmp_path / "model.safetensors").parent, "cpu")
    verdict = diagnose(model, folder / "inner.wav")
    assert (verdict.labels, verdict.warnings) == (expected[network]["labels"], [])
    # Rounding may swap two nearly equal neighbours in a top-k graph.
    mean = verdict.probabilities.mean(axis=0)
    np.testing.assert_allclose(mean, expected[network]["probabilities"], atol=1e-3)
    (profile,) = profiles([model.preprocessing.apply(verdict.recording)], model.preprocessing)
    np.testing.assert_allclose(
        profile, expected[network].get("profile", expected["profile"]), atol=1e-2
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format_version": FORMAT_VERSION + 1}, "upgrade fastgraph"),
        ({"network": {"name": "later", "settings": {}}}, "no network 'later'"),
        ({"network": {"name": "chebyat", "settings": {"later": 1}}}, "newer release"),
    ],
)
def test_a_newer_run_is_refused_by_name(saved_model, tmp_path, change, message):
    header, tensors = read_tensors(saved_model)
    metadata = {"fastgraph": json.dumps(header | {"format_version": 1} | change)}
    save_file(tensors, tmp_path / saved_model.name, metadata)
    with pytest.raises(InputError, match=message):
        load_model(tmp_path)


def test_what_is_not_a_run(saved_model, tmp_path):
    with pytest.raises(InputError, match="not a trained run"):
        load_model(tmp_path)
    torch.save({"weight": torch.ones(3)}, tmp_path / "pickled.pt")
    (tmp_path / "truncated").write_bytes(saved_model.read_bytes()[:-10])
    save_file({"weight": torch.ones(3)}, tmp_path / "foreign")
    for path in tmp_path.iterdir():
        with pytest.raises(InputError, match="damaged, or not written by fastgraph"):
            load_model(path)
