"""`train --start-from`: what a new run takes over from an earlier one, and what it tests on."""

import json
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from scipy.io import wavfile

from models.data.labels import Labels
from models.data.splits import split_recordings
from models.diagnosis import load_model
from models.diagnosis.checkpoint import save_model
from models.errors import InputError
from models.networks import NETWORKS
from models.training.start import Start
from tests.models.samples import HEALTHY, RATE, command, inputs, recording, vibration
from tests.models.test_networks import new_model
from tests.models.test_saved_runs import SAVED, write_run
from tests.models.test_train import Killed, fail_on_write, files


@pytest.fixture
def data(tmp_path):
    """One class that the run knows, and one that it does not."""
    for label, fault in {HEALTHY: "healthy", "ball": "ball"}.items():
        (tmp_path / "data" / label).mkdir(parents=True)
        wavfile.write(tmp_path / "data" / label / "a.wav", RATE, vibration(fault, seed=5))
    return tmp_path / "data"


@pytest.mark.parametrize("name", NETWORKS)
def test_known_classes_keep_their_scores_when_their_order_changes(name):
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


def test_starting_from_a_run_of_format_1_keeps_its_network_and_adds_a_direct_path(data, tmp_path):
    old = write_run(SAVED / "v1", "chebyat-added", tmp_path / "old.safetensors")
    flags = ["--data", data, "--start-from", old, "--epochs", 1, "--device", "cpu"]
    assert command("train", *flags, "--out", tmp_path / "other", "--model", "mtagcn") == 2
    assert command("train", *flags, "--out", tmp_path / "new") == 0
    model = load_model(tmp_path / "new")
    assert (model.name, model.settings["width"]) == ("chebyat", load_model(old).settings["width"])
    assert model.network.direct.experts.any()


def options_after_parsing(monkeypatch, *arguments):
    """The options that `train` would start with."""
    parsed = []
    monkeypatch.setattr("models.training.run.train", parsed.append)
    assert command("train", *arguments) == 0
    return parsed[0]


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ("", ("bands", "se")),
        ("--nodes time", ("time", "se")),
        ("--attention eca", ("bands", "eca")),
    ],
)
def test_network_flags_default_to_the_earlier_runs(given, expected, tmp_path, monkeypatch):
    earlier = new_model("mtagcn", 128, nodes="bands", attention="se")
    save_model(earlier, tmp_path)
    options = options_after_parsing(monkeypatch, "--start-from", tmp_path, *given.split())
    settings = Start(tmp_path, earlier).settings({}, options)
    assert (options.nodes, options.attention) == expected
    assert (settings["nodes"], settings["attention"]) == expected


def test_band_graphs_are_refused_for_a_network_without_a_spectrogram(tmp_path, capsys):
    save_model(new_model("mtagcn", 128, frames=None), tmp_path)
    assert command("train", "--start-from", tmp_path, "--nodes", "bands") == 2
    assert "--nodes bands needs a spectrogram" in capsys.readouterr().err


def test_notes_say_how_the_classes_channels_and_rate_differ():
    earlier = new_model("mtagcn", 128, Labels(("fault",), (("a",), ("b",))))
    earlier = replace(earlier, preprocessing=replace(earlier.preprocessing, channels=2))
    earlier.channel = "x,y"
    model = new_model("mtagcn", 128)
    model.preprocessing = replace(model.preprocessing, sample_rate=200)
    classes, channels, rate, layers = Start(Path("old"), earlier).copy_weights(model)
    assert "knew 2 of these 4 faults" in classes
    assert channels == "old read x,y, and this run reads one channel"
    assert "12000 Hz, and this run at 200 Hz" in rate and "front.mix.conv" in layers


@pytest.mark.parametrize("kind", ["file", "condition", "part"])
@pytest.mark.parametrize("seed", range(3))
def test_what_the_earlier_run_was_trained_on_is_never_held_out(kind, seed):
    found = [recording(f, 1000, i, condition=str(i), part=str(i)) for f in "ab" for i in range(5)]
    new = [r for r in found if r.source.part == str(seed)]
    old = [r.digest for r in found if r.source.part != str(seed)]
    settings = {"window": 128, "seed": seed}
    split = split_recordings(found, kind, trained_before=old, **settings)
    assert [segment.recording.name for segment in split.test] == [r.name for r in new]
    with pytest.raises(InputError, match=f"the test needs another {kind}"):
        split_recordings(found, kind, trained_before=[r.digest for r in found], **settings)
    named = "a4" if kind == "file" else "4"
    with pytest.raises(InputError, match=f"the earlier run was trained on {named},"):
        split_recordings(found, kind, trained_before=old, test_on=[named], **settings)


def test_a_resumed_run_remembers_what_the_earlier_run_was_trained_on(
    run, rig, tmp_path, monkeypatch
):
    """The new data is the earlier run's without one condition, and is split by time again."""
    rows = rig.read_text("utf-8").splitlines()
    kept = [rows[0], *(f"{rig.parent}/{row}" for row in rows[1:] if "2.wav" not in row)]
    (manifest := tmp_path / "fewer.csv").write_text("\n".join(kept), "utf-8")
    out = tmp_path / "new"
    fail_on_write(monkeypatch, "resume.safetensors", 2, Killed())
    with pytest.raises(Killed):
        command("train", "--data", manifest, "--start-from", run, "--epochs", 2, "--out", out)
    assert command("train", "--out", out, "--resume") == 0
    notes = json.loads((out / "metrics.json").read_text())["data"]["notes"]
    assert any("the test score may be too high" in note for note in notes)
    assert load_model(out).trained_on == load_model(run).trained_on
