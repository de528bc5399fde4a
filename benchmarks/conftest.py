"""`pytest benchmarks`: its options, its cases, its progress bar and its report."""

import json
import os
from pathlib import Path

import pytest
import torch
from rich.console import Console
from rich.progress import Progress

# FAISS's wheel bundles an OpenBLAS that takes newer processors for very old ones, and is then four
# times slower. Name the kernels that it should use, before it loads.
_CORE = {"AVX512": "SkylakeX", "AVX2": "Haswell"}.get(torch.backends.cpu.get_cpu_capability())
if _CORE:
    os.environ["OPENBLAS_CORETYPE"] = _CORE

from benchmarks import (  # noqa: E402
    graph_cases,
    layer_cases,
    model_cases,
    other_cases,
    random_cases,
    report,
    topk_cases,
)

_RESULTS = {}
_PROGRESS = Progress(console=Console(stderr=True), transient=True, auto_refresh=False)


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="a few cases, in about two minutes")
    parser.addoption("--device", default="cpu")
    parser.addoption("--random-shapes", type=int, metavar="SEED", help="in place of the usual ones")
    parser.addoption(
        "--results",
        default="build/benchmark.json",
        help="the JSON file; a table (.md) and a chart (.png) go beside it",
    )


def pytest_generate_tests(metafunc):
    option = metafunc.config.getoption
    files = (topk_cases, layer_cases, model_cases, graph_cases, other_cases)
    cases = [case for file in files for case in file.CASES]
    left_out = set() if option("device") == "cpu" else {"FAISS", "cKDTree"}
    if option("random_shapes") is not None:
        cases = random_cases.draw(option("random_shapes"))
    elif option("quick"):
        cases = [case for case in cases if case.quick]
        if option("device") == "cpu":
            left_out.add(layer_cases.COMPILED)  # compiling would take most of the time
    runs = [
        pytest.param(case, name, id=f"{case.group}: {case.name}: {name}".replace("→", "to"))
        for case in cases
        for name in case.contenders
        if name not in left_out
    ]
    metafunc.parametrize(("case", "contender"), runs)


@pytest.fixture(scope="session")
def device(pytestconfig):
    return torch.device(pytestconfig.getoption("device"))


@pytest.fixture(scope="session")
def results():
    return _RESULTS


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
    if not _RESULTS:
        return
    summary = report.summarize(_RESULTS, torch.device(config.getoption("device")))
    path, table = Path(config.getoption("results")), report.table(summary)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(summary, indent=1))
    path.with_suffix(".md").write_text(table)
    report.chart(summary, path.with_suffix(".png"))
    terminalreporter.write(f"\n{table}\nWritten to {path}, with a table and a chart beside it.\n")
