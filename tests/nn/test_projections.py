"""A projection that is hooked, patched or replaced is called as PyG calls it, at every size."""

import pytest
import torch
import torch_geometric.nn as pyg
from torch.nn import Linear, Sequential, Tanh
from torch.utils.flop_counter import FlopCounterMode

import fastgraph as fg
from tests.compare import assert_close
from tests.graphs import awkward_edges
from tests.nn.oracle import results, twins

# Each has fewer outputs than inputs, so a plain projection would be moved before the edges.
LAYERS = {
    "ChebConv": ((6, 2, 3), ["lins.0", "lins.1"]),  # PyG skips the hooks of later ones
    "GCNConv": ((6, 2), ["lin"]),
    "SAGEConv": ((6, 2), ["lin_l", "lin_r"]),
    "GINConv": ((Sequential(Linear(6, 2), Tanh()),), ["nn.0"]),
    "EdgeConv": ((Sequential(Linear(12, 2), Tanh()), "mean"), ["nn.0"]),
    "GATConv": ((6, 2, 2), ["lin"]),
    "GATv2Conv": ((6, 2, 2), ["lin_l", "lin_r"]),
}
PROJECTIONS = [(name, path) for name, (_, paths) in LAYERS.items() for path in paths]


def hook_output(layer, path):
    layer.get_submodule(path).register_forward_hook(lambda _, args, out: out.sin() + args[0].mean())


def hook_input(layer, path):
    layer.get_submodule(path).register_forward_pre_hook(lambda _, args: args[0].cos())


def patch_instance(layer, path):
    module = layer.get_submodule(path)
    module.forward = lambda x, forward=module.forward: forward(x).square()


def wrap(layer, path):
    layer.set_submodule(path, Sequential(layer.get_submodule(path), Tanh()))


def replace_by_one_with_a_bias(layer, path):
    torch.manual_seed(2)
    layer.set_submodule(path, Linear(*layer.get_submodule(path).weight.shape[::-1]))


def shadow_weight(layer, path):
    module = layer.get_submodule(path)
    vars(module)["weight"] = module.weight.detach() * 2


def assert_agree(theirs, ours, nodes):
    inputs = (torch.randn(nodes, 6), awkward_edges(nodes, nodes, 3 * nodes))
    for got, want in zip(results(ours, inputs, {}), results(theirs, inputs, {}), strict=True):
        assert_close(got, want)


@pytest.mark.parametrize(("name", "path"), PROJECTIONS)
@pytest.mark.parametrize(
    "change",
    [hook_output, hook_input, patch_instance, wrap, replace_by_one_with_a_bias, shadow_weight],
)
def test_a_changed_projection_is_called(name, path, change):
    layers = twins(name, *LAYERS[name][0])
    for layer in layers:
        change(layer, path)
    for nodes in (9, 3000):
        assert_agree(*layers, nodes)


@pytest.mark.parametrize("name", LAYERS)
@pytest.mark.parametrize("ours", [Linear, fg.nn.Linear])
def test_a_patched_class_is_called(name, ours, monkeypatch):
    layers = twins(name, *LAYERS[name][0])
    for kind in (ours, pyg.Linear):
        monkeypatch.setattr(kind, "forward", lambda self, x, f=kind.forward: f(self, x).sin())
    assert_agree(*layers, 9)


@pytest.mark.parametrize(("name", "path"), PROJECTIONS)
def test_a_global_hook_sees_each_projection(name, path):
    layer, seen = twins(name, *LAYERS[name][0])[1].float(), []
    with torch.nn.modules.module.register_module_forward_hook(lambda m, *_: seen.append(m)):
        layer(torch.randn(9, 6), awkward_edges(9, 9, 20))
    assert seen.count(layer.get_submodule(path)) == 1


@pytest.mark.parametrize("nodes", [10, 3000])
def test_flops_are_counted(backend, nodes):
    if backend.emulated and nodes > 10:
        pytest.skip("too large to emulate")
    x, edge_index = torch.randn(nodes, 8), awkward_edges(nodes, nodes, 3 * nodes)
    with FlopCounterMode(display=False) as counter:
        fg.nn.SAGEConv(8, 16).to(backend.device)(
            x.to(backend.device), edge_index.to(backend.device)
        )
    over_edges = 0 if backend.name == "reference" else 2 * edge_index.shape[1] * 8
    assert counter.get_total_flops() == 2 * (2 * nodes * 8 * 16) + over_edges


@pytest.mark.parametrize("method", ["message", "update", "edge_update", "aggregate"])
@pytest.mark.parametrize("name", ["GCNConv", "GATConv", "EdgeConv", "Layer"])
def test_a_method_that_would_be_ignored_is_refused(name, method):
    base, own = getattr(fg.nn, name), {method: lambda self, x: x}
    for bases, body in (((base,), own), ((type("Mixin", (), own), base), {})):
        with pytest.raises(TypeError, match=f"Mine defines {method}, .*accelerate"):
            type("Mine", bases, body)
