"""radius, radius_graph, fps, nearest, and top-k between two sets."""

import math
import os
import signal
import threading

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import fastgraph as fg
from fastgraph.dispatch import backends
from fastgraph.ops.neighbors.edges import coordinates
from tests.compare import assert_close, assert_matches_reference, on_reference
from tests.ops.test_topk import METRICS, dense_costs, each_search

pytestmark = pytest.mark.usefixtures("unwritten_is_nan")
cloud_sizes = st.lists(st.integers(0, 40), min_size=1, max_size=3)


def clouds(sizes, width, shuffled=False, levels=9):
    """Points on a grid, whose distances are exact and often tie, and their batch vector."""
    batch = 3 * torch.arange(len(sizes)).repeat_interleave(torch.tensor(sizes))
    batch = batch[torch.randperm(len(batch))] if shuffled else batch
    return torch.randint(levels, (len(batch), width)).float(), batch


def on(backend, *tensors):
    return [t.to(backend.device) for t in tensors]


def pairs_within(x, y, r, batch_x, batch_y, most, skip_self=False):
    """[query, neighbour] pairs, from the whole matrix of distances."""
    cost = (y[:, None].double() - x).square().sum(2)
    cost[(batch_y[:, None] != batch_x) | ~(cost < r * r)] = torch.inf
    if skip_self:
        cost.fill_diagonal_(torch.inf)
    cost, order = (t[:, :most] for t in cost.sort(dim=1, stable=True))
    return torch.stack([cost.isfinite().nonzero()[:, 0], order[cost.isfinite()]])


@settings(max_examples=12)
@given(
    cloud_sizes,
    st.sampled_from([1, 3, 6]),
    st.sampled_from([0, 2, 3, 6.5, math.inf]),
    st.sampled_from([0, 1, 5, 32, None]),
    st.booleans(),
)
def test_radius_keeps_the_nearest_within_it(backend, sizes, width, r, most, shuffled):
    torch.manual_seed(sum(sizes))
    (x, batch_x), (y, batch_y) = (clouds(s, width, shuffled) for s in (sizes, sizes[::-1]))
    between = pairs_within(x, y, r, batch_x, batch_y, most)
    among = pairs_within(x, x, r, batch_x, batch_x, most, skip_self=True).flip(0)
    x, y, batch_x, batch_y = on(backend, x, y, batch_x, batch_y)
    for _ in each_search(backend):
        assert torch.equal(fg.radius(x, y, r, batch_x, batch_y, most).cpu(), between)
        assert torch.equal(fg.radius_graph(x, r, batch_x, False, most).cpu(), among)


@pytest.mark.parametrize(("most", "loop"), [(None, False), (70, False), (10**9, True)])
def test_points_in_a_dense_cluster_get_all_their_neighbours(backend, most, loop):
    """Some queries fill the first k that is tried, and without emulation some fill the second."""
    clusters = [(72, 0.0), (9, 50.0)] + [(300, 20.0), (900, 90.0)] * (not backend.emulated)
    x = torch.cat([torch.randint(2 + n // 800 * 30, (n, 2)) + at for n, at in clusters])
    x, batch = x[torch.randperm(len(x))], torch.zeros(len(x), dtype=torch.long)
    want = pairs_within(x, x, 3, batch, batch, most, not loop)
    x, batch = on(backend, x, batch)
    got = fg.radius_graph(x, 3, batch if loop else None, loop, most, "target_to_source")
    assert torch.equal(got.cpu(), want)


def test_copies_lie_within_a_radius_whose_square_underflows(backend):
    x = torch.tensor([1.0, 2, 1], device=backend.device)
    assert fg.radius_graph(x, 1e-30).tolist() == [[2, 0], [0, 2]]


def test_radius_among_many_points(backend):
    x, batch = clouds([300 if backend.emulated else 5000], 3, levels=30)
    x[5, 0], x[6, 1] = torch.nan, torch.inf
    y = x[: 20 if backend.emulated else 700] + 0.5
    want = pairs_within(x, y, 4, batch, batch[: len(y)], 20)
    assert torch.equal(fg.radius(*on(backend, x, y), 4, max_num_neighbors=20).cpu(), want)


def farthest_first(x, count, start=0):
    distance, taken = torch.full((len(x),), torch.inf, dtype=torch.float64), [start]
    while len(taken) < count:
        distance = torch.minimum(distance, (x - x[taken[-1]]).double().square().sum(1))
        distance[taken] = -1
        taken.append(int(distance.argmax()))
    return taken


@settings(max_examples=10)
@given(cloud_sizes, st.sampled_from([1, 3, 9]), st.sampled_from([0.1, 0.5, 1]), st.booleans())
def test_fps_takes_the_farthest_point_each_time(backend, sizes, width, ratio, shuffled):
    torch.manual_seed(sum(sizes))
    x, batch = clouds(sizes, width, shuffled, levels=4)
    got = fg.fps(*on(backend, x, batch), ratio).tolist()
    for cloud in batch.unique():
        rows = (batch == cloud).nonzero()[:, 0].tolist()
        count = math.ceil(round(len(rows) * ratio, 6))
        own, got = got[:count], got[count:]
        assert own == [rows[j] for j in farthest_first(x[rows], count, rows.index(own[0]))]
    assert got == []


def test_fps_on_clouds_of_many_boxes(backend):
    x, batch = clouds([4500, 37, 8200], 3, levels=200)
    ratio = 0.001 if backend.emulated else 0.05
    with on_reference():
        want = fg.fps(x, batch, ratio, random_start=False)
    assert want[0] == 0
    for dtype in backend.dtypes:
        assert torch.equal(fg.fps(*on(backend, x.to(dtype), batch), ratio, False).cpu(), want)


def test_fps_starts_where_torchs_seed_says():
    x, batch = torch.randn(400, 3), torch.arange(400) // 4

    def starts(seed):
        torch.manual_seed(seed)
        return fg.fps(x, batch, 0.25)

    assert torch.equal(starts(1), starts(1)) and not torch.equal(starts(1), starts(2))
    assert (starts(1) % 4).bincount().min() > 10


def test_fps_counts_as_pyg_does():
    x = torch.randn(100, 2, 2)
    assert [len(fg.fps(x, ratio=r)) for r in (0.07, 0.075, 1e-60, 1)] == [7, 8, 1, 100]


def test_fps_takes_points_that_are_not_finite_last(backend):
    x = torch.tensor([torch.nan, 1, torch.inf, 9, 4, 1], device=backend.device)
    assert fg.fps(x, ratio=1, random_start=False).tolist() == [1, 3, 4, 5, 0, 2]


def test_nearest(backend):
    (x, batch_x), (y, batch_y) = clouds([30, 0, 9], 3, True), clouds([7, 4, 1], 3, True)
    want = pairs_within(y, x, math.inf, batch_y, batch_x, 1)[1]
    assert torch.equal(fg.nn.nearest(*on(backend, x, y, batch_x, batch_y)).cpu(), want)
    assert fg.nearest(*on(backend, x[:0], y[:0])).shape == (0,)


@pytest.mark.parametrize("metric", METRICS)
def test_topk_between_two_sets(backend, metric):
    x, y = torch.randn(2, 7, 5), torch.randn(2, 11, 5)
    index, score = fg.topk_neighbors(*on(backend, x), 4, metric, candidates=y.to(backend.device))
    cost, order = torch.stack([dense_costs(*p, metric) for p in zip(x, y, strict=True)]).sort(2)
    assert torch.equal(index.cpu(), order[..., :4])
    assert_close(score if metric == "euclidean" else -score, cost[..., :4])

    def scores(x, y):
        batch, other = (torch.arange(len(t), device=t.device) % 2 for t in (x, y))
        return fg.topk_neighbors(x, 3, metric, batch, candidates=y, candidate_batch=other).score

    assert_matches_reference(backend, scores, x[0], y[0])


@pytest.mark.parametrize("dtype", [torch.int64, torch.int32, torch.int16, torch.uint8])
def test_integer_coordinates(backend, dtype):
    x = torch.randint(200, (30, 3), device=backend.device)
    assert coordinates(x.to(dtype))[0].dtype == torch.float32  # so a GPU's kernels can serve
    for call in (fg.knn_graph, fg.radius_graph):
        assert torch.equal(call(x.to(dtype), 20), call(x.double(), 20))
    assert torch.equal(fg.knn(x.to(dtype), x[:5] + 0.5, 3), fg.knn(x.double(), x[:5] + 0.5, 3))


def test_integers_that_float32_would_round():
    assert fg.knn_graph(2**40 + torch.tensor([0, 3, 4]), 1)[0].tolist() == [1, 2, 1]
    x = torch.tensor([[5000, 1], [5000, 0]])  # both squared distances round to 25,000,000
    assert fg.nearest(torch.zeros(1, 2, dtype=torch.long), x).tolist() == [1]


def test_a_k_far_above_the_size_of_the_graphs_takes_no_memory():
    x, batch = torch.randn(60_000, 3), torch.arange(60_000) // 3
    assert fg.topk_graph(x[:100], 2**30).num_edges == 100 * 99
    assert fg.topk_graph(x, 2**30, batch=batch).num_edges == 2 * len(x)
    assert fg.knn_graph(x.view(-1, 3, 3), 2**30).shape == (2, 2 * len(x))
    with pytest.raises(ValueError, match="topk_graph: 2 x points x k must be at most"):
        fg.topk_graph(x, 20_000)


X = torch.zeros(4, 2)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fg.radius(X, X, -1), "radius: r must be a number that is not negative"),
        (lambda: fg.radius_graph(X, math.nan), "radius_graph: r must be"),
        (lambda: fg.radius_graph(X, "1"), "radius_graph: r must be"),
        (lambda: fg.radius_graph(X, 1, max_num_neighbors=-1), "max_num_neighbors must be between"),
        (lambda: fg.radius_graph(X, 1, flow="up"), "flow must be one of"),
        (lambda: fg.radius(X, X[:, :1], 1), r"radius: y must have shape \[M, 2\]"),
        (lambda: fg.radius(X, X + 1, 1, X[:, 0].long()), "for both sets of points, or for neither"),
        (lambda: fg.fps(X, ratio=0), r"fps: ratio must be a number in \(0, 1\]"),
        (lambda: fg.fps(X, ratio=1.01), "fps: ratio must be"),
        (lambda: fg.fps(X, ratio=math.nan), "fps: ratio must be"),
        (lambda: fg.fps(X, X[0].long()), r"fps: batch must have shape \[4\]"),
        (lambda: fg.nearest(X, X[:0]), "nearest: no row of x may .*, got 0"),
        (lambda: fg.nearest(X / 0, X), "nearest: no row of x may .*, got 0"),
        (lambda: fg.topk_neighbors(X, 1, candidate_batch=X[:, 0].long()), "needs candidates"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_compiled_calls_give_the_same_edges(backend):
    def call(x, batch):
        index = fg.fps(x, batch, 0.5, random_start=False)
        return index, fg.radius_graph(x, 3.0, batch), fg.nearest(x + 0.3, x, batch, batch)

    inputs = on(backend, *clouds([9, 12], 3))
    if backend.name == "reference":
        pytest.skip("the plain form of fps loops over sizes that depend on the data")
    compiled = torch.compile(call, fullgraph=True, backend="aot_eager")
    assert all(map(torch.equal, compiled(*inputs), call(*inputs)))


@pytest.mark.parametrize("kind", ["product", "filter", "tree", "fps"])
def test_ctrl_c_ends_a_search_that_would_take_minutes(backend, request, kind):
    if backend.name not in backends.CPU_BACKENDS or request.config.getoption("qemu"):
        pytest.skip("only the CPU kernels keep the caller waiting")
    x, kernels = torch.rand(400_000, 32), backends.load(backend.name)
    kernels.search = {"product": 1, "filter": 2, "tree": 3, "fps": 0}[kind]
    timer = threading.Timer(0.15, os.kill, (os.getpid(), signal.SIGINT))
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    index = torch.full((len(x), 1), -7)
    ranges = [torch.full((len(x),), n, dtype=torch.int32) for n in (0, len(x))]
    whole, ones = torch.tensor([0, len(x)], dtype=torch.int32), torch.full((len(x), 1), 1e9)
    try:
        with pytest.raises(KeyboardInterrupt):
            timer.start()
            if kind == "fps":
                kernels.farthest(x, ones[:, 0], whole, whole, index[:, 0])
            else:
                kernels.topk(x, x, *ranges, 0, True, math.inf, len(x), index, ones, None)
            timer.join()
    finally:
        kernels.search = 0
        signal.signal(signal.SIGINT, before)
    assert (index == -7).float().mean() > 0.5  # most of the work was never done
