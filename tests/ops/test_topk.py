import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import fastgraph as fg
from fastgraph.dispatch import backends
from fastgraph.ops.neighbors.op import find_neighbors
from tests.compare import assert_close, assert_matches_reference

pytestmark = pytest.mark.usefixtures("unwritten_is_nan")
METRICS = ["euclidean", "dot", "cosine"]


def dense_costs(query, base, metric):
    """[Q, N] in float64, lowest best."""
    query, base = query.double(), base.double()
    if metric == "euclidean":
        return torch.cdist(query, base, compute_mode="donot_use_mm_for_euclid_dist").square()
    if metric == "cosine":
        query, base = (torch.nn.functional.normalize(x, eps=1e-300) for x in (query, base))
    return -query @ base.T


def each_search(backend):
    """Forces each CPU search in turn, as `Search` in csrc/common/cpu.h numbers them."""
    if backend.name not in backends.CPU_BACKENDS:
        yield
        return
    kernels = backends.load(backend.name)
    try:
        for kernels.search in (1, 2, 3, 4, 5, 0):
            yield
    finally:
        kernels.search = 0


def assert_exact(backend, x, k, metric, base=None, batch=None, base_batch=None, ties=False):
    """Asserts that the neighbours are the best ones, up to rounding.

    `ties` is for data whose scores are exact. The indices must then be the same too.
    """
    placed = [t if t is None else t.to(backend.device) for t in (x, base, batch, base_batch)]
    points = x if base is None else base
    cost = dense_costs(x, points, metric)
    if base is None:
        cost.fill_diagonal_(torch.inf)
    if batch is not None:
        cost[batch[:, None] != (batch if base is None else base_batch)] = torch.inf
    cost = torch.cat([cost, cost.new_full((len(x), k + 1), torch.inf)], 1)
    best, order = (t[:, :k] for t in cost.sort(dim=1, stable=True))
    for _ in each_search(backend):
        found = find_neighbors("test", *placed[:2], k, metric, *placed[2:], skip_self=base is None)
        index, score = (t.cpu() for t in found)
        assert torch.equal(index < 0, best.isinf())
        if ties:
            assert torch.equal(index, order.masked_fill(best.isinf(), -1))
        ordered = index.sort(1).values
        assert ((ordered[:, 1:] != ordered[:, :-1]) | (ordered[:, 1:] < 0)).all()

        # A distance is accurate relative to itself, and a dot product relative to the two lengths.
        rounding = torch.finfo(score.dtype).eps * (8 + x.shape[1] ** 0.5)
        size = best.nan_to_num(posinf=0) if metric == "euclidean" else 1.0
        if metric == "dot" and len(points):
            size = x.double().norm(dim=1, keepdim=True) * points.double().norm(dim=1).max()
        for got in (
            cost.gather(1, index % cost.shape[1]),
            score if metric == "euclidean" else -score,
        ):
            assert ((got == best) | ((got - best).abs() <= rounding * size)).all()


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize(
    ("points", "width", "k"),
    [(63, 1, 3), (500, 3, 16), (1500, 3, 40), (1025, 10, 5), (700, 65, 20), (400, 300, 150)],
)
def test_random_points(backend, metric, points, width, k):
    points = min(points, 70 + k) if backend.emulated else points
    for dtype in backend.dtypes:
        assert_exact(backend, torch.randn(points, width).to(dtype), k, metric)


AWKWARD = {
    "offset": lambda x: x + 1e4,
    "latitudes": lambda x: x * 1e-2 + 52.5,
    "far clusters": lambda x: x + 1e4 * torch.randn(4, x.shape[1]).repeat(len(x) // 4, 1),
    "outlier": lambda x: torch.cat([x[1:], x[:1] * 1e9]),
    "sorted": lambda x: x.abs().cumsum(0),
    "tiny": lambda x: x * 1e-15,
    "huge": lambda x: x * 1e15,
    "mixed lengths": lambda x: x * (torch.randn(len(x), 1) * 4).exp(),
    "strided": lambda x: x.T.contiguous().T,
}


@pytest.mark.parametrize("kind", AWKWARD)
@pytest.mark.parametrize("width", [2, 24])
def test_awkward_points(backend, kind, width):
    x = AWKWARD[kind](torch.randn(80 if backend.emulated else 1200, width))
    for metric in METRICS:
        assert_exact(backend, x, 7, metric)


@pytest.mark.parametrize("metric", ["euclidean", "dot"])
@pytest.mark.parametrize(("width", "levels"), [(1, 1), (2, 3), (3, 9), (12, 1), (12, 2)])
def test_ties_go_to_the_lower_index(backend, metric, width, levels):
    x = torch.randint(levels, (90 if backend.emulated else 1300, width)).float()
    assert_exact(backend, x, 9, metric, ties=True)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize(("queries", "width"), [(3, 3), (3, 40), (300, 3), (300, 40)])
def test_queries_against_other_points(backend, metric, queries, width):
    queries, points = (min(queries, 20), 1500) if backend.emulated else (queries, 9000)
    x, base = torch.randn(queries, width) * 3, torch.randn(points, width)
    assert_exact(backend, x, 10, metric, base)


@given(
    st.lists(st.integers(0, 45), min_size=1, max_size=4),
    st.integers(1, 20),
    st.integers(0, 50),
    st.sampled_from(["euclidean", "dot"]),
    st.booleans(),
    st.booleans(),
)
def test_ragged_batches(backend, sizes, width, k, metric, shuffled, separate):
    torch.manual_seed(sum(sizes) + k)

    def draw(sizes):
        batch = torch.arange(len(sizes)).repeat_interleave(torch.tensor(sizes))
        batch = batch[torch.randperm(len(batch))] if shuffled else batch
        return torch.randint(-4, 5, (len(batch), width)).float(), batch

    (x, batch), (base, base_batch) = draw(sizes), draw(sizes[::-1]) if separate else (None, None)
    assert_exact(backend, x, k, metric, base, batch, base_batch, ties=True)


def test_graphs_of_very_different_sizes(backend):
    sizes = torch.tensor([3, 140, 1, 70] if backend.emulated else [3, 1400, 1, 200, 40, 700])
    batch = torch.arange(len(sizes)).repeat_interleave(sizes)
    for width in (3, 17):
        assert_exact(backend, torch.randn(len(batch), width), 6, "euclidean", batch=batch)


def test_k_near_the_number_of_points(backend):
    points = 140 if backend.emulated else 400
    for width in (2, 9):
        x = torch.randint(-9, 9, (points, width)).float()
        assert_exact(backend, x, points - 3, "euclidean", ties=True)


@pytest.mark.parametrize("shape", [(3, 9, 4), (0, 9, 4), (3, 0, 4), (2, 1, 4)])
def test_dense_batches_index_their_own_graph(backend, shape):
    x = torch.randn(shape, device=backend.device)
    index, score = fg.topk_neighbors(x, 10, loop=True)
    assert index.shape == score.shape == (*shape[:2], 10)
    for graph in range(shape[0]):
        assert torch.equal(index[graph], fg.topk_neighbors(x[graph], 10, loop=True).index)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("width", [3, 20])
def test_rows_that_are_not_finite_affect_no_other(backend, metric, width):
    x = torch.randn(70 if backend.emulated else 1100, width, device=backend.device)
    dirty = torch.cat([x[:2], x])
    dirty[0, 1], dirty[1, 0] = torch.nan, torch.inf
    for _ in each_search(backend):
        index, score = fg.topk_neighbors(dirty.requires_grad_(), 4, metric)
        assert torch.equal(index[2:] - 2, fg.topk_neighbors(x, 4, metric).index)
        assert (index[:2] == -1).all() and score[:2].isnan().all()
    score[2:].sum().backward()
    assert dirty.grad[2:].isfinite().all()


def test_zero_vectors_have_similarity_zero(backend):
    x = torch.tensor([[1.0, 0], [0, 0], [1, 1], [-1, 0]], device=backend.device).requires_grad_()
    index, score = fg.topk_neighbors(x, 3)
    assert index[:2].tolist() == [[2, 1, 3], [0, 2, 3]]
    assert (score[1] == 0).all() and score[0, 1] == 0
    assert torch.autograd.grad(score.sum(), x)[0].isfinite().all()


def test_half_precision_distances_do_not_overflow(backend):
    assert_exact(backend, (torch.randn(40, 30) * 100).half(), 5, "euclidean")


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("offset", [0, 1e4])
def test_gradients(backend, metric, offset):
    x, base = torch.randn(2, 15, 5) + (offset if metric == "euclidean" else 0)

    def scores(x, base):
        own = fg.topk_neighbors(x, 20, metric).score
        return own[:, :3], own[:, :14], find_neighbors("test", x, base, 4, metric).score

    assert_matches_reference(backend, scores, x, base)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("loop", [False, True])
@pytest.mark.parametrize("tied", [False, True])
def test_graph_is_the_mean_of_the_matrix_and_its_transpose(backend, metric, loop, tied):
    x = (torch.randint(3, (30, 3)).float() if tied else torch.randn(30, 3)).to(backend.device)
    batch = torch.tensor([5] * 20 + [1] * 2 + [9] * 8)[torch.randperm(30)].to(backend.device)
    index, score = fg.topk_neighbors(x, 4, metric, batch, loop)
    found = index >= 0
    if metric == "euclidean":
        sigma = torch.stack([score[batch == b][found[batch == b]].sqrt().mean() for b in batch])
        score = torch.exp(-score / (2 * sigma[:, None].clamp_min(1e-9) ** 2))
    matrix = x.new_zeros(30, 31).scatter(1, index % 31, score)[:, :30].T  # [source, target]
    directed = fg.topk_graph(x, 4, metric, batch, symmetric=False, loop=loop)
    assert_close(directed.to_sparse().to_dense(), matrix)
    graph = fg.topk_graph(x, 4, metric, batch, loop=loop)
    assert_close(graph.to_sparse().to_dense(), (matrix + matrix.T) / 2)
    assert graph.edge_index.unique(dim=1).shape[1] == graph.num_edges  # mutual edges are merged


@pytest.mark.parametrize("metric", METRICS)
def test_gradients_from_the_graph_through_a_convolution(backend, metric):
    def call(x):
        return fg.chebyshev_basis(x, fg.topk_graph(x, 3, metric), 3)

    assert_matches_reference(backend, call, torch.rand(2, 12, 5))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"k": -1}, "k must be between 0"),
        ({"k": 2**30}, "points x k must be at most"),
        ({"metric": "l1"}, "metric must be one of"),
        ({"x": torch.ones(5)}, r"x must be \[N, D\] or \[B, N, D\]"),
        ({"x": torch.ones(5, 2, dtype=torch.long)}, "floating-point"),
        ({"batch": torch.zeros(5)}, "batch must have an integer type"),
        ({"batch": torch.zeros(4, dtype=torch.long)}, r"batch must have shape \[5\]"),
    ],
)
def test_bad_input(options, message):
    with pytest.raises(ValueError, match=f"topk_neighbors: .*{message}"):
        fg.topk_neighbors(**{"x": torch.randn(5, 2), "k": 2} | options)


def test_a_dot_product_that_overflows_hides_no_other_point(backend):
    if backend.name not in backends.CPU_BACKENDS:
        pytest.skip("compares the CPU's searches")
    x = torch.randint(-8, 9, (700, 2)).float()
    x[::50] *= 2.0**100
    x[7, 0] = torch.inf
    x[::50, 1] = 0  # each sum has at most one huge term, so its order cannot matter
    direct, *others = (fg.topk_neighbors(x, 4, "dot").index for _ in each_search(backend))
    assert (direct[1:7] >= 0).all()
    assert all(torch.equal(index, direct) for index in others)
