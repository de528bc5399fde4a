"""Tests of the benchmark code itself, on tiny inputs. None depends on how long a call takes."""

import json
import sys
from types import SimpleNamespace
from unittest import mock

import pytest
import torch

from benchmarks import contest, gpu_cases, graphs, layer_cases, measure, op_cases, peers, report
from benchmarks import results as results_file
from benchmarks import test_speed as speed
from benchmarks.case import EAGER, OURS, RAW, Case, Fresh, Work
from fastgraph.graph import prepare

CPU = torch.device("cpu")
pytestmark = pytest.mark.filterwarnings("ignore:.*[Ss]parse")


def test_making_a_calls_arguments_is_not_timed(monkeypatch):
    clock = [0]

    def takes(seconds):
        clock[0] += seconds
        return (3,)

    monkeypatch.setattr(measure, "time", SimpleNamespace(perf_counter=lambda: clock[0]))
    assert measure.best_seconds(Fresh(takes, lambda: takes(100)), CPU, 0, 2) == 3


def test_the_raw_contender_sorts_its_edges_on_every_call(monkeypatch):
    case = layer_cases.case(layer_cases.Setting("GCNConv", "30 nodes", 4, 4), "small")
    call = speed.checked_call(case, RAW, CPU)[1]
    monkeypatch.setattr(prepare, "sort_edges", sorts := mock.Mock(wraps=prepare.sort_edges))
    measure.best_seconds(call, CPU, 0, 3)
    assert sorts.call_count == 3


@pytest.mark.parametrize("name", op_cases.OPS)
def test_each_op_agrees_with_its_formula(name):
    case = next(c for c in op_cases.CASES if (c.group, c.name) == ("ops, 30 nodes", name))
    prepared, call = speed.checked_call(case, EAGER, CPU)
    with pytest.raises(AssertionError, match="agree with fastgraph's"):
        contest.assert_agree(call() * 1.01, prepared.calls[OURS]()(), prepared.tolerance)


@pytest.mark.parametrize("case", gpu_cases.CASES, ids=lambda case: f"{case.group}: {case.name}")
def test_the_gpu_cases_agree_when_shrunk(monkeypatch, case):
    monkeypatch.setitem(graphs.GRAPHS, "a million nodes", lambda: graphs.uniform(50, 4))
    monkeypatch.setitem(graphs.GRAPHS, "power law", lambda: graphs.power_law(50, 4))
    names = contest.contenders(case, torch.device("cuda"), compiled=False)
    assert any(name.endswith(contest.TF32) for name in names) == (
        "bfloat16" not in case.name and "x3," not in case.name and "Graph," not in case.name
    )
    if case.group == "top-k, large":
        case = gpu_cases.search(200, *case.prepare.args[1:])
    absent = {peers.DGL, *contest.GPU_ONLY} | ({peers.CSR} if "bfloat16" in case.name else set())
    for name in set(names) - absent:
        speed.checked_call(case, name, CPU)


def test_turbo_gnn_gets_targets_then_sources(monkeypatch):
    """Uses a mock with Turbo-GNN's documented formula, since the real package needs a GPU."""

    def gatv2_aggr(graph, x, x_neighbors, attention_weights, negative_slope):
        edges = op_cases.Edges(*graph, len(x))
        pairs = torch.nn.functional.leaky_relu(edges.i(x) + edges.j(x_neighbors), negative_slope)
        return edges.attend((pairs * attention_weights).sum(2), x_neighbors)

    adjacency = SimpleNamespace(from_edge_list=lambda edges, num_nodes, index_dtype: edges)
    turbo = SimpleNamespace(
        gatv2_aggr=gatv2_aggr, AdjacencyForwardBackwardWithNodeBuckets=adjacency
    )
    monkeypatch.setitem(sys.modules, "turbo_gnn", turbo)
    case = layer_cases.case(layer_cases.Setting("GATv2Conv", "30 nodes", 4, 3, 2))
    assert speed.checked_call(case, peers.TURBO, CPU)[1]().shape == (30, 6)


def test_a_gpu_is_timed_by_events_eagerly_and_replayed(monkeypatch):
    case = layer_cases.case(layer_cases.Setting("GCNConv", "30 nodes", 4, 4), "small")
    calls = {name: speed.checked_call(case, name, CPU) for name in case.contenders}
    event = mock.create_autospec(torch.cuda.Event)
    event.return_value.elapsed_time.return_value = 2.0
    memory = {"reset_peak_memory_stats": id, "memory_allocated": lambda _: 1}
    memory |= {"max_memory_allocated": lambda _: 8, "synchronize": lambda: None, "Event": event}
    monkeypatch.setattr(measure, "MAX_CALLS", 2)
    monkeypatch.setattr(measure, "capture", lambda call, device: (call, None))
    monkeypatch.setattr(measure, "profile", lambda activities: torch.profiler.profile())
    with mock.patch.multiple(torch.cuda, **memory):
        found = {
            name: speed.measurements(case, name, *calls[name], torch.device("cuda"), {}.get)
            for name in calls
        }
    assert found[OURS] == {"seconds": 0.002, "peak": 7, "kernels": [], "replayed": 0.002}
    assert "replayed" not in found[RAW] and "kernels" not in found[EAGER]


def test_runs_merge_and_are_reported(monkeypatch, tmp_path):
    monkeypatch.setattr(results_file, "hardware_rates", lambda device: Work(100, 10))
    path = tmp_path / "figures.json"

    def run(name, seconds, merge=True, keeps_memory=True):
        results = results_file.Results(path, CPU, keeps_memory, merge)
        for contender, time in seconds.items():
            case = Case("sums", name, (), None, quick=name != "extra")
            results.add(case, contender, Work(50, 1), {"seconds": time, "kernels": [("k", 2, 1)]})
        return json.loads(path.read_text())

    run("dropped", {OURS: 1, EAGER: 1})
    run("a", {OURS: 9, "an earlier peer": 1}, merge=False)
    run("a", {OURS: 1, RAW: 2, EAGER: 16, "DGL": 2})
    run("extra", {OURS: 1, EAGER: 100})
    data = run("b", {OURS: 1, RAW: 4, EAGER: 8, "DGL": 9})
    full, manual, chart = (file.read_text() for file in report.write(data, path))
    assert (
        "| a | 1000 | 8.0x | 2.0x | DGL |" in manual
        and "| b | 1000 | 2.0x | 8.0x | PyG |" in manual
    )
    assert "| Sums | 2 | **4.0x** (2.0x) | **4.0x** (2.0x) |" in manual
    assert "| extra |" in full and "| 50% |" in full and "| `k` | 2 | 1000 |" in full
    assert "extra" not in manual and "dropped" not in full and ">4.0x<" in chart
    with pytest.raises(ValueError, match="cannot merge"):
        run("a", {OURS: 1}, keeps_memory=False)
