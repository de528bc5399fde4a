"""Runs saved in every format version must keep giving the same answers.

`saved_runs/v1` holds the headers and tensor shapes of format 1 runs, and `write_run` fills them
with seeded random weights. Those named `-added` include the default recipe's additions.
`saved_runs/v2` holds complete files, trained on simulated data. `chebyat-direct` reads two
channels, and has a rhythm head and a direct path with weights on every front end. The expected
answers were computed by the code of each version. For a new version add a folder; never change a
saved run or its answers.
"""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from scipy.io import wavfile

from models.diagnosis import diagnose, familiarity, load_model
from models.diagnosis.checkpoint import save_model
from models.diagnosis.profiles import profiles
from models.errors import InputError
from models.storage import FORMAT_VERSION
from models.tensor_file import read_tensors
from tests.models.samples import inputs

SAVED = Path(__file__).parent / "saved_runs"
RECORDING = SAVED / "v1/inner.wav"


def write_run(folder, network, path):
    """Write a format 1 run without the project's own writer.

    The weights come from `RandomState`, whose output NumPy guarantees never to change.
    """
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


def test_every_format_has_saved_runs():
    assert {path.name for path in SAVED.iterdir()} == {f"v{n + 1}" for n in range(FORMAT_VERSION)}


@pytest.mark.parametrize("network", ["mtagcn", "chebyat", "mtagcn-added", "chebyat-added"])
def test_a_run_of_format_1_answers_as_it_did(network, tmp_path):
    folder = SAVED / "v1"
    expected = json.loads((folder / "expected.json").read_text())
    outputs = json.loads((folder / "outputs.json").read_text())[network]
    model = load_model(write_run(folder, network, tmp_path / "model.safetensors").parent, "cpu")
    verdict = diagnose(model, RECORDING)
    assert (verdict.labels, verdict.warnings) == (expected[network]["labels"], [])
    # Rounding may swap two nearly equal neighbours in a top-k graph.
    mean = verdict.probabilities.mean(axis=0)
    np.testing.assert_allclose(mean, expected[network]["probabilities"], atol=1e-3)
    logs = np.log(verdict.probabilities[:4])
    np.testing.assert_allclose(logs, outputs["log_probabilities"], atol=0.01)
    signal = model.preprocessing.apply(verdict.recording)
    features = model.score([signal], features=True).features
    sample = features[:4, :: -(-features.shape[1] // 24)]
    np.testing.assert_allclose(sample, outputs["features"], atol=5e-3)
    (profile,) = familiarity.profiles(signal, model.preprocessing, windows=64)
    np.testing.assert_allclose(
        profile, expected[network].get("profile", expected["profile"]), atol=1e-2
    )
    # Saving converts it to the current format, which must not change its answers.
    save_model(model, tmp_path)
    assert diagnose(load_model(tmp_path, "cpu"), RECORDING).to_json() == verdict.to_json()


def two_channels(signal):
    """[samples, 2]: the signal, and what a second sensor might record: later, weaker and duller."""
    return np.stack([signal, 0.4 * np.roll(signal, 3) + 0.2 * np.roll(signal, 4)], axis=1)


def recording_for(model, folder, snr_db=None):
    """The path of a copy of RECORDING with as many channels as the model reads, and added noise."""
    rate, signal = wavfile.read(RECORDING)
    if model.preprocessing.channels == 2:
        signal = two_channels(signal)
    if snr_db is not None:
        noise = np.random.RandomState(0).standard_normal(signal.shape)
        signal = signal + noise * signal.std(axis=0) * 10 ** (-snr_db / 20)
    wavfile.write(folder / "recording.wav", rate, np.float32(signal))
    return folder / "recording.wav"


@pytest.mark.parametrize("name", ["mtagcn", "chebyat-direct", "baseline"])
def test_a_run_of_format_2_answers_as_it_did(name, tmp_path):
    expected = json.loads((SAVED / "v2/expected.json").read_text())[name]
    model = load_model(SAVED / f"v2/{name}.safetensors", "cpu")
    verdict = diagnose(model, recording_for(model, tmp_path))
    assert verdict.fault == expected["fault"]
    logs = np.log(verdict.probabilities[:4])
    np.testing.assert_allclose(logs, expected["log_probabilities"], atol=0.01)
    np.testing.assert_allclose(verdict.deviations[:4], expected["deviations"], atol=1e-3)
    profile = profiles(verdict.recording.signal, model.preprocessing)[0, 0]
    np.testing.assert_allclose(profile, expected["profile"], atol=1e-2)


def first_window_outputs(model, path):
    """The network's three outputs, and the log-probabilities that they are combined into."""
    verdict = diagnose(model, path)
    form = model.preprocessing
    window = torch.from_numpy(form.apply(verdict.recording)[None, :, : form.window])
    with torch.no_grad():
        output = model.network.eval()(inputs(window, rate=form.sample_rate))
    found = {name: getattr(output, name)[0].tolist() for name in ("scores", "opinion", "direct")}
    return found | {"combined": np.log(verdict.probabilities[0]).tolist()}


@pytest.mark.parametrize("snr_db", [60, 5, -12])
def test_each_output_of_a_format_2_run_with_a_direct_path_is_as_it_was(snr_db, tmp_path):
    """The direct path has a classifier for each noise level, so it is tried at several."""
    expected = json.loads((SAVED / "v2/expected.json").read_text())["chebyat-direct"]["by_snr"]
    model = load_model(SAVED / "v2/chebyat-direct.safetensors", "cpu")
    assert (model.network_weight, model.opinion_weight, model.guess_rate) == (0.2, 0.5, 0.1)
    for name, values in first_window_outputs(model, recording_for(model, tmp_path, snr_db)).items():
        np.testing.assert_allclose(values, expected[str(snr_db)][name], atol=0.01, err_msg=name)


def test_format_1_finds_a_louder_recording_and_a_late_change(saved_model, tmp_path):
    """This network calls the recording healthy, and its run stored that recording's profile."""
    model, (rate, signal) = load_model(saved_model, "cpu"), wavfile.read(RECORDING)
    late = np.concatenate([signal] * 7 + [10 * np.float32(signal)] * 3)
    for name, changed in {"loud": 10.0 * signal, "late": late}.items():
        wavfile.write(tmp_path / f"{name}.wav", rate, np.float32(changed))
    gain = diagnose(model, RECORDING).recording.signal.std() / signal.std()
    loud, late = (diagnose(model, tmp_path / f"{n}.wav", scale=gain) for n in ("loud", "late"))
    assert (loud.fault, loud.guess, loud.onset) == ("unknown", "healthy", 0)
    assert "louder" in loud.warnings[0]
    assert late.fault != "healthy"
    assert late.onset == pytest.approx(7 * signal.size / rate, abs=5 * 128 / rate)  # five windows


@pytest.mark.parametrize(
    ("version", "filling"), [(2, "zeros"), (2, "random"), (1, "ones"), (1, "random")]
)
def test_overwritten_weights_are_refused(saved_model, tmp_path, version, filling):
    """Zeros are not tried on format 1: it has no checksum, and zeros are valid weights."""
    content = bytearray(
        (saved_model if version == 1 else SAVED / "v2/mtagcn.safetensors").read_bytes()
    )
    fillings = {"zeros": bytes(4096), "ones": b"\xff" * 4096}
    middle = len(content) // 2
    content[middle : middle + 4096] = fillings.get(filling, np.random.default_rng(0).bytes(4096))
    (tmp_path / "model.safetensors").write_bytes(content)
    with pytest.raises(InputError, match="damaged"):
        load_model(tmp_path)


def test_a_changed_header_is_refused(tmp_path):
    content = (SAVED / "v2/mtagcn.safetensors").read_bytes()
    (tmp_path / "model.safetensors").write_bytes(content.replace(b"inner", b"outer"))
    with pytest.raises(InputError, match="changed since it was written"):
        load_model(tmp_path)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format_version": FORMAT_VERSION + 1}, "upgrade fastgraph"),
        ({"network": {"name": "later", "settings": {}}}, "no network 'later'"),
        ({"network": {"name": "chebyat", "settings": {"later": 1}}}, "newer release"),
    ],
)
def test_a_run_from_a_newer_release_is_refused_with_the_reason(
    saved_model, tmp_path, change, message
):
    header, tensors = read_tensors(saved_model)
    metadata = {"fastgraph": json.dumps(header | {"format_version": 1} | change)}
    save_file(tensors, tmp_path / saved_model.name, metadata)
    with pytest.raises(InputError, match=message):
        load_model(tmp_path)


def test_files_that_are_not_runs_are_refused(saved_model, tmp_path):
    with pytest.raises(InputError, match="not a trained run"):
        load_model(tmp_path)
    torch.save({"weight": torch.ones(3)}, tmp_path / "pickled.pt")
    (tmp_path / "truncated").write_bytes(saved_model.read_bytes()[:-10])
    save_file({"weight": torch.ones(3)}, tmp_path / "foreign")
    for path in tmp_path.iterdir():
        with pytest.raises(InputError, match="damaged, or not written by fastgraph"):
            load_model(path)
