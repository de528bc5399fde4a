"""An `edge_index` is sorted once. The cache is never stale, and is freed with the tensor."""

import weakref

import pytest
import torch

import fastgraph as fg
from fastgraph.graph import prepare
from tests.graphs import awkward_edges


def test_the_same_edges_are_sorted_once_for_each_size():
    edge_index = awkward_edges(9, 9, 30)
    graph = fg.as_graph(edge_index, (9, 9))
    assert fg.as_graph(edge_index, (9, None)) is graph
    assert fg.as_graph(edge_index, (10, 9)).size == (10, 9)
    with pytest.raises(IndexError):
        fg.as_graph(edge_index, (2, 2))


@pytest.mark.parametrize(
    "change",
    [
        lambda x: x[0].add_(1),
        lambda x: x.numpy().__setitem__((1, 7), 8),
        lambda x: x.data.copy_(x.flip(0)),
        lambda x: setattr(x, "data", x[:, :5].clone()),
    ],
)
def test_changed_edges_are_sorted_again(change):
    edge_index = awkward_edges(9, 9, 30)
    fg.as_graph(edge_index, (9, 9))
    change(edge_index)
    assert torch.equal(fg.as_graph(edge_index, (9, 9)).edge_index, edge_index)


@pytest.mark.parametrize("dtype", [torch.int64, torch.int32])
def test_a_graph_shares_its_edges_with_no_caller(dtype):
    expected = awkward_edges(9, 9, 30)
    given = expected.to(dtype).t().contiguous().t()
    graph = fg.as_graph(given, (9, 9))
    graph.edge_index.zero_()
    assert fg.as_graph(given, (9, 9)) is graph
    given.zero_()
    for edges in (graph.edge_index, graph.t().t().edge_index):
        assert edges.dtype == torch.int64
        assert edges.is_contiguous()
        assert torch.equal(edges, expected)


def test_a_graph_sorted_in_inference_mode_serves_training():
    edge_index, x = awkward_edges(9, 9, 30), torch.ones(9, 1, requires_grad=True)
    with torch.inference_mode():
        fg.aggregate(x, edge_index)
    fg.aggregate(x, edge_index).sum().backward()
    assert torch.equal(x.grad[:, 0], edge_index[0].bincount(minlength=9).float())


def test_the_cache_is_bounded_and_frees_an_entry_with_its_tensor():
    edge_index = awkward_edges(9, 9, 30)
    columns = weakref.ref(fg.as_graph(edge_index, (9, 9)).incoming.col)
    del edge_index
    assert columns() is None
    many = [awkward_edges(9, 9, 5) for _ in range(100)]
    graphs = [weakref.ref(fg.as_graph(edges, (9, 9))) for edges in many]
    assert 0 < sum(graph() is not None for graph in graphs) <= 64


def test_the_caller_may_change_a_graphs_edge_list():
    graph = fg.Graph(edge_index := awkward_edges(9, 9, 30), num_nodes=9)
    first = prepare.edge_list(graph)
    assert fg.as_graph(first, (9, 9)).incoming is graph.incoming
    first.zero_()
    assert not fg.as_graph(first, (9, 9)).edge_index.any()
    assert torch.equal(prepare.edge_list(graph), edge_index)
