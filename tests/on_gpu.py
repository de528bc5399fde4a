"""`python -m tests.on_gpu [FOLDER] [--stage NAME]...`: builds, checks and times both GPU back ends.

The build always comes first, so any stage can run alone on a new machine. FOLDER gets each run's
log, the benchmark's figures and `summary.json`, and FOLDER.tar.gz has them all.
"""

import argparse
import contextlib
import importlib.util
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import torch

ROOT = Path(__file__).resolve().parent.parent
PYTHON = [sys.executable]
PYTEST = ["-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider"]
# The time limit of each stage, in seconds. The build and any one other stage fit in ten minutes.
LIMITS = {
    "build": 230,
    "tests": 360,
    "benchmark": 360,
    "train": 150,
    "sanitize": 240,
    "compiled": 360,
}
GRACE = 10  # seconds before its deadline at which a run is interrupted, to write what it has

LARGE = ["top-k, large", "ChebConv, large", "GATConv, large", "GATv2Conv, large"]
OTHER_GROUPS = ["building graphs", "training step", "three layers on 30 nodes"]
SANITIZED = (
    "hub or very_different_sizes or half or wide or split or sorting or are_sorted"
    " or fill_up or whole_tiles"
)
# The build and pytest need these. They are looked for first, to fail early with a clear message.
PACKAGES = ["setuptools", "pybind11", "pytest", "hypothesis", "filelock", "triton"]
LOADS = "from fastgraph.dispatch import backends; backends.load({!r})"


class Run(NamedTuple):
    name: str
    command: list[str]
    environment: dict[str, str]
    failure: str = ""  # text in the log that fails the run, whatever its exit status


def required_backends():
    return ["triton"] if torch.version.hip else ["cuda", "triton"]


def build():
    """Builds in place, for this card only, and then checks that each back end loads."""
    card = "{}.{}".format(*torch.cuda.get_device_capability())
    settings = {
        "TORCH_CUDA_ARCH_LIST": card,
        "FASTGRAPH_BUILD_CUDA": str(int(not torch.version.hip)),
    }
    yield Run("build", [*PYTHON, "setup.py", "build_ext", "-i"], settings)
    for backend in required_backends():
        yield Run(f"{backend}-loads", [*PYTHON, "-c", LOADS.format(backend)], {})


def _test_files(backend, *folders):
    """The files whose tests take a back end. The others may import packages that are missing."""
    files = [path for name in folders for path in sorted(ROOT.glob(f"tests/{name}/test_*.py"))]
    files = [path for path in files if "(backend" in path.read_text()]
    return [str(path) for path in (*files, *sorted(ROOT.glob(f"tests/{backend}/test_paths*.py")))]


def suite(backend, cores):
    """Triton compiles hundreds of kernels, one at a time per process, so it gets most cores."""
    command = [*PYTHON, *PYTEST, "--backend", backend, "-k", backend]
    if importlib.util.find_spec("xdist"):
        workers = cores * 3 // 4 if backend == "triton" else cores // 4
        command += ["-n", str(max(workers, 1)), "--dist", "worksteal"]
    files = _test_files(backend, "ops", "nn", "interop", "pyg")
    return Run(f"{backend}-tests", [*command, *files], {"OMP_NUM_THREADS": "1"})


def find_sanitizer():
    home = os.environ.get("CUDA_HOME", "/usr/local/cuda")
    return shutil.which("compute-sanitizer") or shutil.which(f"{home}/bin/compute-sanitizer")


def sanitized(program, backend):
    """Without torch's cache, each tensor is an allocation whose bounds the sanitizer knows."""
    ours = ["--kernel-name", "kns=2fg4cuda"] if backend == "cuda" else []  # fg::cuda, mangled
    tests = [*PYTEST, "--backend", backend, "--tiny", "-k", f"{backend} and ({SANITIZED})"]
    for tool in ("memcheck", "racecheck", "synccheck") if backend == "cuda" else ("memcheck",):
        command = [program, "--tool", tool, "--error-exitcode", "1", "--report-api-errors", "no"]
        command += [*ours, *PYTHON, *tests, *_test_files(backend, "ops")]
        settings = {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1", "OMP_NUM_THREADS": "1"}
        yield Run(f"{backend}-{tool}", command, settings)


def benchmark(name, backend, folder, selection, groups):
    command = [*PYTHON, *PYTEST, "benchmarks", "--device", "cuda", selection]
    command += [*(f"--group={group}" for group in groups), f"--results={folder / name}.json"]
    return Run(name, command, {"FASTGRAPH_BACKEND": backend})


def training(backend, runs):
    """Two epochs of each model on simulated data. MTAGCN's steps have to be replayed."""
    for model in ("mtagcn", "chebyat"):
        name = f"{backend}-{model}"
        command = [*PYTHON, "-m", "models.train", "--model", model, "--epochs", "2"]
        command += ["--device", "cuda", "--out", str(runs / name)]
        settings = {"FASTGRAPH_BACKEND": backend, "OMP_NUM_THREADS": "2"}
        yield Run(name, command, settings, failure="without a CUDA graph")


def execute(run, folder, deadline):
    """Runs one command until `deadline`. A command that does not finish counts as failed."""
    start, log = time.monotonic(), folder / f"{run.name}.log"
    with log.open("w") as output:
        process = subprocess.Popen(
            run.command,
            cwd=ROOT,
            env=os.environ | run.environment,
            stdout=output,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
        try:
            code = process.wait(max(deadline - GRACE - start, 0))
            failed = code != 0 or (run.failure and run.failure in " ".join(log.read_text().split()))
            status = "FAILED" if failed else "passed"
        except subprocess.TimeoutExpired:
            status = "OUT OF TIME"
            process.send_signal(signal.SIGINT)
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(max(deadline - time.monotonic(), 0))
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
                process.wait()
    return {"check": run.name, "status": status, "seconds": round(time.monotonic() - start)}


def run_stage(stage, folder):
    """Checks run side by side. Each benchmark has the GPU to itself, and a share of the time."""
    backends, deadline = required_backends(), time.monotonic() + LIMITS[stage]

    def together(runs):
        with ThreadPoolExecutor(len(runs)) as pool:
            return list(pool.map(lambda run: execute(run, folder, deadline), runs))

    def share(runs_left):
        return time.monotonic() + (deadline - time.monotonic()) / runs_left

    if stage == "build":
        return [execute(run, folder, deadline) for run in build()]
    if stage == "tests":
        return together([suite(name, min(len(os.sched_getaffinity(0)), 16)) for name in backends])
    if stage == "train":
        replay = Run("replay-tests", [*PYTHON, *PYTEST, "tests/models/test_replay.py"], {})
        with tempfile.TemporaryDirectory() as runs:
            return together([replay, *(run for b in backends for run in training(b, Path(runs)))])
    if stage == "sanitize":
        if program := find_sanitizer():
            return together([run for name in backends for run in sanitized(program, name)])
        return [{"check": "compute-sanitizer", "status": "NOT INSTALLED", "seconds": 0}]
    if stage == "compiled":
        runs = [benchmark("compiled-benchmark", backends[0], folder, "--headline", LARGE[1:])]
    else:
        groups = LARGE + OTHER_GROUPS
        runs = [
            benchmark(f"{name}-benchmark", name, folder, "--quick", groups) for name in backends
        ]
    return [execute(run, folder, share(len(runs) - done)) for done, run in enumerate(runs)]


def comparison(folder):
    """Each case's time on the two back ends, to show which is faster for which shapes."""
    times = {}
    for backend in required_backends():
        path = folder / f"{backend}-benchmark.json"
        for case in json.loads(path.read_text())["cases"] if path.exists() else ():
            name, found = next(iter(case["contenders"].items()))
            if name.startswith("fastgraph"):
                cell = f"{backend} {found['seconds'] * 1e3:8.3f} ms"
                times.setdefault(case["case"], []).append(cell)
    return [f"{'  '.join(cells)}  {case}" for case, cells in times.items()]


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, default=ROOT / "build" / "on-gpu")
    parser.add_argument("--stage", action="append", choices=LIMITS, help="by default, all")
    options = parser.parse_args(arguments)
    if not torch.cuda.is_available():
        sys.exit("torch sees no GPU. tests/cuda/check runs the CUDA kernels without one.")
    if missing := [name for name in PACKAGES if not importlib.util.find_spec(name)]:
        sys.exit(f"missing packages: {', '.join(missing)}. Run `pip install '.[test]'`.")
    stages = options.stage or [s for s in LIMITS if not (s == "sanitize" and torch.version.hip)]
    folder, card = options.folder.resolve(), torch.cuda.get_device_name()
    folder.mkdir(parents=True, exist_ok=True)

    results = []
    for stage in dict.fromkeys(["build", *stages]):
        results += run_stage(stage, folder)
        summary = {"gpu": card, "torch": torch.__version__, "checks": results}
        (folder / "summary.json").write_text(json.dumps(summary, indent=1))
        archive = shutil.make_archive(
            str(folder), "gztar", folder
        )  # in case a later stage is killed
        if stage == "build" and any(result["status"] != "passed" for result in results):
            break

    failed = [result["check"] for result in results if result["status"] != "passed"]
    for log in (path for name in failed for path in folder.glob(f"{name}.log")):
        print(f"\nThe end of {log.name}:", *log.read_text().splitlines()[-15:], sep="\n")
    if "benchmark" in stages:
        print("", *comparison(folder), sep="\n")
    print(f"\n{card}; the logs and figures are in {archive}")
    for result in results:
        print(f"{result['check']:<20} {result['status']:<14} {result['seconds']:>4} s")
    return int(bool(failed))


if __name__ == "__main__":
    raise SystemExit(main())
