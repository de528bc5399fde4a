"""Edge weights of either sign, and weights so small that their inverses overflow."""

import copy

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import fastgraph as fg
from tests.compare import assert_close, on_reference
from tests.graphs import awkward_edges, graphs
from tests.nn.oracle import assert_same, results, twins

WEIGHTED = [
    ("GCNConv", (3, 2), {}),
    ("GCNConv", (3, 4), {"add_self_loops": False}),
    *[("ChebConv", (3, 2, 3, normalization), {}) for normalization in ("sym", "rw", None)],
]


def ring_and_chords(nodes):
    """Six edges reach each node, so that one negative weight leaves its degree positive."""
    node = torch.arange(nodes)
    edges = torch.cat([torch.stack([node, (node + step) % nodes]) for step in (1, 2, 5)], 1)
    return torch.cat([edges, edges.flip(0)], 1)


@pytest.mark.parametrize(("name", "args", "options"), WEIGHTED)
@pytest.mark.parametrize("negative", [-0.2, -4.5], ids=["small", "largest entry"])
def test_signed_weights_give_pygs_result(backend, name, args, options, negative):
    edge_index = ring_and_chords(12)
    weight = 1 + torch.rand(edge_index.shape[1]) / 10
    weight[[0, 6]] = negative
    x, layers = torch.randn(12, 3), twins(name, *args, **options)
    assert layers[0](x.double(), edge_index, weight.double()).isfinite().all()
    assert_same(backend, layers, x, edge_index, weight)


@given(graphs(), st.sampled_from(WEIGHTED))
def test_any_weights_give_a_finite_result_that_is_pygs_wherever_that_is_finite(drawn, case):
    (edge_index, nodes, _), (name, args, options) = drawn, case
    inputs = (torch.randn(nodes + 1, 3), edge_index, torch.randn(edge_index.shape[1]))
    want, got = (results(layer, inputs, {}) for layer in twins(name, *args, **options))
    assert all(t.isfinite().all() for t in got)
    assert_close(got[0], torch.where(want[0].isfinite(), want[0], got[0]))


def test_derived_graphs_keep_absolute_degrees():
    graph = fg.topk_graph(torch.randn(9, 3), 4)
    derived = [graph.t(), graph.to("cpu"), graph.with_weight(-graph.weight), copy.deepcopy(graph)]
    assert all(other.absolute_degrees for other in (graph, *derived))
    assert not fg.Graph(graph.edge_index, graph.weight).absolute_degrees


def with_outliers(width):
    """Points at ever larger distances, alone and in pairs, so that weights take every magnitude."""
    x = torch.randn(400, width)
    x[:40, 0] += 1.08 ** torch.arange(40.0) * torch.arange(1, 41) / 40 * (-1) ** torch.arange(40)
    return x


@pytest.mark.parametrize(("name", "args", "options"), WEIGHTED)
@pytest.mark.parametrize("symmetric", [True, False])
def test_gradients_on_heavy_tailed_points_are_finite(name, args, options, symmetric):
    if name == "ChebConv" and not symmetric:  # PyG's out-degrees leave the Laplacian unbounded
        options = options | {"degree": "mean"}
    layer = getattr(fg.nn, name)(*args, **options)
    for seed in range(12):
        torch.manual_seed(seed)
        x = (
            torch.distributions.StudentT(2 + seed % 3).sample((500, 3))
            if seed
            else with_outliers(3)
        )
        x.requires_grad_()
        layer(x, fg.topk_graph(x, 5, "euclidean", symmetric=symmetric)).square().sum().backward()
        assert x.grad.isfinite().all(), seed


def test_gradients_with_an_outlier_are_those_of_float64():
    for seed in range(8):
        torch.manual_seed(seed)
        x, layer, found = torch.randn(2000, 2), fg.nn.ChebConv(2, 8, 3), []
        for dtype in (torch.float32, torch.float64):
            points = x.to(dtype).detach().requires_grad_()
            out = layer.to(dtype)(points, fg.topk_graph(points, 5, "euclidean"))
            found.append(torch.autograd.grad(out.square().sum(), points)[0])
        assert (found[0] - found[1]).norm() < 1e-4 * found[1].norm()


@pytest.mark.parametrize("name", ["GCNConv", "ChebConv"])
def test_a_tiny_degree_has_the_gradient_of_float64(backend, name):
    edge_index = torch.tensor([[0, 1, 1, 2], [1, 0, 2, 1]])
    inputs = (torch.randn(3, 3), edge_index, torch.tensor([1, 1, 1e-32, 1e-32]))
    layer = (
        fg.nn.ChebConv(3, 2, 3) if name == "ChebConv" else fg.nn.GCNConv(3, 2, add_self_loops=False)
    )
    got = results(layer, inputs, {}, backend.device, torch.float32)
    with on_reference():
        want = results(layer, inputs, {})
    for a, b in zip(got, want, strict=True):
        assert_close(a, b)


def test_editing_a_graphs_weight_changes_it_and_editing_its_batch_does_not():
    x, batch, layer = torch.randn(12, 3), torch.arange(12) // 6, fg.nn.GCNConv(3, 2)
    for graph in (
        fg.topk_graph(x, 2, batch=batch),
        fg.Graph(awkward_edges(12, 12, 30), torch.rand(30), 12),
    ):
        weight = graph.weight.clone()
        weight[::2] = 0
        want = layer(x, graph.with_weight(weight))
        graph.weight[::2] = 0
        assert torch.equal(layer(x, graph), want) and torch.equal(graph.weight, weight)
    graph = fg.topk_graph(x, 2, batch=batch)
    batch.zero_()
    assert graph.batch.tolist() == [0] * 6 + [1] * 6
