"""PyG's and torch's tools work on an accelerated model: explainers, hooks, copies, compilers."""

import copy
import inspect
import io
import subprocess
import sys

import pytest
import torch
import torch_geometric
import torch_geometric.nn as pyg
from torch.nn import Linear
from torch_geometric.explain import Explainer, GNNExplainer, fidelity
from torch_geometric.utils import get_embeddings, get_num_hops

import fastgraph as fg
from tests.compare import assert_close
from tests.graphs import awkward_edges
from tests.pyg.compare import assert_all_close, assert_unchanged, outcome
from tests.pyg.small_model import Stack, example, pair

pytestmark = pytest.mark.filterwarnings("error:accelerate")


def test_an_optimiser_made_before_keeps_working_and_no_random_number_is_drawn():
    slow, given = pair()[0], example()
    fast = copy.deepcopy(slow)
    runs = [(m, torch.optim.SGD(m.parameters(), 0.01, momentum=0.9)) for m in (slow, fast)]
    state = torch.get_rng_state()
    assert fg.accelerate(fg.accelerate(fast)) is fast
    assert torch.equal(torch.get_rng_state(), state)
    for model, optimizer in runs * 3:
        optimizer.zero_grad()
        model(*given).square().mean().backward()
        optimizer.step()
    assert_close(fast(*given), slow(*given))
    assert inspect.signature(fast.first.forward) == inspect.signature(slow.first.forward)


def test_lazy_layers_draw_the_same_weights():
    given, found = example(), []
    for convert in (lambda model: model, fg.accelerate):
        torch.manual_seed(1)
        found.append(convert(Stack().double())(*given))
    assert_close(*found)


@pytest.mark.parametrize("make", [Stack, lambda: pyg.GCN(3, 4, 2, 3), lambda: pyg.GIN(3, 4, 2, 3)])
def test_explanations(make):
    found, (x, edge_index) = [], example()
    for model in pair(make()):
        task = {"mode": "multiclass_classification", "task_level": "node", "return_type": "raw"}
        explainer = Explainer(model.float(), GNNExplainer(3), "model", task, "attributes", "object")
        torch.manual_seed(1)
        explanation = explainer(x.float(), edge_index, index=2)
        scores = torch.tensor(fidelity(explainer, explanation))
        found.append([explanation.node_mask, explanation.edge_mask, scores])
        found[-1] += [
            torch.tensor(get_num_hops(model)),
            *get_embeddings(model, x.float(), edge_index),
        ]
    torch.testing.assert_close(*found)


def test_a_layer_is_still_fused_after_an_explainer_has_run():
    layer = pyg.GCNConv(3, 4).double()
    layer.explain = True
    layer.explain = False
    assert "ran whole" in fg.fusion_report(assert_unchanged(layer, *example()))


@pytest.mark.parametrize("convert", [pyg.to_hetero, lambda *a: pyg.to_hetero_with_bases(*a, 2)])
def test_to_hetero(convert):
    xs = {"a": torch.randn(9, 3), "b": torch.randn(5, 3)}
    edges = {("a", "to", "b"): awkward_edges(9, 5, 20), ("b", "to", "a"): awkward_edges(5, 9, 20)}
    model, found = pair(Stack(pyg.SAGEConv(4, 3)))[0], []
    for each in (model, fg.accelerate(copy.deepcopy(model))):
        torch.manual_seed(1)
        hetero = convert(each, (list(xs), list(edges))).double()
        found.append(outcome(hetero, (xs, edges)))
    assert_all_close(*found)
    assert "not called" not in fg.fusion_report(hetero)


CHANGES = {
    "aggregation": lambda m: setattr(m, "aggr_module", pyg.MaxAggregation()),
    "other aggregation": lambda m: setattr(m, "aggr_module", pyg.SoftmaxAggregation(2.0)),
    "aggregation hook": lambda m: m.aggr_module.register_forward_hook(lambda *a: 2 * a[2]),
    "message hook": lambda m: m.register_message_forward_hook(lambda *a: a[2].sin()),
    "message pre-hook": lambda m: m.register_message_forward_pre_hook(
        lambda _, given: given[0] | {"x_j": given[0]["x_j"] + 1}
    ),
    "aggregate hook": lambda m: m.register_aggregate_forward_hook(lambda *a: a[2] + 1),
    "propagate pre-hook": lambda m: m.register_propagate_forward_pre_hook(
        lambda _, given: (given[0].flip(0), *given[1:])
    ),
    "projection hooks": lambda m: [
        c.register_forward_hook(lambda *a: 2 * a[2]) for c in m.modules() if type(c) is pyg.Linear
    ],
    "message": lambda m: setattr(m, "message", lambda x_j, **_: 3 * x_j),
    "update": lambda m: setattr(m, "update", torch.sin),
    "aggregate": lambda m: setattr(m, "aggregate", lambda x, **_: x[:9]),
    "flow": lambda m: setattr(m, "flow", "target_to_source"),
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("kind", [pyg.GCNConv, pyg.SAGEConv, pyg.GraphConv])
@pytest.mark.parametrize("early", [False, True])
def test_a_change_to_a_layer_takes_effect(kind, change, early):
    slow, given = kind(3, 4).double(), example()
    fast = copy.deepcopy(slow) if early else fg.accelerate(copy.deepcopy(slow))
    CHANGES[change](slow), CHANGES[change](fast)
    assert_close(fg.accelerate(fast)(*given), slow(*given))


def test_a_patched_class_takes_effect(monkeypatch):
    (slow, fast), given = pair(pyg.SAGEConv(3, 4)), example()
    monkeypatch.setattr(pyg.SAGEConv, "message", lambda self, x_j: x_j.sin())
    assert_close(fast(*given), slow(*given))
    assert_unchanged(slow, *given)


def test_a_pyg_with_different_internals_warns_and_runs_unchanged(monkeypatch):
    def select(self, source, rows):
        return 2 * source.index_select(self.node_dim, rows)

    (slow, earlier), (x, edge_index) = pair(), example()
    monkeypatch.setattr(pyg.MessagePassing, "_index_select", select)
    with pytest.warns(UserWarning, match=r"second \(GraphConv\): this PyG has no .*_index_select"):
        fast = fg.accelerate(copy.deepcopy(slow))
    for model in (fast, earlier):
        assert_close(model(x, fg.Graph(edge_index, num_nodes=9)), slow(x, edge_index))


def test_another_version_of_pyg_runs_its_own_formulas(monkeypatch):
    monkeypatch.setattr(torch_geometric, "__version__", "3.0.0")
    assert "weighted aggregate" in fg.fusion_report(assert_unchanged(pyg.GCNConv(3, 4), *example()))


def saved_and_loaded(model):
    torch.save(model, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)


@pytest.mark.parametrize(
    "duplicate",
    [copy.copy, copy.deepcopy, saved_and_loaded, lambda m: m._replicate_for_data_parallel()],
)
def test_a_copy_is_accelerated_and_independent(duplicate):
    (slow, fast), given = pair(pyg.SimpleConv()), example()
    other = duplicate(fast)
    other.flow = "target_to_source"
    assert_close(fast(*given), slow(*given))
    assert_close(other(*given), slow(given[0], given[1].flip(0)))
    assert "fused: aggregate" in fg.fusion_report(other)


def test_dense_layers_between_graph_layers():
    steps = [Linear(3, 64), (pyg.SimpleConv(), "x, edge_index -> x"), pyg.Linear(64, 64)]
    model = pyg.Sequential("x, edge_index", [(steps[0], "x -> x"), *steps[1:]])
    given = torch.randn(600, 3), torch.randint(600, (2, 900))
    fast = assert_unchanged(model, *given)
    torch.nn.utils.parametrizations.weight_norm(model[0])
    torch.nn.utils.parametrizations.weight_norm(fast[0])
    other = copy.deepcopy(fast)
    torch.nn.init.zeros_(fast[0].bias), torch.nn.init.zeros_(fast[2].weight)
    assert_all_close(outcome(other, given), outcome(model, given))


def test_a_pickle_loads_in_a_new_process_and_importing_needs_no_pyg(tmp_path):
    code = f"""
import sys, torch, fastgraph as fg
fg.accelerate(torch.nn.Linear(2, 2))
assert "torch_geometric" not in sys.modules
model, given, want = torch.load({str(tmp_path / "model")!r}, weights_only=False)
torch.testing.assert_close(model(given[0], fg.Graph(given[1], num_nodes=9)), want)
"""
    model, given = pyg.GraphSAGE(3, 4, 2).double(), example()
    torch.save((fg.accelerate(model), given, model(*given)), tmp_path / "model")
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::torch.jit.TracerWarning")
def test_script_trace_export_and_vmap():
    (slow, fast), (x, edge_index) = pair(Stack(pyg.TransformerConv(4, 4))), example()
    want = slow(x, edge_index)
    assert_close(torch.jit.script(fast)(x, edge_index), want)
    assert_close(torch.jit.trace(fast, (x, edge_index))(x, edge_index), want)
    assert_close(torch.export.export(fast, (x, edge_index)).module()(x, edge_index), want)
    assert_close(torch.vmap(fast, (0, None))(x[None], edge_index)[0], want)
    assert_close(fast(x, edge_index), want)


def test_a_compiled_network_inside_a_layer():
    (slow, fast), given = pair(pyg.EdgeConv(Linear(6, 4))), example()
    fast.nn = torch.compile(fast.nn, fullgraph=True, backend="eager")
    assert_all_close(outcome(fast, given), outcome(slow, given))


@pytest.mark.parametrize("prepared", [False, True])
def test_compiles_once_for_all_sizes(prepared):
    torch.compiler.reset()
    slow, fast = pair(pyg.GraphConv(3, 4) if prepared else pyg.SAGEConv(3, 4))
    fast = torch.compile(fast, fullgraph=True, dynamic=True, backend="eager")
    for call, (nodes, edges) in enumerate([(9, 23), (14, 51)]):
        x, edge_index = torch.randn(nodes, 3), awkward_edges(nodes, nodes, edges)
        graph = fg.Graph(edge_index, num_nodes=nodes) if prepared else edge_index
        with torch.compiler.set_stance("fail_on_recompile" if call else "default"):
            assert_all_close(outcome(fast, (x, graph)), outcome(slow, (x, edge_index)))
