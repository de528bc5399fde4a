"""Fusion takes place: no edges x features tensor, one sort per graph, and a true report."""

import copy

import pytest
import torch
import torch_geometric.nn as pyg
from torch.nn import Linear
from torch.utils._python_dispatch import TorchDispatchMode

import fastgraph as fg
from benchmarks.pyg_layers import LAYERS, dgcnn_block, inputs
from fastgraph.graph import prepare
from tests.compare import assert_close, on_reference
from tests.pyg.compare import outcome
from tests.pyg.small_model import example

pytestmark = pytest.mark.filterwarnings("error:accelerate")


class Largest(TorchDispatchMode):
    """Records the number of elements of the largest tensor that any op returns."""

    size = 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        out = func(*args, **(kwargs or {}))
        if type(out) is torch.Tensor and 0 not in out.stride():
            self.size = max(self.size, out.numel())
        return out


@pytest.mark.parametrize("name", ["DGCNN's block", "GraphConv", "APPNP", "own: diffusion", "ours"])
def test_no_tensor_of_edges_times_features(name):
    if fg.backend() == "reference":
        pytest.skip("the reference builds them")
    layer, names = (
        LAYERS[name](16) if name != "ours" else (fg.nn.EdgeConv(dgcnn_block(16, 16)), "x edges")
    )
    given = inputs(names, torch.randint(40, (2, 2000)), 40, 16)
    with Largest() as largest:
        outcome(fg.accelerate(layer), given, dtype=torch.float32)
    assert largest.size < 2000 * 8


def test_the_report_names_what_was_fused_and_what_built_a_tensor():
    network = torch.nn.Sequential(Linear(6, 4), torch.nn.PReLU())
    model = torch.nn.ModuleDict({"a": pyg.EdgeConv(network), "b": pyg.GCNConv(3, 4)}).double()
    assert fg.fusion_report(model) == "no accelerated layers"
    fg.accelerate(model)["a"](*example())
    assert fg.fusion_report(model).splitlines() == [
        "a (EdgeConv)",
        "  fused: linear on nodes, aggregate_edges",
        "  built: [30, 4] for prelu",
        "b (GCNConv)",
        "  not called yet",
    ]


def test_edges_are_sorted_once_for_all_layers_and_steps(monkeypatch):
    sorts, sort = [], prepare.sort_edges
    monkeypatch.setattr(prepare, "sort_edges", lambda *a: sorts.append(1) or sort(*a))
    layers = torch.nn.ModuleList([pyg.SAGEConv(3, 3), pyg.APPNP(2, 0.1), pyg.LEConv(3, 3)]).double()
    fast, (x, edge_index) = fg.accelerate(copy.deepcopy(layers)), example()
    for step in range(4):
        if step == 2:
            edge_index.numpy()[1, :9] = range(9)
        for ours, theirs in zip(fast, layers, strict=True):
            assert_close(ours(x, edge_index), theirs(x, edge_index))
        assert len(sorts) == (2 if step < 2 else 4)  # with and without APPNP's self loops


@pytest.mark.parametrize("aggr", ["max", "min", "mean"])
@pytest.mark.parametrize("training", [True, False])
def test_our_edge_convs_follow_the_same_rules(backend, aggr, training):
    network = dgcnn_block(3, 4).train(training)
    network[0], network[1].weight.data = fg.nn.Linear(6, 4), torch.tensor([1.0, -2, 0.5, -1])
    x = torch.randn(12, 3)
    theirs, ours = pyg.EdgeConv(None, aggr), fg.nn.DynamicEdgeConv(None, 3, aggr)
    theirs.nn, ours.nn = network.double(), copy.deepcopy(network).float().to(backend.device)
    with on_reference():
        want = outcome(theirs, (x, fg.knn_graph(x, 3, loop=True)))
    got = outcome(ours, [x.to(backend.device)], dtype=torch.float32)
    for a, b in zip(got, want, strict=True):
        assert_close(a, b)
