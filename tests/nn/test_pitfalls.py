"""Inputs on which other libraries go wrong, through the calls that a PyG user makes."""

import pytest
import torch
from torch.nn import Linear

import fastgraph as fg
from fastgraph.dispatch.backends import CPU_BACKENDS
from tests.compare import assert_close
from tests.graphs import awkward_edges
from tests.nn.oracle import assert_same, twins

LAYERS = {
    "cheb": lambda: fg.nn.ChebConv(2, 3, 3),
    "gcn": lambda: fg.nn.GCNConv(2, 3),
    "gat": lambda: fg.nn.GATConv(2, 3, dropout=0.3),
    "gatv2": lambda: fg.nn.GATv2Conv(2, 3, dropout=0.3),
    "sage": lambda: fg.nn.SAGEConv(2, 3),
    "gin": lambda: fg.nn.GINConv(Linear(2, 3), aggr="mean"),
    "edge": lambda: fg.nn.EdgeConv(Linear(4, 3), "mean"),
}
WEIGHTED = ["cheb", "gcn"]


def neighbors(backend, x, k, batch=None, **options):
    """Each point's list of neighbours."""
    batch = batch if batch is None else batch.to(backend.device)
    source, target = fg.knn_graph(x.to(backend.device), k, batch, **options).cpu()
    return [source[target == i].tolist() for i in range(len(x))]


def exact(x, k):
    distance = (x.double()[:, None] - x.double()).square().sum(-1).fill_diagonal_(torch.inf)
    return distance.argsort(dim=1, stable=True)[:, :k].tolist()


def run(backend, layer, *inputs, **options):
    inputs = [x.to(backend.device) for x in inputs]
    return layer.to(backend.device)(*inputs, **options).cpu()


@pytest.mark.parametrize(("centre", "spread"), [([1e4] * 8, 1.0), ([48.85, 2.35], 0.01)])
def test_points_far_from_the_origin(backend, centre, spread):
    x = torch.tensor(centre) + spread * torch.randn(40, len(centre))
    assert neighbors(backend, x, 4) == exact(x, 4)


def test_three_identical_points(backend):
    assert neighbors(backend, torch.ones(3, 2), 1) == [[1], [0], [0]]


@pytest.mark.parametrize(("points", "k"), [(110, 105), (4, 10), (4, 10**9), (4, 0), (1, 3), (0, 3)])
def test_any_k_and_any_number_of_points(backend, points, k):
    x = torch.randn(points, 3)
    assert neighbors(backend, x, k) == exact(x, min(k, max(points - 1, 0)))


def test_an_empty_graph_in_a_batch(backend):
    batch = torch.tensor([0, 0, 2, 2, 4])
    assert neighbors(backend, torch.randn(5, 2), 3, batch) == [[1], [0], [3], [2], []]


def test_a_nan_row_affects_no_other(backend):
    x = torch.randn(12, 3)
    x[11, 1] = torch.nan
    assert neighbors(backend, x, 3) == [*exact(x[:11], 3), []]
    assert fg.topk_neighbors(x.to(backend.device), 3).score[11].isnan().all()
    layer = fg.nn.DynamicEdgeConv(Linear(6, 2), 3)
    assert_close(run(backend, layer, x)[:11], run(backend, layer, x[:11]))


def test_a_zero_vector_under_cosine(backend):
    x = torch.tensor([[0.0, 0], [1, 0], [1, 1], [-1, 0]], requires_grad=True)
    assert neighbors(backend, x, 1, cosine=True) == [[1], [2], [1], [0]]
    score = fg.topk_neighbors(x.to(backend.device), 3).score
    score.sum().backward()
    assert (score[0] == 0).all() and x.grad.isfinite().all()


@pytest.mark.parametrize(("dtype", "scale"), [(torch.float16, 100), (torch.float32, 1e6)])
def test_large_distances_lose_no_edge(backend, dtype, scale):
    x = (torch.randn(20, 16) * scale).to(dtype)
    assert neighbors(backend, x, 5) == exact(x, 5)


def test_an_unsorted_batch_and_strided_points(backend):
    x, batch = torch.randn(6, 40).T[::2, ::2], torch.arange(20) % 2
    want = [[2 * j + i % 2 for j in exact(x[i % 2 :: 2], 3)[i // 2]] for i in range(20)]
    assert neighbors(backend, x, 3, batch) == want


@pytest.mark.parametrize("name", WEIGHTED)
@pytest.mark.parametrize("weight", [torch.zeros(20), torch.linspace(-1, 0.5, 20)])
def test_zero_and_negative_weights_give_finite_results(backend, name, weight):
    weight, x = weight.clone().requires_grad_(), torch.randn(6, 2, requires_grad=True)
    out = run(backend, LAYERS[name](), x, awkward_edges(6, 6, 20), weight)
    gradients = torch.autograd.grad(out.square().sum(), [x, weight])
    assert all(t.isfinite().all() for t in (out, *gradients))


def test_degrees_may_sum_absolute_weights(backend):
    edge_index, weight, x = torch.tensor([[0, 1], [1, 0]]), torch.tensor([-3.0, -3]), torch.eye(2)
    graph = fg.Graph(edge_index, weight, absolute_degrees=True).to(backend.device)
    gcn = fg.nn.GCNConv(2, 2)
    torch.nn.init.eye_(gcn.lin.weight)
    assert_close(run(backend, gcn, x, graph), torch.tensor([[1, -3], [-3, 1]]) / 4)
    for normalization in ("sym", "rw"):
        terms = fg.chebyshev_basis(x.to(backend.device), graph, 2, normalization=normalization)
        assert_close(terms[1], x.flip(0))


def test_a_zero_weight_among_others_has_pygs_gradient(backend):
    edge_index, weight = torch.tensor([[0, 2, 1], [1, 1, 0]]), torch.tensor([0.0, 1, 2])
    assert_same(backend, twins("GCNConv", 2, 3), torch.randn(3, 2), edge_index, weight)


def test_of_two_weighted_loops_the_last_counts_and_gets_the_gradient(backend):
    edge_index = torch.tensor([[0, 1, 0], [0, 0, 0]])
    theirs, ours = twins("GCNConv", 2, 3)
    x, weight = torch.randn(2, 2), torch.tensor([5.0, 1, 2], requires_grad=True)
    out = run(backend, ours.float(), x, edge_index, weight)
    assert_close(out, theirs(x.double(), edge_index, weight.double()))
    out.sum().backward()
    assert weight.grad[0] == 0 and weight.grad[2] != 0


def test_a_node_that_is_nobodys_neighbour_still_receives_messages(backend):
    x = torch.tensor([[0.0], [1], [2], [50]], device=backend.device)
    directed = fg.knn_graph(x, 1)
    assert fg.chebyshev_basis(x, directed, 2)[1, 3] == 0  # PyG's rule
    assert fg.chebyshev_basis(x, directed, 2, degree="mean")[1, 3] != 0
    assert fg.chebyshev_basis(x, fg.topk_graph(x, 1, "euclidean"), 2)[1, 3] != 0


@pytest.mark.parametrize("name", LAYERS)
@pytest.mark.parametrize("nodes", [0, 4])
def test_no_nodes_or_no_edges(backend, name, nodes):
    layer = LAYERS[name]()
    out = run(backend, layer, torch.randn(nodes, 2), awkward_edges(0, 0, 0))
    out.sum().backward()
    assert out.shape == (nodes, 3)
    assert all(t.isfinite().all() for t in (out, *(p.grad for p in layer.parameters())))


def test_no_points_or_no_edges_without_normalisation(backend):
    assert run(backend, fg.nn.DynamicEdgeConv(Linear(4, 3), 2), torch.ones(0, 2)).shape == (0, 3)
    layer = fg.nn.ChebConv(2, 3, 3, normalization=None)
    assert run(backend, layer, torch.randn(4, 2), awkward_edges(0, 0, 0)).isfinite().all()


@pytest.mark.parametrize(
    ("lambda_max", "message"), [(0.0, "must be positive"), (torch.ones(2), "need a batch vector")]
)
def test_a_bad_lambda_max(lambda_max, message):
    with pytest.raises(ValueError, match=f"ChebConv: .*{message}"):
        LAYERS["cheb"]()(torch.ones(4, 2), awkward_edges(4, 4, 5), lambda_max=lambda_max)


@pytest.mark.parametrize("name", LAYERS)
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_a_hub_in_half_precision(backend, name, dtype):
    leaves = torch.arange(1, 301 if backend.emulated else 100_001)
    spokes = torch.stack([leaves, torch.zeros_like(leaves)])
    edge_index, x = torch.cat([spokes, spokes.flip(0)], 1), torch.rand(len(leaves) + 1, 2).to(dtype)
    layer = LAYERS[name]().eval().to(dtype)
    got = run(backend, layer, x, edge_index)[0]
    assert_close(got, run(backend, layer.float(), x.float(), edge_index)[0])


@pytest.mark.parametrize("name", LAYERS)
def test_a_bad_index_or_a_graph_of_another_size(backend, name):
    layer, x = LAYERS[name](), torch.ones(4, 2)
    for bad in (-1, 4, 2**32 + 1):
        for edge in ([[bad], [0]], [[0], [bad]]):
            with pytest.raises(IndexError, match=rf"Conv: node indices .* \[0, 4\), got {bad}"):
                run(backend, layer, x, torch.tensor(edge))
    with pytest.raises(ValueError, match=r"Conv: the graph must have 4 sources .* got 5 and 5"):
        run(backend, layer, x, fg.Graph(awkward_edges(4, 4, 5), num_nodes=5))


@pytest.mark.parametrize("name", ["GATConv", "GATv2Conv"])
def test_bipartite_attention_with_edge_features_and_loops(backend, name):
    """With more targets than sources PyG fails, so it is given the loops ready-made."""
    edge_index, edge_attr = torch.tensor([[1, 1, 0, 1], [0, 0, 3, 1]]), torch.randn(4, 2)
    theirs, ours = twins(name, (3, 2), 2, edge_dim=2)
    theirs.add_self_loops = False
    x = torch.randn(2, 3).double(), torch.randn(4, 2).double()
    with_loops = torch.cat([edge_index[:, :3], torch.tensor([[0, 1], [0, 1]])], 1)
    filled = torch.cat([edge_attr[:3], edge_attr[:2].mean(0, keepdim=True), torch.zeros(1, 2)])
    pair = tuple(side.float().to(backend.device) for side in x)
    edges = edge_index.to(backend.device), edge_attr.to(backend.device)
    got = ours.float().to(backend.device)(pair, *edges)
    assert_close(got, theirs(x, with_loops, filled.double()))


def test_reversed_flow_between_sides_of_different_sizes(backend):
    theirs, ours = twins("SAGEConv", (3, 2), 4)
    ours.flow = "target_to_source"
    x, edge_index = (torch.randn(5, 3), torch.randn(7, 2)), awkward_edges(5, 7, 20)
    assert_same(backend, (theirs, ours), x, edge_index, our_args=(x, edge_index.flip(0)))


def test_edge_attr_without_edge_dim_is_ignored_with_a_warning():
    layer, x, edge_index = fg.nn.GATConv(2, 3), torch.randn(4, 2), awkward_edges(4, 4, 5)
    with pytest.warns(UserWarning, match="GATConv: edge_attr is ignored"):
        assert torch.equal(layer(x, edge_index, torch.ones(5, 2)), layer(x, edge_index))


@pytest.mark.parametrize("name", LAYERS)
def test_the_same_seed_gives_the_same_bits(backend, name):
    results, nodes = [], 12 if backend.emulated else 500
    for _ in range(2):
        torch.manual_seed(5)
        layer, x = LAYERS[name](), torch.randn(nodes, 2, requires_grad=True)
        out = run(backend, layer, x, awkward_edges(nodes, nodes, 8 * nodes, hub=nodes))
        results.append([out, *torch.autograd.grad(out.square().sum(), [x, *layer.parameters()])])
    torch.testing.assert_close(*results, rtol=0, atol=0)


def test_offsets_past_two_to_the_31(backend, tmp_path):
    """The features are a sparse file, of which only the last rows take any disk space."""
    if backend.name not in CPU_BACKENDS:
        pytest.skip("only the CPU kernels can read 8 GB without holding it")
    width, nodes = 2**12, 2**19 + 3
    x = torch.from_file(str(tmp_path / "x"), shared=True, size=nodes * width).view(nodes, width)
    (tmp_path / "x").unlink()
    x[-3:] = last = torch.randn(3, width)
    edge_index = torch.tensor([[nodes - 3, nodes - 2, nodes - 1], [0, 0, 0]])
    for aggr, want in (("mean", last.mean(0)), ("max", last.amax(0))):
        layer = fg.nn.GINConv(torch.nn.Identity(), aggr=aggr)
        assert_close(layer((x, None), edge_index, (nodes, 1))[0], want)
    scores = torch.zeros(nodes, 1), torch.zeros(1, 1)
    assert_close(fg.gat_attention(x[:, None], *scores, edge_index)[0, 0], last.mean(0))
