"""Unusual tensors, extreme scales and in-place code, which a custom kernel can easily get wrong."""

import weakref

import pytest
import torch

import fastgraph as fg
from tests.compare import assert_close
from tests.graphs import awkward_edges
from tests.nn.oracle import assert_same, results, twins

LAYERS = [("GCNConv", 4, 6), ("ChebConv", 4, 6, 3), ("GATConv", 4, 6), ("SAGEConv", 4, 6, "max")]


@pytest.mark.parametrize("args", LAYERS, ids=lambda args: args[0])
def test_tensors_that_autograd_flags_as_negated_or_zero(args):
    layer = getattr(fg.nn, args[0])(*args[1:])
    x, edge_index = torch.randn(9, 4, requires_grad=True), awkward_edges(9, 9, 30)
    out, grad = layer(x, edge_index), torch.randn(9, 6)
    assert_close(layer(torch._neg_view(-x), edge_index), out)

    def pull(grad):
        return torch.autograd.grad(out, x, grad, retain_graph=True)[0]

    assert_close(pull(torch._neg_view(-grad)), pull(grad))
    assert not pull(torch._efficientzerotensor(9, 6)).any()


@pytest.mark.parametrize("args", LAYERS, ids=lambda args: args[0])
def test_a_backward_frees_the_graph_even_if_the_loss_is_kept(args):
    graph = fg.Graph(awkward_edges(9, 9, 30), num_nodes=9)
    arrays = [weakref.ref(graph.incoming.col), weakref.ref(graph.outgoing.col)]
    loss = getattr(fg.nn, args[0])(*args[1:])(torch.randn(9, 4, requires_grad=True), graph).sum()
    del graph
    loss.backward()
    assert [array() for array in arrays] == [None, None]


@pytest.mark.parametrize("width", [2, 40])
def test_edge_conv_keeps_small_differences_far_from_the_origin(width):
    x = torch.rand(200, width) + 1e4 * torch.randn(2, width).repeat(100, 1)
    edge_index = fg.knn_graph(x, 4)
    theirs, ours = twins("EdgeConv", torch.nn.Linear(2 * width, 5), "mean")
    want = results(theirs, (x, edge_index), {})[2]
    got = results(ours, (x, edge_index), {}, dtype=torch.float32)[2]
    assert_close(got[:, width:], want[:, width:])


@pytest.mark.parametrize(("kind", "inputs"), [(fg.nn.GINConv, 8), (fg.nn.EdgeConv, 16)])
def test_a_residual_added_in_place(kind, inputs):
    layer = kind(torch.nn.Sequential(torch.nn.Linear(inputs, 3), torch.nn.Linear(3, 8)))
    x, edge_index = torch.randn(9, 8, requires_grad=True), awkward_edges(9, 9, 30)
    h = x.clone()
    h += layer(h, edge_index)
    want = torch.autograd.grad((x + layer(x, edge_index)).sum(), x)[0]
    assert_close(torch.autograd.grad(h.sum(), x)[0], want)


def test_weights_as_a_column_or_as_integers(backend):
    x, edge_index, weight = torch.randn(9, 4), awkward_edges(9, 9, 30), torch.randint(1, 4, (30,))
    layers = twins("GCNConv", 4, 6, normalize=False)
    assert_same(backend, layers, x, edge_index, weight)
    assert_same(backend, layers, x, edge_index, weight[:, None].float())


def test_a_narrow_gaussian_on_duplicate_points():
    graph = fg.topk_graph(torch.ones(4, 2), 2, "euclidean", symmetric=False, sigma=1e-30)
    assert (graph.weight == 1).all()
