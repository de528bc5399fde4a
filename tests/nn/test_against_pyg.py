"""Random options and graphs: outputs and every gradient equal PyG's."""

import pytest
import torch
import torch_geometric.nn as pyg
from hypothesis import assume, given
from hypothesis import strategies as st
from torch.nn import BatchNorm1d, Linear, Sequential, Tanh

import fastgraph as fg
from tests.graphs import awkward_edges, graphs
from tests.nn.oracle import assert_same, flags, flows, twins, widths

pytestmark = pytest.mark.filterwarnings("ignore:.*[Ss]parse")

leads = st.sampled_from([(), (), (2,)])
aggregations = st.sampled_from(["add", "sum", "mean", "max", "min"])

fills = st.sampled_from(["mean", "add", "max", "min", "mul", 0.5, torch.tensor([1.0, -2.0])])


def positive(count):
    return torch.rand(count) + 0.1


def square(graph):
    """With the flow reversed, PyG gives a row per sender, so the sides must be equally large."""
    edge_index, nodes = graph[0], min(graph[1:])
    return edge_index[:, (edge_index < nodes).all(0)], nodes, nodes


def network(inputs, hidden, opaque):
    """With `opaque`, it does not start with a dense layer that could be moved before the edges."""
    return Sequential(*[Tanh()] * opaque, Linear(inputs, hidden), Tanh(), Linear(hidden, 2))


def adjacency(edge_index, values, sources, targets, layout):
    shape = (targets, sources, *values.shape[1:])
    matrix = torch.sparse_coo_tensor(edge_index.flip(0), values.double(), shape).coalesce()
    return matrix if layout == torch.sparse_coo else matrix.to_sparse_csr()


@given(
    graphs(),
    st.tuples(widths, widths, st.integers(1, 4), st.sampled_from(["sym", "rw", None])),
    flags("bias", flow=flows),
    flags("weighted", lead=leads, lambda_max=st.sampled_from([None, 3.0, "each"])),
)
def test_cheb(backend, graph, args, options, call):
    edge_index, nodes, _ = graph
    assume((edge_index[0] != edge_index[1]).any())  # otherwise PyG gives NaN or fails
    weight = positive(edge_index.shape[1]) if call["weighted"] else None
    batch, lambda_max = None, call["lambda_max"]
    if lambda_max == "each":
        batch, lambda_max = torch.randint(3, (nodes,)), positive(3) + 2
    x = torch.randn(*call["lead"], nodes, args[0])
    layers = twins("ChebConv", *args, **options)
    assert_same(backend, layers, x, edge_index, weight, batch, lambda_max)


@given(
    graphs(),
    st.tuples(widths, widths),
    flags("improved", "bias", "cached", flow=flows),
    st.sampled_from([{}, {}, {"add_self_loops": False}, {"normalize": False}]),
    flags("weighted", lead=leads),
)
def test_gcn(backend, graph, args, options, loops, call):
    edge_index, nodes, _ = graph
    weight = None
    if call["weighted"]:  # PyG's gradient is wrong for a node with two weighted loops
        own = edge_index[0] == edge_index[1]
        edge_index = torch.cat([edge_index[:, own].unique(dim=1), edge_index[:, ~own]], 1)
        weight = positive(edge_index.shape[1])
    x = torch.randn(*call["lead"], nodes, args[0])
    assert_same(backend, twins("GCNConv", *args, **options, **loops), x, edge_index, weight)


attention_options = flags(
    "concat",
    "add_self_loops",
    "bias",
    "residual",
    heads=st.integers(1, 3),
    negative_slope=st.sampled_from([0.2, -0.5]),
    edge_dim=st.sampled_from([None, 2]),
    fill_value=fills,
)


@pytest.mark.parametrize("name", ["GATConv", "GATv2Conv"])
@given(graphs(), widths, widths, attention_options, flows, flags("weights", "variant"))
def test_attention(backend, name, graph, inputs, outputs, options, flow, call):
    edge_index, nodes, _ = graph
    x = torch.randn(nodes, inputs)
    if call["variant"] and name == "GATConv":
        inputs = (inputs, inputs)
    elif call["variant"]:
        options = options | {"share_weights": True}
    edge_attr = torch.randn(edge_index.shape[1], 2) if options["edge_dim"] else None
    layers = twins(name, inputs, outputs, **options, flow=flow)
    assert_same(backend, layers, x, edge_index, edge_attr, return_attention_weights=call["weights"])


@pytest.mark.parametrize("name", ["GATConv", "GATv2Conv"])
@given(graphs(bipartite=True), st.tuples(widths, widths), attention_options, flows, st.booleans())
def test_bipartite_attention(backend, name, graph, inputs, options, flow, lone):
    edge_index, sources, targets = square(graph) if flow == "target_to_source" else graph
    if options["edge_dim"] and targets > sources:  # PyG cannot reduce the features then
        options = options | {"fill_value": 0.5}
    x, call = (torch.randn(sources, inputs[0]), torch.randn(targets, inputs[1])), {}
    if lone and name == "GATConv":
        x, call = (x[0], None), {"size": (sources, targets)}
    edge_attr = torch.randn(edge_index.shape[1], 2) if options["edge_dim"] else None
    layers = twins(name, inputs, 3, **options, flow=flow)
    assert_same(backend, layers, x, edge_index, edge_attr, **call, return_attention_weights=True)


def features(form, flow, graph, inputs, lead=()):
    """The edges, x and `size` for one tensor, a pair, or a pair without its second."""
    edge_index, sources, targets = square(graph) if flow == "target_to_source" else graph
    first, second = torch.randn(*lead, sources, inputs[0]), torch.randn(*lead, targets, inputs[1])
    if form == "one":
        return edge_index[:, edge_index[1] < sources], first, None
    return edge_index, (first, second if form == "pair" else None), (sources, targets)


forms = st.sampled_from(["one", "one", "pair", "lone"])


@given(
    graphs(bipartite=True),
    st.tuples(widths, widths, widths),
    flags("normalize", "root_weight", "project", "bias"),
    aggregations | st.sampled_from(["mean", ["mean", "max"], pyg.SumAggregation()]),
    st.tuples(forms, flows, leads),
)
def test_sage(backend, graph, sizes, options, aggr, call):
    form, flow, lead = call
    inputs = (sizes[0], sizes[0] if form == "one" else sizes[1])
    edge_index, x, size = features(form, flow, graph, inputs, lead)
    # An output of width one, or of zero, has almost no gradient once it is normalised.
    options = options | {"normalize": options["normalize"] and options["bias"] and sizes[2] > 1}
    layers = twins("SAGEConv", inputs, sizes[2], aggr, **options, flow=flow)
    assert_same(backend, layers, x, edge_index, size)


@given(
    graphs(bipartite=True),
    st.tuples(widths, widths, st.booleans()),
    flags("train_eps", eps=st.sampled_from([0.0, 0.3]), aggr=aggregations),
    st.tuples(forms, flows, leads),
)
def test_gin(backend, graph, sizes, options, call):
    form, flow, lead = call
    edge_index, x, size = features(form, flow, graph, (sizes[0],) * 2, lead)
    layers = twins("GINConv", network(*sizes), **options, flow=flow)
    assert_same(backend, layers, x, edge_index, size)


@given(
    graphs(bipartite=True),
    st.tuples(widths, widths, st.booleans()),
    aggregations,
    st.tuples(st.sampled_from(["one", "pair"]), flows, leads),
)
def test_edge(backend, graph, sizes, aggr, call):
    form, flow, lead = call
    edge_index, x, _ = features(form, flow, graph, (sizes[0],) * 2, lead)
    layers = twins("EdgeConv", network(2 * sizes[0], *sizes[1:]), aggr, flow=flow)
    assert_same(backend, layers, x, edge_index)


def nearest_by_sorting(x, y, k, batch_x, batch_y):
    """[2, E] from points to queries. PyG's own search needs an extension that is not on PyPI."""
    distance = torch.cdist(y.double(), x.double()).masked_fill(batch_y[:, None] != batch_x, 1e9)
    distance, index = distance.sort(dim=1)
    query, rank = (distance[:, :k] < 1e9).nonzero().T
    return torch.stack([index[query, rank], query])


@given(st.integers(2, 12), st.integers(1, 6), aggregations, flags("pair", "batched", "norm"))
def test_dynamic_edge(backend, points, k, aggr, call):
    x = torch.randn(points, 3)
    y = torch.randn(7, 3) if call["pair"] else x
    batch_x = torch.arange(points) % (2 if call["batched"] else 1)
    batch_y = torch.arange(7) % (3 if call["batched"] else 1) if call["pair"] else batch_x
    # With the usual eps, torch's own float32 norm of two close rows is off by up to 3e-4.
    mlp = Sequential(Linear(6, 4), BatchNorm1d(4, eps=0.1) if call["norm"] else Tanh())
    theirs, ours = pyg.EdgeConv(mlp, aggr).double(), twins("EdgeConv", mlp)[1].nn
    ours = fg.nn.DynamicEdgeConv(ours, k, aggr)
    ours.load_state_dict(theirs.state_dict())
    batch = (batch_x, batch_y) if call["pair"] else batch_x
    edge_index = nearest_by_sorting(x, y, k, batch_x, batch_y)
    x = (x, y) if call["pair"] else x
    our_args = (x, batch if call["batched"] else None)
    assert_same(backend, (theirs, ours), x, edge_index, our_args=our_args)


SPARSE = [
    ("GCNConv", (3, 4), {}),
    ("GCNConv", (3, 2), {"improved": True}),
    ("GCNConv", (3, 2), {"normalize": False}),
    ("SAGEConv", (3, 4), {}),
    ("SAGEConv", (3, 2), {"aggr": "sum"}),
    ("GINConv", (network(3, 4, False),), {}),
    ("EdgeConv", (network(6, 4, False),), {}),
    ("GATConv", (3, 2, 2), {}),
    ("GATv2Conv", (3, 2, 2), {"add_self_loops": False}),
]


@pytest.mark.parametrize(("name", "args", "options"), SPARSE)
@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr])
def test_sparse_adjacency(backend, name, args, options, layout):
    matrix = adjacency(awkward_edges(9, 9, 30), positive(30), 9, 9, layout)
    call = {"return_attention_weights": True} if name.startswith("GAT") else {}
    assert_same(backend, twins(name, *args, **options), torch.randn(9, 3), matrix, **call)


@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr])
def test_rectangular_sparse_adjacency_and_its_maximum(backend, layout):
    edge_index = awkward_edges(9, 5, 30).unique(dim=1)
    matrix = adjacency(edge_index, torch.ones(edge_index.shape[1]), 9, 5, layout)
    layers, x = twins("SAGEConv", 3, 4, "max"), (torch.randn(9, 3), None)
    assert_same(backend, layers, x, edge_index, (9, 5), our_args=(x, matrix))


@pytest.mark.parametrize("name", ["GATConv", "GATv2Conv"])
def test_edge_features_in_a_sparse_adjacency(backend, name):
    matrix = adjacency(awkward_edges(9, 9, 30), torch.randn(30, 2), 9, 9, torch.sparse_coo)
    assert_same(backend, twins(name, 3, 2, 2, edge_dim=2), torch.randn(9, 3), matrix)


@pytest.mark.parametrize("args", [("ChebConv", 3, 4, 3), ("GCNConv", 3, 4)])
def test_a_sparse_adjacency_passes_gradients_to_its_values(backend, args):
    edge_index = awkward_edges(9, 9, 30).unique(dim=1)
    edge_index = edge_index[:, edge_index[0] != edge_index[1]]
    theirs, ours = twins(*args)

    class ThroughMatrix(torch.nn.Module):
        def forward(self, x, edge_index, weight):
            return self.layer(x, adjacency(edge_index, weight, 9, 9, torch.sparse_csr).to(x.dtype))

    wrapped = ThroughMatrix()
    wrapped.layer = ours
    weight = positive(edge_index.shape[1])
    assert_same(backend, (theirs, wrapped), torch.randn(9, 3), edge_index, weight)


ON_TOPK = [
    ("ChebConv", (3, 4, 3), {}, "weight"),
    ("GCNConv", (3, 4), {}, "weight"),
    ("GATConv", (3, 2, 2), {}, None),
    ("GATConv", (3, 2, 2), {"edge_dim": 2}, "attr"),
    ("GATv2Conv", (3, 2, 2), {"edge_dim": 2, "flow": "target_to_source"}, "attr"),
    ("SAGEConv", (3, 2), {}, None),
    ("SAGEConv", (3, 2, "max"), {}, None),
    ("GINConv", (network(3, 4, False),), {}, None),
    ("EdgeConv", (Sequential(Linear(6, 4), BatchNorm1d(4)), "mean"), {}, None),
]


@pytest.mark.parametrize(("name", "args", "options", "extra"), ON_TOPK)
@pytest.mark.parametrize("loop", [False, True])
def test_a_topk_graph_with_dead_slots(backend, name, args, options, extra, loop):
    x, batch = torch.randn(11, 3), torch.tensor([0] * 9 + [1] * 2)
    points = x.to(backend.device)
    graph = fg.topk_graph(points, 3, "euclidean", batch.to(backend.device), loop=loop).to("cpu")
    assert graph.num_edges < graph.capacity
    call = {"edge_attr": torch.randn(graph.num_edges, 2)} if extra == "attr" else {}
    theirs, ours = twins(name, *args, **options)
    if extra == "weight":
        bound = {"edge_weight": graph.weight.double()}
        theirs.register_forward_pre_hook(lambda _, args, __: (args, bound), with_kwargs=True)
    assert_same(backend, (theirs, ours), x, graph.edge_index, our_args=(x, graph), **call)
