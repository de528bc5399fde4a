"""Accelerated layers accept each of PyG's options and input forms, and a `Graph`."""

import pytest
import torch
import torch_geometric
import torch_geometric.nn as pyg
from torch.nn import Linear
from torch_geometric.utils import to_torch_csr_tensor

import fastgraph as fg
from tests.compare import assert_close
from tests.graphs import awkward_edges
from tests.pyg.compare import assert_unchanged
from tests.pyg.small_model import example, pair

pytestmark = pytest.mark.filterwarnings("error:accelerate")


@pytest.mark.parametrize("kind", [pyg.GCNConv, pyg.GraphConv, pyg.TAGConv, pyg.SAGEConv])
def test_the_weights_of_a_graph_are_passed_as_edge_weight(kind):
    (slow, fast), (x, edge_index), weight = pair(kind(3, 4)), example(), torch.rand(30).double()
    want = slow(x, edge_index, *[weight][: kind is not pyg.SAGEConv])
    graph = fg.Graph(edge_index, weight, 9)
    assert_close(fast(x, graph), want)
    assert_close(fast(x=x, edge_index=graph), want)
    assert_close(fast(x, graph, None), want)
    with pytest.raises(ValueError, match="the graph must have 9 sources"):
        fast(x, fg.Graph(edge_index, num_nodes=10))


def test_graphs_from_a_search():
    x = torch.randn(2, 9, 3).double()
    graph = fg.topk_graph(x, 3, "euclidean")
    for layer in (pyg.GCNConv(3, 4), pyg.GraphConv(3, 4)):
        slow, fast = pair(layer)
        assert_close(
            fast(x.flatten(0, 1), graph), slow(x.flatten(0, 1), graph.edge_index, graph.weight)
        )
    slow, fast = pair(pyg.GINConv(Linear(3, 4)))
    assert_close(fast(x, graph).flatten(0, 1), slow(x.flatten(0, 1), graph.edge_index))


OPTIONS = [
    lambda: pyg.GCNConv(3, 4, improved=True, bias=False),
    lambda: pyg.GCNConv(3, 4, cached=True),
    lambda: pyg.GCNConv(3, 4, decomposed_layers=2),
    lambda: pyg.GCNConv(3, 4, normalize=False, aggr="max"),
    lambda: pyg.ChebConv(3, 4, 3, "rw"),
    lambda: pyg.GraphConv(3, 4, "max"),
    lambda: pyg.GATConv(3, 2, 2, edge_dim=1, residual=True),
    lambda: pyg.GATConv(3, 2, 2, concat=False, aggr="mean"),
    lambda: pyg.GATv2Conv(3, 2, 2, edge_dim=1, share_weights=True),
]


@pytest.mark.parametrize("make", OPTIONS)
def test_options_with_values_on_the_edges(make):
    x, edge_index = example()
    edge_index[:, :2] = 0  # two loops on one node
    assert_unchanged(make(), x, edge_index, torch.rand(30) + 0.5)


@pytest.mark.parametrize("kind", [pyg.GATConv, pyg.GATv2Conv, pyg.TransformerConv])
@pytest.mark.parametrize("options", [{}, {"edge_dim": 2, "concat": False}, {"bias": False}])
def test_attention_between_two_sets_of_nodes(kind, options):
    layer = kind((3, 5), 2, 2, **options)
    given = [(torch.randn(9, 3), torch.randn(6, 5)), awkward_edges(9, 6, 30)]
    given += [torch.randn(30, 2)] * ("edge_dim" in options)
    assert_unchanged(layer, *given, call=lambda model, *a: model(*a).relu_())
    assert_unchanged(layer, *given, call=lambda model, *a: model(*a, return_attention_weights=True))


@pytest.mark.parametrize("kind", [pyg.GCNConv, pyg.SAGEConv, pyg.GraphConv, pyg.ARMAConv])
def test_a_batch_on_one_graph_and_a_sparse_matrix(kind):
    x, edge_index = example()
    assert_unchanged(kind(3, 4), torch.randn(2, 9, 3), edge_index)
    matrix = to_torch_csr_tensor(edge_index, torch.ones(30).double(), size=9)
    if kind is not pyg.ARMAConv:
        assert_unchanged(kind(3, 4), x, call=lambda model, x: model(x, matrix))


@pytest.mark.parametrize("kind", [pyg.SAGEConv, pyg.GraphConv])
def test_bad_indices_get_pygs_errors(kind):
    (_, fast), (x, edge_index) = pair(kind(3, 4)), example()
    for index, words in ((9, "larger than 8"), (-1, "negative indices")):
        edge_index[0, 0] = index
        with pytest.raises(IndexError, match=words):
            fast(x, edge_index)


def test_dynamic_edge_conv(monkeypatch):
    monkeypatch.setattr(torch_geometric.typing, "WITH_KNN", True)  # only to construct it
    layer, x = pyg.DynamicEdgeConv(Linear(6, 2), 3, "add").double(), example()[0]
    want = pyg.EdgeConv(layer.nn, "add")(x, fg.knn_graph(x, 3, loop=True))
    assert_close(fg.accelerate(layer)(x), want)


def test_a_matrix_for_each_edge_type():
    given = torch.randn(9, 16), awkward_edges(9, 9, 60), torch.randint(3, (60,))
    for layer in (pyg.FastRGCNConv(16, 4, 3), pyg.RGATConv(16, 2, 3, heads=2)):
        assert "for each edge type" in fg.fusion_report(assert_unchanged(layer, *given))


def test_layers_of_other_kinds():
    edge_index = awkward_edges(9, 9, 30)
    slow, fast, colours = pyg.WLConv(), fg.accelerate(pyg.WLConv()), torch.randint(3, (9,))
    assert torch.equal(fast(colours, fg.Graph(edge_index, num_nodes=9)), slow(colours, edge_index))
    mesh = torch.stack([torch.arange(9).repeat_interleave(4), torch.randint(9, (36,))])
    assert_unchanged(pyg.MeshCNNConv(3, 4), example()[0], mesh, dtype=torch.float32)


@pytest.mark.parametrize("frozen", [False, True])
@pytest.mark.parametrize("kind", [pyg.GCNConv, pyg.SAGEConv, pyg.GATv2Conv])
def test_inputs_that_pyg_does_not_save_may_be_changed(no_product_is_tiny, kind, frozen):
    def call(model, x, y, edge_index, weight):
        x, weight = x * 1, weight.detach() * 1
        out = model(x, edge_index, weight) if kind is pyg.GCNConv else model((x, y), edge_index)
        weight.mul_(2)
        if frozen or kind is pyg.SAGEConv:
            x.mul_(2)
        return out

    x, edge_index = example()
    layer = kind(3, 2).requires_grad_(not frozen)
    assert_unchanged(layer, x, x + 1, edge_index, torch.rand(30), call=call)


@pytest.mark.parametrize("kind", [pyg.GCNConv, lambda *sizes: pyg.ChebConv(*sizes, 2)])
def test_degrees_sum_signed_weights_as_in_pyg(kind):
    (slow, fast), (x, edge_index) = pair(kind(3, 4)), example()
    edge_index = torch.cat([edge_index, edge_index], 1)
    weight = torch.tensor([1.0, -0.3]).double().repeat_interleave(30)
    weight[edge_index[0] == edge_index[1]] = 1
    graph = fg.Graph(edge_index, weight, 9, absolute_degrees=True)
    assert_close(fast(x, graph), slow(x, edge_index, weight))
    torch.nn.utils.parametrize.register_parametrization(fast, "bias", torch.nn.Identity())
    assert_close(fast(x, graph), slow(x, edge_index, weight))
