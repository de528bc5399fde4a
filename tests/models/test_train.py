"""`train`: what it writes, what it refuses, and how it survives being stopped."""

import errno
import json
import os
import shutil
import signal
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from filelock import FileLock
from scipy.io import wavfile

from models.diagnosis import load_model
from models.networks.chebyat import ChebyAT
from models.networks.mtagcn import MTAGCN
from models.training.trainer import Trainer
from tests.models.samples import HEALTHY, QUICK, RATE, command, start, vibration, write_rig


class Killed(BaseException):
    """Stands for the process being killed: no handler in the code under test catches it."""


def metrics(run):
    return json.loads((run / "metrics.json").read_text())


def files(folder):
    return {p.name: p.read_bytes() for p in folder.iterdir() if p.name != ".lock"}


def assert_same_result(a, b):
    assert (a / "model.safetensors").read_bytes() == (b / "model.safetensors").read_bytes()
    records = metrics(a), metrics(b)
    for record in records:
        for row in record["history"]:
            del row["seconds"]
    assert records[0] == records[1]
    assert set(files(a)) == set(files(b))


def fail_on_write(monkeypatch, name, occurrence, error):
    """Raise `error` when the file `name` is about to be replaced for the `occurrence`-th time."""
    rename, seen = Path.replace, []

    def failing(self, target):
        seen.append(target.name)
        if target.name == name and seen.count(name) == occurrence:
            raise error
        return rename(self, target)

    monkeypatch.setattr(Path, "replace", failing)


def test_a_finished_run_has_its_files_and_metrics(run):
    record = metrics(run)
    assert set(files(run)) == {"options.json", "model.safetensors", "metrics.json", "report.html"}
    assert list(record["test"]) == ["fault", "severity", "joint"]
    assert record["test"]["joint"]["accuracy"] > 0.9
    assert record["data"]["windows"][f"{HEALTHY} / none"] == {
        "train": 39,
        "validation": 15,
        "test": 15,
    }
    assert record["data"]["files"][0]["turns_per_window"] == pytest.approx(256 / RATE * 30)
    assert "same recording, later" in record["split"]["shows"]


def test_with_no_data_every_output_says_synthetic(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "runs/mtagcn-1").mkdir(parents=True)
    assert command("train", "--epochs", 1, "--window", 128, "--stride", 1024) == 0
    run = tmp_path / "runs/mtagcn-2"
    assert "The data is synthetic" in capsys.readouterr().out
    assert metrics(run)["synthetic"]
    assert "synthetic data" in (run / "report.html").read_text("utf-8")
    wavfile.write("a.wav", RATE, vibration("outer"))
    for arguments in (["evaluate", run], ["predict", run, "a.wav"]):
        assert command(*arguments, "--json") == 0
        assert all("synthetic" in stream for stream in capsys.readouterr())


def test_chebyats_paper_recipe_resumes_too(rig, tmp_path, monkeypatch):
    flags = ["--data", rig, "--model", "chebyat", "--recipe", "paper", "--predict-condition"]
    flags += ["--epochs", 2, "--window", 128, "--device", "cpu"]
    paper = ChebyAT.recipes["paper"]
    narrow = replace(paper, settings=paper.settings | {"width": 32}, windows_per_class=200)
    monkeypatch.setitem(ChebyAT.recipes, "paper", narrow)
    assert command("train", *flags, "--out", tmp_path / "unbroken") == 0
    fail_on_write(monkeypatch, "resume.safetensors", 2, Killed())
    with pytest.raises(Killed):
        command("train", *flags, "--out", tmp_path / "resumed")
    assert command("train", *flags, "--out", tmp_path / "resumed", "--resume") == 0
    assert_same_result(tmp_path / "resumed", tmp_path / "unbroken")
    record = metrics(tmp_path / "resumed")
    assert record["split"]["kind"] == "random" and "condition" in record["test"]
    assert "verdicts" not in record["test"]["fault"]  # random windows are not files
    assert record["linear"]["test"]["joint"]["windows"] == record["test"]["joint"]["windows"]
    assert list(record["history"][0]["loss"]) == ["classification", "reconstruction"]


@pytest.mark.parametrize(
    ("name", "occurrence"),
    [("options.json", 1), ("resume.safetensors", 2), ("metrics.json", 1)],
)
def test_a_run_resumed_after_a_kill_equals_an_unbroken_one(
    run, flags, tmp_path, monkeypatch, name, occurrence
):
    fail_on_write(monkeypatch, name, occurrence, Killed())
    with pytest.raises(Killed):
        command("train", *flags, "--out", tmp_path)
    (tmp_path / f".{name}.partial").write_bytes(b"what a kill leaves")
    assert command("train", *flags, "--out", tmp_path, "--resume") == 0
    assert_same_result(tmp_path, run)


def test_a_run_resumes_with_the_network_and_epochs_it_began_with(run, rig, tmp_path, monkeypatch):
    recipe = MTAGCN.recipes["default"]
    monkeypatch.setitem(MTAGCN.recipes, "default", replace(recipe, budget=0))  # three epochs
    fail_on_write(monkeypatch, "resume.safetensors", 2, Killed())
    with pytest.raises(Killed):
        command("train", "--data", rig, *QUICK, "--out", tmp_path)
    monkeypatch.setitem(MTAGCN.recipes, "default", replace(recipe, settings={}))
    assert command("train", "--out", tmp_path, "--resume") == 0
    assert_same_result(tmp_path, run)


def test_a_full_disk_leaves_the_last_checkpoint(run, rig, tmp_path, monkeypatch, capsys):
    data, out = write_rig(tmp_path / "rig"), tmp_path / "run"
    fsync, before = os.fsync, {}

    def full_after_an_epoch(descriptor):
        if (out / "resume.safetensors").exists():
            before.update({k: v for k, v in files(out).items() if not k.endswith(".partial")})
            raise OSError(errno.ENOSPC, "No space left on device")
        fsync(descriptor)

    monkeypatch.setattr(os, "fsync", full_after_an_epoch)
    assert command("train", "--data", data, "--epochs", 3, *QUICK, "--out", out) == 1
    assert "No space left" in capsys.readouterr().err
    assert files(out) == before and load_model(out).epoch == 1
    monkeypatch.undo()

    write_rig(tmp_path / "rig", seed=1)
    assert command("train", "--out", out, "--resume") == 1
    assert "data has changed" in capsys.readouterr().err
    assert command("train", "--out", out, "--resume", "--data", rig, "--device", "cpu") == 0
    assert_same_result(out, run)


@pytest.mark.parametrize("step", [3, 20])
def test_ctrl_c_leaves_a_usable_run(run, flags, rig, tmp_path, monkeypatch, step):
    draw, steps = Trainer._draw, iter(range(1000))

    def interrupting(*arguments):
        if next(steps) == step:
            signal.raise_signal(signal.SIGINT)
        return draw(*arguments)

    monkeypatch.setattr(Trainer, "_draw", interrupting)
    assert command("train", *flags, "--out", tmp_path) == 130
    assert not metrics(tmp_path)["complete"]
    assert "Training was stopped" in (tmp_path / "report.html").read_text("utf-8")
    assert command("predict", tmp_path, rig.parent / "outer0.wav") == 0
    assert command("train", "--out", tmp_path, "--resume", "--device", "cpu") == 0
    assert_same_result(tmp_path, run)


def test_an_old_run_is_never_overwritten(run, flags, tmp_path, capsys):
    out = shutil.copytree(run, tmp_path / "run")
    for arguments, status, message in [
        (["--out", out], 1, "already holds a run"),
        (["--out", tmp_path], 1, "is not empty"),
        (["--out", tmp_path, "--resume"], 1, "is not empty"),
        (["--out", out / "report.html"], 1, "is a file"),
        (["--out", out, "--resume", "--seed", 1], 2, "was started with --seed 0"),
        (["--out", out, "--resume"], 0, ""),
    ]:
        assert command("train", *flags, *arguments) == status
        assert message in capsys.readouterr().err
    assert files(out) == files(run)


def test_resuming_a_finished_run_checks_the_data_and_the_run(run, tmp_path, capsys):
    out = shutil.copytree(run, tmp_path / "run")
    resume = ["train", "--out", out, "--resume"]
    assert command(*resume, "--data", write_rig(tmp_path / "moved")) == 0
    assert command(*resume, "--data", write_rig(tmp_path / "new", seed=1)) == 1
    assert "trained on other data" in capsys.readouterr().err
    (out / "model.safetensors").unlink()
    assert command(*resume) == 1
    assert "model.safetensors is gone" in capsys.readouterr().err
    options = json.loads((out / "options.json").read_text())
    for wrong in ({"epochs": "3"}, {"model": 5}, {"healthy": "ok"}, {"split": []}, {"seed": None}):
        (out / "options.json").write_text(json.dumps(options | wrong))
        assert command(*resume) == 1
        assert f"options.json: damaged: {next(iter(wrong))} cannot be" in capsys.readouterr().err


def test_the_label_unknown_is_reserved(tmp_path, capsys):
    manifest = write_rig(tmp_path / "rig")
    manifest.write_text(manifest.read_text("utf-8").replace(",healthy,", ",Unknown,"), "utf-8")
    assert command("train", "--data", manifest, "--out", tmp_path / "run") == 1
    assert "'Unknown' is reserved" in capsys.readouterr().err


def test_a_recording_that_fits_no_class_is_named(tmp_path, capsys):
    manifest = write_rig(tmp_path / "rig")
    manifest.write_text(manifest.read_text("utf-8").replace("severe,2", ",2", 1), "utf-8")
    assert command("train", "--data", manifest, "--predict-condition", "--out", tmp_path / "a") == 1
    assert "inner2.wav: --predict-condition needs a severity" in capsys.readouterr().err


def test_a_second_training_cannot_write_to_the_same_run(flags, tmp_path, capsys):
    with FileLock(tmp_path / ".lock"):
        assert command("train", *flags, "--out", tmp_path, "--resume") == 1
    assert "another training" in capsys.readouterr().err


def test_a_missing_recording_is_one_line_before_anything_is_written(tmp_path, capsys):
    manifest = write_rig(tmp_path / "rig")
    (missing := tmp_path / "rig/outer1.wav").unlink()
    assert command("train", "--data", manifest, "--out", tmp_path / "run") == 1
    assert capsys.readouterr() == ("", f"error: {missing}: no such file\n")
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--epochs 0", "--epochs must be from 1"),
        ("--window 64", "--window must be from 128"),
        ("--resample nan", "--resample must be"),
        ("--data nowhere", "nowhere: no such file"),
        ("--test-on 3", "--test-on needs --split"),
        ("--resume", "--resume needs --out"),
        ("--nodes bands --recipe paper", "--nodes bands needs a spectrogram"),
        ("--model chebyat --nodes channels", "--nodes has no effect with --model chebyat"),
        ("--channel x", "--channel has no effect without --data"),
    ],
)
def test_bad_flags_are_refused_with_the_reason(arguments, message, capsys):
    assert command("train", *arguments.split()) == 2
    assert message in capsys.readouterr().err


def test_a_device_that_does_not_exist_is_refused(flags, capsys):
    assert command("train", *flags, "--device", "cuda:99") == 1
    assert "--device cuda:99 is not available" in capsys.readouterr().err


def test_flags_are_read_before_anything_slow_is_imported():
    slow = "{'torch', 'numpy', 'pandas', 'matplotlib'} & set(sys.modules)"
    commands = "models.train, models.evaluate, models.predict, models.experiment"
    process = start("-c", f"import sys, {commands}; print({slow})")
    assert process.communicate()[0] == "set()\n"


@pytest.mark.skipif(not torch.distributed.is_available(), reason="torch has no distributed support")
def test_two_processes_train_and_resume_together(flags, tmp_path):
    torchrun = ["-m", "torch.distributed.run", "--nnodes=1", "--nproc-per-node=2"]
    torchrun += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    process = start(*torchrun, "-m", "tests.models.two_ranks", tmp_path, *flags)
    output = process.communicate(timeout=600)[0]
    assert process.returncode == 0, output
    assert output.count("Resuming after epoch 1") == 1
    assert_same_result(tmp_path / "resumed", tmp_path / "unbroken")
    record = metrics(tmp_path / "unbroken")
    assert record["processes"] == 2 and record["test"]["joint"]["accuracy"] > 0.9
    assert record["linear"]["test"]["joint"]["accuracy"] > 0.9
