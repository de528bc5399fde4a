"""Runs written by each format version must give the same answers for ever.

The runs in `saved_runs/` were trained on the simulator; those named `-added` have the default
recipe's additions. Add a folder for a new version; never
write an old one again.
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
MODEL = SAVED / "v1/chebyat/model.safetensors"


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
@pytest.mark.parametrize("network", ["mtagcn", "chebyat", "mtagcn-added", "chebyat-added"])
def test_a_saved_run_answers_as_it_did(version, network):
    folder = SAVED / f"v{version}"
    expected = json.loads((folder / "expected.json").read_text())
    model = load_model(folder / network, "cpu")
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
def test_a_newer_run_is_refused_by_name(tmp_path, change, message):
    header, tensors = read_tensors(MODEL)
    metadata = {"fastgraph": json.dumps(header | {"format_version": 1} | change)}
    save_file(tensors, tmp_path / MODEL.name, metadata)
    with pytest.raises(InputError, match=message):
        load_model(tmp_path)


def test_what_is_not_a_run(tmp_path):
    with pytest.raises(InputError, match="not a trained run"):
        load_model(tmp_path)
    torch.save({"weight": torch.ones(3)}, tmp_path / "pickled.pt")
    (tmp_path / "truncated").write_bytes(MODEL.read_bytes()[:-10])
    save_file({"weight": torch.ones(3)}, tmp_path / "foreign")
    for path in tmp_path.iterdir():
        with pytest.raises(InputError, match="damaged, or not written by fastgraph"):
            load_model(path)
