"""`pytest benchmarks`: its options, its cases, its progress bar and its report."""

import importlib
import os
from pathlib import Path

import pytest
import torch
from rich.console import Console
from rich.progress import Progress

# The OpenBLAS in FAISS's wheel mistakes newer processors for very old ones, and is then four times
# slower. So select its kernels explicitly, before it loads.
_CORE = {"AVX512": "SkylakeX", "AVX2": "Haswell"}.get(torch.backends.cpu.get_cpu_capability())
if _CORE:
    os.environ["OPENBLAS_CORETYPE"] = _CORE

from benchmarks import contest, measure, random_shapes, report  # noqa: E402
from benchmarks.results import Results  # noqa: E402

_RESULTS = pytest.StashKey[Results]()
_PROGRESS = Progress(console=Console(stderr=True), transient=True, auto_refresh=False)


def pytest_addoption(parser):
    def flag(name, help):
        parser.addoption(name, action="store_true", help=help)

    flag("--headline", "only the cases that the manual shows")
    flag("--quick", "the headline cases, timed briefly and without torch.compile")
    parser.addoption("--group", action="append", help="only this group of cases; may be repeated")
    parser.addoption("--random-shapes", type=int, metavar="SEED", help="run random shapes instead")
    parser.addoption("--device", default="cpu")
    flag("--check", "time nothing: check that the contenders agree, and fill the compiler's cache")
    flag("--profile", "list the time of each op or kernel of fastgraph (always on for a GPU)")
    flag("--default-allocator", "keep glibc's default settings, so that page faults are timed too")
    parser.addoption("--results", default="build/benchmark.json", help="tables are saved beside it")
    flag("--merge", "add to the results of earlier runs")


def _cases(option):
    if option("random_shapes") is not None:
        cases = random_shapes.draw(option("random_shapes"))
    else:
        files = sorted(Path(__file__).parent.glob("*_cases.py"))
        cases = [c for f in files for c in importlib.import_module(f"benchmarks.{f.stem}").CASES]
        cases = [c for c in cases if c.quick or not (option("headline") or option("quick"))]
    cases = [case for case in cases if option("device") != "cpu" or not case.gpu_only]
    groups = list(dict.fromkeys(case.group for case in cases))
    if unknown := set(option("group") or ()) - set(groups):
        raise pytest.UsageError(f"no case is in {sorted(unknown)}; the groups are {groups}")
    chosen = [case for case in cases if case.group in (option("group") or groups)]
    return sorted(chosen, key=lambda case: not case.gpu_only)  # GPU cases first: a run may be cut


def pytest_generate_tests(metafunc):
    option = metafunc.config.getoption
    runs = [
        pytest.param(case, name, id=f"{case.group}: {case.name}: {name}".replace("→", "to"))
        for case in _cases(option)
        for name in contest.contenders(case, torch.device(option("device")), not option("quick"))
    ]
    metafunc.parametrize(("case", "contender"), runs)


@pytest.fixture(scope="session")
def device(pytestconfig):
    device = torch.device(pytestconfig.getoption("device"))
    if device.index is not None and device.type == "cuda":
        torch.cuda.set_device(device)
    return device


@pytest.fixture(scope="session")
def results(pytestconfig, device):
    """None if nothing is to be timed."""
    option = pytestconfig.getoption
    keeps_memory = not option("default_allocator") and measure.keep_freed_memory()
    if option("check"):
        return None
    try:
        found = Results(Path(option("results")), device, keeps_memory, option("merge"))
    except ValueError as error:
        pytest.exit(str(error), returncode=2)
    return pytestconfig.stash.setdefault(_RESULTS, found)


@pytest.fixture(scope="session")
def progress(request):
    with _PROGRESS:
        yield _PROGRESS.add_task("", total=len(request.session.items))


@pytest.fixture(autouse=True)
def advance(progress, case):
    # Redrawn only here, so that no thread competes with what is being timed.
    _PROGRESS.update(progress, description=f"{case.group}: {case.name}", advance=1, refresh=True)


def pytest_report_teststatus(report):
    if report.when == "call" and report.passed and _PROGRESS.console.is_terminal:
        return "passed", "", ""


def pytest_terminal_summary(terminalreporter, config):
    if (results := config.stash.get(_RESULTS, None)) and results.measured:
        written = ", ".join(map(str, report.write(results.data, results.path)))
        terminalreporter.write(f"\n{report.full(results.of_this_run())}\nWritten: {written}\n")
