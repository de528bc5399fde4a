"""The builders of a CSR give exactly the same arrays as their plain-torch versions."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import fastgraph as fg
from fastgraph.graph.neighbors import neighbor_graph, scored_graph
from fastgraph.graph.pattern import build_pattern
from tests.compare import assert_close, assert_matches_reference, on_reference

pytestmark = pytest.mark.usefixtures("unwritten_is_nan")


def assert_same_arrays(backend, build, *inputs):
    got = build(*(x if x is None else x.to(backend.device) for x in inputs))
    with on_reference():
        want = build(*inputs)
    for a, b in zip(got, want, strict=True):
        assert a.dtype == b.dtype and torch.equal(a.cpu(), b)


def check_edge_list(backend, rows, cols, edges):
    def build(row, col):
        csr = build_pattern(row, col, rows, cols)
        return *csr[:3], *csr.t()[:3]

    row, col = (torch.randint(-1, size + 1, (edges,)) for size in (rows, cols))
    row[::3], col[1::7] = rows // 2, 2**32  # a hub, and indices that are in range only in 32 bits
    assert_same_arrays(backend, build, row, col)


@given(st.integers(0, 9), st.integers(0, 9), st.integers(0, 40))
def test_small_edge_lists(backend, rows, cols, edges):
    check_edge_list(backend, rows, cols, edges)


# The GPU kernels count up to 2048 edges in 16384 rows, and sort above either.
@pytest.mark.parametrize(
    "sizes", [(70, 300, 2048), (300, 70, 2049), (16385, 5, 130), (16385, 3, 0)]
)
def test_edge_lists_on_either_side_of_sorting(backend, sizes):
    check_edge_list(backend, *sizes)


def choices(rows, cols, k, full=0.5):
    """Distinct columns near each row or, to make hubs, near row 0. A share of rows is `full`."""
    window = min(cols, 3 * k)
    centre = torch.arange(rows)[:, None] * (torch.rand(rows, 1) < 0.7)
    index = (centre - window // 2 + torch.rand(rows, window).argsort(1)[:, :k]) % max(cols, 1)
    index = torch.cat([index, index.new_full((rows, k - index.shape[1]), -1)], 1)
    length = torch.randint(k + 1, (rows, 1)).masked_fill(torch.rand(rows, 1) < full, k)
    return index.masked_fill(torch.arange(k) >= length, -1)


def check_choices(backend, rows, cols, k, symmetric, dtype):
    def build(index, score):
        graph, *values = scored_graph(index, score, cols, symmetric)
        return *graph.incoming[:3], *graph.outgoing[:3], *values

    index = choices(rows, cols, k)
    score = dtype and torch.randn(rows, k, dtype=dtype).masked_fill(index < 0, torch.nan)
    assert_same_arrays(backend, build, index, score)


@given(
    st.integers(0, 9),
    st.none() | st.integers(0, 9),
    st.integers(0, 5),
    st.sampled_from([None, torch.float32, torch.float64]),
)
def test_small_search_results(backend, rows, cols, k, dtype):
    check_choices(backend, rows, rows if cols is None else cols, k, cols is None, dtype)


@pytest.mark.parametrize("symmetric", [False, True])
@pytest.mark.parametrize(("rows", "k"), [(300, 7), (60, 40)])
def test_search_results_that_are_sorted(backend, rows, k, symmetric):
    rows *= 1 if backend.emulated else 16  # enough for several threads
    check_choices(backend, rows, rows, k, symmetric, torch.float32)


def test_a_graph_has_the_choices_in_their_order(backend):
    index = torch.tensor([[2, 0, -1], [-1, -1, -1], [3, 1, 2]], device=backend.device)
    graph = neighbor_graph(index, 4)
    assert graph.size == (4, 3) and graph.weight is None
    assert graph.edge_index.tolist() == [[2, 0, 3, 1, 2], [0, 0, 2, 2, 2]]
    assert graph.t().edge_index.tolist() == [[0, 0, 2, 2, 2], [2, 0, 3, 1, 2]]


def test_a_symmetric_graph_is_the_mean_of_the_choices_and_their_transpose(backend):
    index = choices(20, 20, 4)
    matrix = torch.zeros(20, 21).scatter(1, index % 21, 1.0)[:, :20]
    found = scored_graph(
        index.to(backend.device), torch.ones(20, 4, device=backend.device), 20, True
    )
    graph = found.graph.with_slot_weight(found.share)
    assert graph.num_edges == (matrix + matrix.T).count_nonzero()
    assert torch.equal(graph.to_sparse().to_dense().cpu(), (matrix + matrix.T) / 2)
    assert torch.equal(graph.t().edge_index, graph.edge_index.flip(0))


@pytest.mark.parametrize("symmetric", [False, True])
@pytest.mark.parametrize("options", [{"metric": "dot"}, {"metric": "euclidean", "loop": True}])
def test_the_gradient_of_a_topk_graphs_weights(backend, symmetric, options):
    batch = torch.tensor([4] * 9 + [0] * 2 + [2] * 6)[torch.randperm(17)]

    def weights(x, batch):
        return fg.topk_graph(x, 3, batch=batch, symmetric=symmetric, **options).weight

    assert_matches_reference(backend, weights, torch.randn(17, 3), batch)


def test_a_topk_graph_copies_its_batch_and_exposes_its_weights(backend):
    x = torch.randn(8, 3, device=backend.device, requires_grad=True)
    batch = torch.arange(8, device=backend.device) // 4
    graph = fg.topk_graph(x, 2, batch=batch)
    batch.zero_()
    graph.weight.mul_(0)
    out = fg.aggregate(torch.ones_like(x), graph)
    assert graph.batch.sum() == 4 and graph.absolute_degrees and not out.any()
    assert not torch.autograd.grad(out.sum(), x)[0].any()


@pytest.mark.parametrize("scale", [1e-15, 1.0, 1e15])
def test_gaussian_weights_ignore_the_scale_and_survive_equal_points(backend, scale):
    x = torch.randn(2, 9, 3, device=backend.device)
    x[0], x[1, :4] = x[0, 0].clone(), x[1, 0].clone()
    scaled = (x * scale).requires_grad_()
    graph = fg.topk_graph(scaled, 3, "euclidean", symmetric=False)
    assert_close(graph.weight, fg.topk_graph(x, 3, "euclidean", symmetric=False).weight)
    assert (graph.weight[:27] == 1).all()
    assert torch.autograd.grad(graph.weight.sum(), scaled)[0].isfinite().all()
