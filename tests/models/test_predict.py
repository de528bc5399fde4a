"""The commands `predict` and `evaluate`, and `diagnose` from Python."""

import json

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.io import wavfile
from scipy.signal import lfilter, resample_poly

from models.diagnosis import diagnose, load_model
from tests.models.samples import (
    HEALTHY,
    INNER,
    OUTER,
    QUICK,
    RATE,
    command,
    noise,
    vibration,
    write_rig,
)


@pytest.fixture(scope="module")
def model(run):
    return load_model(run, "cpu")


def wav(folder, signal, rate=RATE, name="new.wav"):
    wavfile.write(folder / name, rate, np.float32(signal))
    return folder / name


def json_and_stderr(capsys, *arguments, status=0):
    capsys.readouterr()
    assert command(*arguments, "--json") == status
    out, err = capsys.readouterr()
    return json.loads(out), err


def test_one_bad_file_does_not_stop_the_others(run, tmp_path, capsys):
    files = [
        wav(tmp_path, vibration("inner", seed=7), name="a.wav"),
        tmp_path / "missing.csv",
        wav(tmp_path, noise(100), name="short.wav"),
        wav(tmp_path, vibration("healthy", seed=7), name="b.wav"),
    ]
    rows, errors = json_and_stderr(capsys, "predict", run, *files, status=1)
    assert [row["file"] for row in rows] == list(map(str, files))
    labels = [(row["fault"], row["severity"]) for row in rows]
    assert labels == [(INNER, "severe"), (None, None), (None, None), (HEALTHY, "none")]
    assert 0.8 < rows[0]["confidence"] < 1 and rows[0]["agreement"] > 0.9
    assert "shorter than one window" in rows[2]["error"]
    assert errors.splitlines() == [f"error: {row['error']}" for row in rows[1:3]]


def test_scores_do_not_depend_on_the_threads(model):
    signals = [vibration(fault, seconds=6) for fault in ("inner", "healthy", "outer")]
    before, found = torch.get_num_threads(), []
    try:
        for threads in (1, 2):
            torch.set_num_threads(threads)
            found.append(model.score(signals, snr_db=10))
            assert torch.get_num_threads() == threads
    finally:
        torch.set_num_threads(before)
    np.testing.assert_array_equal(found[0].owners, found[1].owners)
    np.testing.assert_allclose(found[0].scores, found[1].scores, atol=1e-5)


def test_a_faster_recording_is_resampled(model, tmp_path):
    signal = vibration("outer", seed=7)
    verdict = diagnose(model, wav(tmp_path, resample_poly(signal, 32, 15), 25_600))
    assert (verdict.fault, verdict.warnings) == (OUTER, [])
    assert len(verdict.probabilities) == signal.size // 256


@pytest.mark.parametrize(
    ("signal", "rate", "warning"),
    [
        (1e-4 * noise(6000), RATE, "dead sensor"),
        (lfilter([0.02], [1, -0.95], noise(6000)), RATE, "another machine"),
        (resample_poly(vibration("inner"), 5, 6), 10_000, "slower than the run's 12000 Hz"),
    ],
)
def test_an_unfamiliar_recording_is_unknown_with_the_confidence_of_a_guess(
    model, tmp_path, signal, rate, warning
):
    verdict = diagnose(model, wav(tmp_path, signal, rate))
    assert verdict.unfamiliar and warning in " ".join(verdict.warnings)
    assert (verdict.fault, verdict.severity, verdict.confidence) == ("unknown", None, 1 / 3)
    assert verdict.guess in (HEALTHY, INNER, OUTER)


@pytest.mark.parametrize("named_in_manifest", [False, True])
def test_a_run_remembers_its_channel_and_rates(tmp_path, capsys, named_in_manifest):
    def save(path, fault, seed):
        path.parent.mkdir(parents=True, exist_ok=True)
        signal = resample_poly(vibration(fault, seed=[seed, len(fault)]), 2, 1)
        pd.DataFrame({"x": noise(signal.size), "y": signal}).to_csv(path, index=False)

    for fault in ("healthy", "outer"):
        save(tmp_path / "data" / fault / "a.csv", fault, 0)
    save(tmp_path / "new.csv", "outer", 1)
    flags = ["--resample", RATE, "--epochs", 2, *QUICK]
    if named_in_manifest:
        rows = [f"{fault}/a.csv,{fault},y,{2 * RATE}" for fault in ("healthy", "outer")]
        (tmp_path / "data/manifest.csv").write_text(
            "\n".join(["file,fault,channel,sample_rate", *rows])
        )
    else:
        flags += ["--channel", "y", "--sample-rate", 2 * RATE]
    assert command("train", "--data", tmp_path / "data", "--out", tmp_path / "run", *flags) == 0
    (row,), notes = json_and_stderr(capsys, "predict", tmp_path / "run", tmp_path / "new.csv")
    assert (row["fault"], row["severity"], row["channel"]) == ("outer", None, "y")
    assert not row["unfamiliar"] and "taken as 24000 Hz" in notes


def test_the_terminal_shows_labels_and_names_as_text(run, rig, tmp_path, capsys):
    assert command("predict", run, wav(tmp_path, vibration("inner"), name="\x1b[2J[b].wav")) == 0
    assert command("evaluate", run, "--data", rig) == 0
    out = capsys.readouterr().out
    assert rf"\x1b[2J[b].wav: {INNER} / severe" in out and "\x1b[2J" not in out
    assert out.count(INNER) == 2 and OUTER in out


def test_evaluate_scores_every_window(run, rig, tmp_path, capsys):
    data = write_rig(tmp_path, seed=1)
    clean, notes = json_and_stderr(capsys, "evaluate", run, "--data", data)
    assert clean["joint"]["windows"] == 9 * 23 and clean["joint"]["accuracy"] > 0.9 and not notes
    noisy = [
        json_and_stderr(capsys, "evaluate", run, "--data", data, "--snr", -20)[0] for _ in range(2)
    ]
    assert noisy[0] == noisy[1] and noisy[0]["joint"]["accuracy"] < 0.6
    assert (
        "9 of these 9 recordings were used"
        in json_and_stderr(capsys, "evaluate", run, "--data", rig)[1]
    )


def test_evaluate_matches_labels_by_name(run, rig, tmp_path, capsys):
    manifest = tmp_path / "m.csv"
    rows = [f"{rig.parent}/outer0.wav,{OUTER.upper()}", f"{rig.parent}/inner0.wav,cage"]
    manifest.write_text("\n".join(["file,fault", *rows]))
    scores, notes = json_and_stderr(capsys, "evaluate", run, "--data", manifest)
    assert list(scores) == ["fault", "joint"] and "never saw the fault cage" in notes
    assert "no severity is given" in notes
    assert 0.45 < scores["joint"]["accuracy"] <= 0.5
    manifest.write_text(f"file,fault\n{rows[1]}")
    scores, notes = json_and_stderr(capsys, "evaluate", run, "--data", manifest)
    assert scores["fault"]["verdicts"]["missed_faults"] == {"rate": 0, "count": 0, "files": 1}
    assert "never saw the fault cage" in notes


def test_a_report_overwrites_neither_a_recording_nor_the_training_report(run, rig):
    file = rig.parent / "outer0.wav"
    for page in (rig.parent / "inner0.wav", run / "report.html"):
        before = page.read_bytes()
        assert command("predict", run, file, "--report", page) == 2
        assert page.read_bytes() == before
