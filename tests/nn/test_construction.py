"""Arguments, initialisation, checkpoints and lazy sizes."""

import inspect

import pytest
import torch
import torch_geometric.nn as pyg
from torch.nn.utils import prune

import fastgraph as fg
from tests.compare import assert_close
from tests.graphs import awkward_edges

NAMES = [name for name in fg.nn.__all__ if name.endswith("Conv")]
EDGES = torch.tensor([[0, 1, 2], [1, 2, 0]])

SIZED = [
    ("ChebConv", {"K": 3}),
    ("GCNConv", {"bias": False}),
    ("GATConv", {"heads": 2, "edge_dim": 3, "residual": True}),
    ("GATv2Conv", {"heads": 2, "edge_dim": 3, "residual": True, "concat": False}),
    ("GATv2Conv", {"share_weights": True}),
    ("SAGEConv", {"aggr": ["mean", "max"]}),
]


def parameters(function):
    listed = inspect.signature(function).parameters.values()
    return [(p.name, p.default) for p in listed if p.kind == p.POSITIONAL_OR_KEYWORD]


@pytest.mark.parametrize("name", NAMES)
def test_signatures_are_pygs(name):
    ours, theirs = getattr(fg.nn, name), getattr(pyg, name)
    assert parameters(ours.__init__) == parameters(theirs.__init__)
    assert parameters(ours.forward) == parameters(theirs.forward)


@pytest.mark.parametrize("name", ["knn", "knn_graph"])
def test_search_signatures_are_pygs(name):
    assert parameters(getattr(fg, name)) == parameters(getattr(pyg, name))


@pytest.mark.parametrize(
    ("name", "args", "options"),
    [
        *[(name, (5, 4), options) for name, options in SIZED],
        ("GATConv", ((5, 3), 4), {"residual": True}),
        ("SAGEConv", ((5, 3), 4), {"project": True}),
        ("GINConv", (torch.nn.Sequential(torch.nn.Linear(5, 4)), 0.5, True), {}),
        ("EdgeConv", (torch.nn.Sequential(torch.nn.Linear(6, 4)),), {}),
    ],
)
def test_a_seed_gives_pygs_weights_in_pygs_order(name, args, options):
    states = []
    for module in (fg.nn, pyg):
        torch.manual_seed(3)
        layer = getattr(module, name)(*args, **options)
        made = {key: value.clone() for key, value in layer.state_dict().items()}
        layer.reset_parameters()
        again = {key: value.clone() for key, value in layer.state_dict().items()}
        states.append((made, again, list(made), list(dict(layer.named_parameters())), repr(layer)))
    torch.testing.assert_close(states[0][:2], states[1][:2])
    assert states[0][2:] == states[1][2:]


@pytest.mark.parametrize(("name", "options"), SIZED)
def test_lazy_sizes(name, options):
    x, theirs = torch.randn(3, 5), getattr(pyg, name)(5, 4, **options)
    called, loaded = (getattr(fg.nn, name)(-1, 4, **options) for _ in range(2))
    before = list(called.parameters())
    with torch.inference_mode():
        called(x, EDGES)
    called(x, EDGES).sum().backward()
    assert all(a is b for a, b in zip(before, called.parameters(), strict=True))
    assert [p.shape for p in before] == [p.shape for p in theirs.parameters()]
    assert all(0 < p.abs().max() < 1.5 for p in before if p.dim() > 1)
    loaded.load_state_dict(theirs.state_dict())
    assert_close(loaded(x, EDGES), theirs(x, EDGES))


def test_linear_equals_torchs():
    torch.manual_seed(1)
    ours = fg.nn.Linear(5, 3)
    torch.manual_seed(1)
    x, theirs = torch.ones(2, 4, 5), torch.nn.Linear(5, 3)
    assert_close(ours(x), theirs(x))


def test_a_pruned_projection_follows_its_parameter():
    layer, x = fg.nn.GCNConv(5, 4), torch.randn(3, 5)
    prune.l1_unstructured(layer.lin, "weight", 0.5)
    want = 2 * layer(x, EDGES)
    layer.lin.weight_orig.data *= 2
    assert_close(layer(x, EDGES), want)


def test_cached_keeps_the_first_graph_until_a_reset():
    layer, x, weight = fg.nn.GCNConv(5, 4, cached=True), torch.randn(3, 5), torch.rand(3)
    with torch.inference_mode():
        first = layer(x, EDGES, weight)
    weight += 1
    again = layer(x, EDGES[:, :1])
    again.sum().backward()
    assert torch.equal(again, first)
    layer.reset_parameters()
    assert_close(layer(x, EDGES[:, :0]), layer.lin(x))


def test_returned_weights_are_the_ones_used_after_dropout(backend):
    layer = fg.nn.GATConv(3, 2, 2, dropout=0.5).to(backend.device)
    x, edge_index = torch.randn(9, 3).to(backend.device), awkward_edges(9, 9, 30).to(backend.device)
    out, ((source, target), weights) = layer(x, edge_index, return_attention_weights=True)
    messages = (layer.lin(x).view(9, 2, 2)[source] * weights[..., None]).flatten(1)
    assert_close(out, torch.zeros_like(out).index_add(0, target, messages))
    assert 0 < (weights == 0).sum() < weights.numel()
    assert (layer.eval()(x, edge_index, return_attention_weights=True)[1][1] > 0).all()


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: fg.nn.SAGEConv(2, 2, "lstm"), "SAGEConv: aggr must be one of .* got 'lstm'"),
        (lambda: fg.nn.SAGEConv(2, 2, pyg.StdAggregation()), "aggr must be one of .* got 'std'"),
        (lambda: fg.nn.SAGEConv(2, 2, ["sum", "max"], aggr_kwargs={"mode": "sum"}), "aggr_kwargs"),
        (lambda: fg.nn.SAGEConv(-1, 2, project=True), "project=True needs positive in_channels"),
        (lambda: fg.nn.GATConv(2, 2, aggr="max"), "GATConv: aggr must be one of"),
        (lambda: fg.nn.GATConv(2, 2, heads=0), "heads must be between 1"),
        (lambda: fg.nn.GATConv(2, 2, dropout=1.5), "dropout must be between 0 and 1, got 1.5"),
        (lambda: fg.nn.GATv2Conv(2, 2, fill_value="median"), "fill_value must be one of"),
        (lambda: fg.nn.GCNConv(2, 2, flow="up"), "flow must be one of"),
        (lambda: fg.nn.GCNConv(2, 2, decomposed_layers=2), "decomposed_layers must be"),
        (lambda: fg.nn.GCNConv(2, 2, add_self_loops=True, normalize=False), "needs normalize"),
        (lambda: fg.nn.GCNConv(2.5, 2), "in_channels must be an integer, got 2.5"),
        (lambda: fg.nn.ChebConv(2, 2, 0), "K must be between 1"),
        (lambda: fg.nn.DynamicEdgeConv(abs, -1), "k must be between 0"),
    ],
)
def test_an_unsupported_option_raises(make, message):
    with pytest.raises(ValueError, match=message):
        make()


def test_an_unknown_argument_raises():
    with pytest.raises(TypeError, match="haeds"):
        fg.nn.GATConv(2, 2, haeds=3)


X, MATRIX = torch.ones(3, 2), torch.eye(3).to_sparse()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fg.nn.GCNConv(2, 2, node_dim=1)(X, EDGES), "node_dim must be an axis"),
        (lambda: fg.nn.GATConv(2, 2)(X, EDGES, size=(3, 4)), "size must have 3 sources"),
        (lambda: fg.nn.GATConv(2, 2, edge_dim=2)(X, EDGES, X[:2]), r"edge_attr .* \[3, 2\]"),
        (lambda: fg.nn.GATConv(2, 2, edge_dim=3)(X, EDGES, X), r"GATConv: edge_attr .* 3\]"),
        (lambda: fg.nn.GATv2Conv(2, 2)(X, EDGES, X), "edge_attr needs a layer made with edge_dim"),
        (lambda: fg.nn.GATv2Conv(2, 2)((X, None), EDGES), r"x\[1\] must be a tensor"),
        (lambda: fg.nn.GCNConv(2, 2)((X, X), EDGES), "x must be one tensor"),
        (lambda: fg.nn.GCNConv(4, 2)(X, EDGES), r"GCNConv: x must have 4 features, got 2"),
        (lambda: fg.nn.GCNConv(2, 2)(X, EDGES.float()), "edge_index must have an integer type"),
        (lambda: fg.nn.GCNConv(2, 2)(X, EDGES.T), r"edge_index must have shape \[2, E\]"),
        (lambda: fg.nn.GCNConv(2, 2)(X, MATRIX, X[:, 0]), "edge_weight must be None"),
        (lambda: fg.nn.GCNConv(2, 2, flow="target_to_source")(X, MATRIX), "sparse matrix needs"),
        (lambda: fg.nn.SAGEConv(2, 2)((X, X, X), EDGES), "a tensor or a pair, got 3 items"),
        (lambda: fg.nn.SAGEConv(2, 2)(X.long(), EDGES), "x must have a floating-point type"),
        (lambda: fg.nn.GINConv(abs)((X, X[:, :1]), EDGES), r"x\[1\] must have shape \[3, 2\]"),
        (lambda: fg.nn.EdgeConv(torch.nn.Linear(2, 2))(X, EDGES), "nn must take 4 features"),
    ],
)
def test_bad_input_raises(call, message):
    with pytest.raises(ValueError, match=message):
        call()
