"""Every PyG layer gives the same results after `accelerate`, however it is called."""

import copy

import pytest
import torch
import torch_geometric.nn as pyg
from torch_geometric import EdgeIndex

import fastgraph as fg
from benchmarks.pyg_layers import LAYERS, inputs
from tests.graphs import awkward_edges
from tests.pyg.compare import assert_all_close, assert_unchanged, outcome

NODES, WIDTH = 11, 8
each_layer = pytest.mark.parametrize("name", LAYERS)


def example(name):
    layer, names = LAYERS[name](WIDTH)
    edge_index = awkward_edges(NODES, NODES, 50)
    return layer.double(), inputs(names, edge_index, NODES, WIDTH), names.split()


def test_every_conv_is_listed():
    need_extensions = {"DynamicEdgeConv", "GravNetConv", "XConv", "SplineConv", "PANConv"}
    tested_elsewhere = {"WLConv", "MeshCNNConv"}  # in test_arguments.py
    others = {"MessagePassing", "FusedGATConv", *need_extensions, *tested_elsewhere}
    names = {name for name in pyg.conv.__all__ if not name.startswith("CuGraph")}
    assert names - others - set(LAYERS) == set()


@each_layer
def test_outputs_and_gradients(name):
    layer, given, _ = example(name)
    fast = assert_unchanged(layer, *given)
    assert [type(m) for m in fast.modules()] == [type(m) for m in layer.modules()]
    assert list(fast.state_dict()) == list(layer.state_dict()) and repr(fast) == repr(layer)
    with torch.inference_mode():
        assert_all_close(outcome(fast.eval(), given), outcome(layer.eval(), given))


@each_layer
def test_a_graph_in_place_of_edge_index(name):
    layer, given, names = example(name)
    fast, other = fg.accelerate(copy.deepcopy(layer)), []
    for kind, x in zip(names, given, strict=True):
        if kind == "edge_kinds":
            x = {key: fg.Graph(edges, num_nodes=NODES) for key, edges in x.items()}
        other.append(fg.Graph(x, num_nodes=NODES) if kind == "edges" else x)
    assert_all_close(outcome(fast, other), outcome(layer, given))


@each_layer
def test_reversed_flow_and_pygs_edge_index_class(name):
    layer, given, names = example(name)
    for module in layer.modules():
        if isinstance(module, pyg.MessagePassing) and name != "HypergraphConv":
            module.flow = "target_to_source"
    assert_unchanged(layer, *given)
    if name not in ("HypergraphConv", "DirGNNConv"):
        size = (NODES, NODES)
        pairs = zip(names, given, strict=True)
        assert_unchanged(
            layer, *(EdgeIndex(x, sparse_size=size) if n == "edges" else x for n, x in pairs)
        )


@each_layer
@pytest.mark.parametrize("change", ["inputs", "output", "inputs of a frozen layer"])
def test_in_place_changes_that_pyg_allows_after_the_call_still_work(name, change):
    layer, given, _ = example(name)
    layer.requires_grad_("frozen" not in change)

    def call(model, *given):
        given = [x * 1 if torch.is_tensor(x) and x.is_floating_point() else x for x in given]
        out = model(*given)
        for x in [out] if change == "output" else given:
            if torch.is_tensor(x) and x.is_floating_point():
                x.mul_(2)
        return out

    try:
        outcome(copy.deepcopy(layer), given, call)
    except RuntimeError as error:
        assert "inplace" in str(error)
    else:
        assert_unchanged(layer, *given, call=call)


@each_layer
def test_autocast(name):
    layer, given, _ = example(name)
    call = torch.autocast("cpu", torch.bfloat16)(lambda model, *given: model(*given))
    fast = fg.accelerate(copy.deepcopy(layer.float()))
    exact = outcome(copy.deepcopy(layer), given, dtype=torch.float32)[0]
    try:
        want = outcome(layer, given, call, torch.float32)[0]
    except RuntimeError:
        pytest.skip("PyG's own layer fails under autocast")
    got = outcome(fast, given, call, torch.float32)[0]
    assert got.dtype == want.dtype
    assert (got - exact).abs().max() <= 3 * (want - exact).abs().max() + 1e-2 * exact.abs().max()
