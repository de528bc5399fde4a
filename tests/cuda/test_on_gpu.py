"""The command for a real GPU, with a small stand-in program for each process that it starts."""

import json
import sys
import tarfile
import time

import pytest
import torch

from tests import on_gpu

STAND_IN = """
import json, os, sys
if sys.argv[-1].startswith("--results="):
    case = {"case": "a case", "contenders": {"fastgraph": {"seconds": 0.002}}}
    json.dump({"cases": [case]}, open(sys.argv[-1].partition("=")[2], "w"))
print(os.environ.get("TORCH_CUDA_ARCH_LIST"), os.environ["SAYS"])
sys.exit(any(argument.endswith(os.environ["BROKEN"]) for argument in sys.argv))
"""


@pytest.fixture
def run(monkeypatch, tmp_path):
    """Returns the exit status, and each check's."""
    monkeypatch.setattr(on_gpu, "PYTHON", [sys.executable, "-S", "-c", STAND_IN])
    monkeypatch.setattr(on_gpu, "PACKAGES", [])
    monkeypatch.setattr(on_gpu, "find_sanitizer", lambda: None)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda: "a card")
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda: (9, 0))

    def call(*stages, broken="nothing", says=""):
        monkeypatch.setenv("BROKEN", broken)
        monkeypatch.setenv("SAYS", says)
        status = on_gpu.main([str(tmp_path / "out"), *(f"--stage={stage}" for stage in stages)])
        with tarfile.open(tmp_path / "out.tar.gz") as archive:
            assert archive.extractfile("./build.log").read().startswith(b"9.0")
            checks = json.load(archive.extractfile("./summary.json"))["checks"]
        return status, {check["check"]: check["status"] for check in checks}

    return call


BUILT = dict.fromkeys(["build", "cuda-loads", "triton-loads"], "passed")


def test_a_stage_runs_alone_after_the_build(run, capsys):
    timed = dict.fromkeys(["cuda-benchmark", "triton-benchmark"], "passed")
    assert run("benchmark") == (0, BUILT | timed)
    assert "cuda    2.000 ms  triton    2.000 ms  a case" in capsys.readouterr().out


@pytest.mark.parametrize("name", ["cuda", "triton"])
def test_a_back_end_that_does_not_load_fails_the_whole(run, name):
    assert run(broken=f"load({name!r})") == (1, BUILT | {f"{name}-loads": "FAILED"})


def test_missing_packages_are_named_before_anything_runs(run, monkeypatch):
    monkeypatch.setattr(on_gpu, "PACKAGES", ["json", "not_installed"])
    with pytest.raises(SystemExit, match="missing packages: not_installed"):
        run()


def test_every_stage_runs_though_one_fails(run):
    status, checks = run(broken="test_topk.py")
    failed = {"cuda-tests", "triton-tests", "compute-sanitizer"}
    assert status == 1 and {name for name in checks if checks[name] != "passed"} == failed
    assert {"cuda-mtagcn", "triton-chebyat", "compiled-benchmark"} < checks.keys()


def test_training_that_is_not_replayed_has_not_passed(run):
    assert run("train")[0] == 0
    assert run("train", says="goes on without a CUDA\ngraph")[1]["cuda-mtagcn"] == "FAILED"


def test_tritons_compiling_is_spread_over_most_cores(monkeypatch):
    monkeypatch.setattr(on_gpu.importlib.util, "find_spec", lambda name: name == "xdist")
    commands = [on_gpu.suite(name, 16).command for name in ("cuda", "triton")]
    assert [command[command.index("-n") + 1] for command in commands] == ["4", "12"]


def test_a_run_that_selects_no_test_has_not_passed(tmp_path):
    empty = on_gpu.Run("x", [sys.executable, "-S", "-c", "raise SystemExit(5)"], {})
    assert on_gpu.execute(empty, tmp_path, time.monotonic() + 600)["status"] == "FAILED"


def test_a_run_past_its_deadline_is_stopped_and_has_not_passed(tmp_path):
    endless = on_gpu.Run("x", [sys.executable, "-c", "import signal; signal.pause()"], {})
    assert on_gpu.execute(endless, tmp_path, deadline=0)["status"] == "OUT OF TIME"
