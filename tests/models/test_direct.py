"""The direct path and the linear baseline: several sensors, short files, and other speeds."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch

from models.data import simulator
from models.data.catalog import Catalog
from models.data.recording import Recording
from models.data.simulator import simulate
from models.data.source import Source
from models.diagnosis import load_model
from models.diagnosis.checkpoint import MAX_WEIGHT, save_model
from models.networks.mtagcn import MTAGCN
from models.reports.wording import comparison
from models.training.direct import DISCRIMINANT, NEAREST, ROBUST, WITH_LEVEL, _choose_method
from models.training.finish import score_test
from models.training.linear import fit_linear
from models.training.options import Options
from models.training.prepare import prepare
from models.training.reading import Data
from models.training.run import _first_model
from models.training.team import Team
from tests.models.samples import RATE, command

RECIPE = MTAGCN.recipes["default"]
CPU = torch.device("cpu")


def prepared(recordings, **flags):
    read = Data(Catalog("folders", [r.source for r in recordings], []), recordings)
    return prepare(Options(**flags), RECIPE, read)


def fitted(recordings, monkeypatch, **flags):
    """The linear baseline, which is a direct path with no network, and its split."""
    monkeypatch.setattr("models.training.examples.MOST", 256)
    data = prepared(recordings, **flags)
    return fit_linear(Options(), data), data.split


def accuracy(model, split, snr_db=None):
    return score_test(model, split, snr_db)["test"]["joint"]["accuracy"]


def rotor(rng, amplitude=1.0, lag=0.0, noise=0.05):
    """One second of three axes at 200 Hz. The second axis lags the first by `lag` radians."""
    angle = 2 * np.pi * (23 * np.arange(200) / 200 + rng.random())
    axes = amplitude * np.stack([np.sin(angle), np.sin(angle - lag), 0.3 * np.cos(2 * angle)])
    return (axes + noise * rng.standard_normal(axes.shape)).astype(np.float32)


@pytest.mark.parametrize("with_rpm", [False, True])
def test_rotor_faults_are_named_at_a_speed_never_seen(monkeypatch, with_rpm):
    rng = np.random.default_rng(0)
    recordings = [
        Recording(
            Source(Path(f"{fault}{rpm}"), fault, condition=str(rpm)),
            simulate(fault, "severe", rpm, 3, rng),
            RATE,
            rpm if with_rpm else None,
        )
        for fault in ("healthy", "unbalance", "misalignment")
        for rpm in (1700, 2300)
    ]
    model, split = fitted(recordings, monkeypatch, split="condition", test_on=("2300",))
    assert accuracy(model, split) > 0.95 and accuracy(model, split, snr_db=-4) > 0.8


@pytest.mark.parametrize(("louder_noise", "needs_level"), [(0.05, False), (0.15, True)])
def test_the_level_is_used_only_if_nothing_else_separates_the_classes(
    monkeypatch, louder_noise, needs_level
):
    rng, classes = np.random.default_rng(0), {"a": (1, 0.05), "b": (3, louder_noise)}
    recordings = [
        Recording(Source(Path(f"{name}{i}"), name), rotor(rng, size, noise=noise), 200)
        for name, (size, noise) in classes.items()
        for i in range(40)
    ]
    model, split = fitted(recordings, monkeypatch)
    assert accuracy(model, split) == 1
    plain, amplified = (model.score([gain * split.test[0].signal]).scores for gain in (1, 5))
    assert np.allclose(plain, amplified, atol=0.01) != needs_level


def test_a_run_with_very_large_direct_weights_is_not_taken_for_damaged(tmp_path):
    """Steady signals in raw converter counts, differing only in level, give weights in millions."""
    rng = np.random.default_rng(0)
    recordings = [
        Recording(Source(Path(f"{size}-{i}"), f"u{size}"), size * rotor(rng, noise=0.002), 200)
        for size in (3000, 9000, 30_000, 90_000)
        for i in range(10)
    ]
    model = _first_model(Options(), prepared(recordings), RECIPE, None, Team(CPU))[0]
    assert model.network.direct.experts.abs().max() > MAX_WEIGHT
    save_model(model, tmp_path)
    loaded = load_model(tmp_path, "cpu")
    assert torch.equal(loaded.network.direct.experts, model.network.direct.experts)


def test_sizes_of_unbalance_are_told_apart_at_any_gain(monkeypatch):
    rng = np.random.default_rng(0)
    recordings = [
        Recording(Source(Path(f"{size}-{i}"), f"u{size}"), rotor(rng, size, noise=0.5), 200)
        for size in (0.5, 0.8, 1.2, 1.8, 2.7)
        for i in range(60)
    ]
    for recording in recordings:
        recording.signal *= np.float32(10 ** rng.uniform(-1, 1))
    assert accuracy(*fitted(recordings, monkeypatch)) >= 0.98


@pytest.mark.parametrize(
    ("errors", "expected"),
    [
        ((1, 0, 0, 0), ROBUST),
        ((3, 1, 1, 1), NEAREST),
        ((3, 5, 1, 0), DISCRIMINANT),
        ((20, 21, 30, 15), NEAREST),
        ((20, 22, 30, 15), ROBUST),
        ((20, 12, 8, 4), WITH_LEVEL),
    ],
)
def test_a_less_robust_method_needs_a_clear_lead_on_validation_data(errors, expected):
    counts = dict(zip((ROBUST, NEAREST, DISCRIMINANT, WITH_LEVEL), errors, strict=True))
    assert _choose_method(counts.get, windows=100) is expected


def test_short_files_whose_classes_differ_only_in_phase(tmp_path, capsys):
    rng, data, run = np.random.default_rng(0), tmp_path / "data", tmp_path / "run"

    def write(path, lag, header="x,y,z"):
        path.parent.mkdir(parents=True, exist_ok=True)
        np.savetxt(path, rotor(rng, lag=lag).T, delimiter=",", header=header, comments="")
        return path

    for name, lag in {"healthy": 0.5, "unbalance": 1.5}.items():
        for number in range(10):
            write(data / name / f"{number}.csv", lag)
    flags = ["--channel", "0,1,2", "--sample-rate", 200, "--epochs", 1, "--device", "cpu"]
    assert command("train", "--data", data, "--out", run, *flags) == 0
    record = json.loads((run / "metrics.json").read_text())
    assert record["data"]["window"] == 192 and load_model(run).preprocessing.channels == 3
    assert record["test"]["joint"]["accuracy"] == record["linear"]["test"]["joint"]["accuracy"] == 1
    assert "linear baseline" in capsys.readouterr().out
    assert "linear baseline" in (run / "report.html").read_text("utf-8")

    new, page = write(tmp_path / "new.csv", 1.5), tmp_path / "page.html"
    assert command("predict", run, new, "--json", "--report", page) == 0
    assert json.loads(capsys.readouterr().out)[0]["fault"] == "unbalance"
    swapped = tmp_path / "swapped.csv"
    columns = np.loadtxt(new, delimiter=",", skiprows=1)[:, [1, 0, 2]]
    np.savetxt(swapped, columns, delimiter=",", header="y,x,z", comments="")
    assert command("predict", run, swapped, "--json") == 0
    assert json.loads(capsys.readouterr().out)[0]["fault"] == "unbalance"
    assert command("evaluate", run, "--data", data, "--snr", 10) == 0
    for refused, message in [
        ([write(tmp_path / "lacking.csv", 1.5, "x,y,w")], "no channel 'z'"),
        ([new, "--channel", "x"], "the run takes 3"),
    ]:
        capsys.readouterr()
        assert command("predict", run, *refused) == 1
        assert message in "".join(capsys.readouterr())
    swapped.rename(data / "unbalance" / "swapped.csv")
    assert command("train", "--data", data, "--out", tmp_path / "mixed", *flags) == 1
    assert "give the channels by name" in capsys.readouterr().err


@pytest.mark.parametrize(("own", "says"), [(0.8, "LOSES"), (0.9, "does not show"), (1.0, "beats")])
def test_a_report_says_how_the_network_did_against_the_linear_baseline(own, says):
    network, linear = ({"test": {"joint": {"accuracy": value}}} for value in (own, 0.9))
    (sentence,) = comparison(network | {"linear": linear})
    assert "90.0%" in sentence and says in sentence
    assert comparison(network) == []


def test_the_linear_baseline_names_the_fault_of_a_part_with_another_resonance(monkeypatch):
    rng = np.random.default_rng(0)

    def part(fault, name, resonance):
        frequency, modulator, _ = simulator._FAULTS[fault]
        monkeypatch.setitem(simulator._FAULTS, fault, (frequency, modulator, resonance))
        source = Source(Path(fault + name), fault, part=name)
        return Recording(source, simulate(fault, "severe", 1800, 4, rng), RATE)

    # Each fault's unseen part has the resonance that the other fault had in training.
    resonances = {"inner": (2400, 2700, 3400), "outer": (3100, 3400, 2700)}
    recordings = [
        part(fault, name, hertz)
        for fault, all_hertz in resonances.items()
        for name, hertz in zip("abc", all_hertz, strict=True)
    ]
    model, split = fitted(recordings, monkeypatch, split="part", test_on=("c",))
    assert accuracy(model, split) > 0.9


def test_the_linear_baseline_is_the_same_whether_copied_from_a_network_or_fitted(monkeypatch):
    rng = np.random.default_rng(0)
    recordings = [
        Recording(Source(Path(f"{name}{i}"), name), rotor(rng, lag=lag), 200)
        for name, lag in {"a": 0.5, "b": 1.5}.items()
        for i in range(10)
    ]
    data = prepared(recordings)
    trained = _first_model(Options(), data, RECIPE, None, Team(CPU))[0]
    copied, fresh = (fit_linear(Options(), data, path) for path in (trained.network.direct, None))
    torch.testing.assert_close(copied.network.state_dict(), fresh.network.state_dict())
