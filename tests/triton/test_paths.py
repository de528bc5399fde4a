"""Internals of the Triton kernels, and branches that the shared tests' inputs do not reach."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import fastgraph as fg
from tests.compare import assert_close, assert_matches_reference, on_reference
from tests.graphs import awkward_edges
from tests.ops.test_attention import FORMS, attention, edge_inputs_for, inputs_for
from tests.ops.test_sparse import maximum, product
from tests.ops.test_ties import listed_candidates
from tests.ops.test_topk import AWKWARD, METRICS, assert_exact
from tests.triton import interpreter

pytestmark = pytest.mark.usefixtures("unwritten_is_nan")


@pytest.fixture
def backend(backend):
    if backend.name != "triton":
        pytest.skip("tests the Triton kernels' own paths")
    return backend


@pytest.fixture
def gpu_tiles(monkeypatch):
    monkeypatch.setattr(interpreter, "MORE_ROWS", 1)


def full_ranges(x):
    """Each point's range of candidates: all of them."""
    return [torch.full((len(x),), n, dtype=torch.int32, device=x.device) for n in (0, len(x))]


HARD = AWKWARD | {
    # Equal entries all round in the same direction, which is a dot product's worst case.
    "alike": lambda x: (x[:, :1].sign() + x[:, :1] / 64).expand_as(x),
    "underflowing": lambda x: x * 1e-21,
}


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("width", [1, 42, 43, 150])
def test_the_bounds_hold_for_every_pair(backend, metric, width):
    from fastgraph.ops.neighbors.triton_bounds import is_split, pack

    for kind in ("alike", "underflowing", "tiny", "huge", "far clusters", "mixed lengths"):
        x = HARD[kind](torch.randn(32, width)).contiguous()
        x = (
            torch.nn.functional.normalize(x.double(), eps=1e-99).float()
            if metric == "cosine"
            else x
        )
        packed = pack(*[x.to(backend.device)] * 2, METRICS.index(metric))
        direction, length, lower, upper, factor, margin, _ = (
            t[:32].cpu().double() for t in packed[:-1]
        )
        own = direction.clone()
        if is_split(width):
            own[:, width : 3 * width] = own[:, width : 3 * width].roll(width, 1)
        estimate = -factor[:, None] * length * (own @ direction.T)

        cost = (x[:, None] - x).square() if metric == "euclidean" else -x[:, None] * x
        scale = {"euclidean": 1, "cosine": 2, "dot": 1 / length[:, None]}[metric]
        error = cost.sum(2).double() * scale - estimate
        # The bounds leave out a constant of each query. One value of it must fit all its pairs.
        assert ((error - upper).amax(1) - margin <= (error - lower).amin(1) + margin).all(), kind


@pytest.mark.parametrize(
    ("kind", "width", "metric"),
    [("offset", 3, 0), ("outlier", 64, 0), ("sorted", 2, 0), ("mixed lengths", 150, 1)],
)
def test_the_filter_leaves_few_candidates(backend, kind, width, metric):
    from fastgraph.ops.neighbors.triton_filter import shortlist

    x = AWKWARD[kind](torch.randn(512, width)).to(backend.device)
    lists = shortlist(x, x, *full_ranges(x), metric, 10)
    assert lists.counts.max() <= lists.entries.shape[1]
    listed = listed_candidates(lists)
    assert listed.min() >= 10 and listed.median() <= 20


@pytest.mark.parametrize("metric", METRICS)
def test_the_tree_opens_few_tiles_in_three_dimensions(backend, gpu_tiles, monkeypatch, metric):
    if not backend.emulated:
        pytest.skip("counts calls in the interpreter")
    from fastgraph.ops.neighbors import triton_scan

    opened, score_tile = [], triton_scan._score_tile
    monkeypatch.setattr(triton_scan, "_score_tile", lambda *a: opened.append(1) or score_tile(*a))
    query = torch.randn(3) + torch.randn(4, 3) / 20  # a block's queries lie close together
    assert_exact(backend, query, 10, metric, torch.randn(16_000, 3))
    print(f"{metric}: {len(opened)} of 500 tiles")
    assert 0 < len(opened) < 50


def test_a_list_that_overflows_loses_nothing(backend, monkeypatch):
    from fastgraph.ops.neighbors import triton as topk

    def shortlist(*arguments):
        entries, counts = original(*arguments)
        lost = (counts > 2).any(1)
        assert lost.any() and not lost.all()
        return topk.Lists(entries[:, :2].contiguous(), counts)

    original = topk.shortlist
    monkeypatch.setattr(topk, "shortlist", shortlist)
    assert_exact(backend, torch.randn(20, 6), 5, "euclidean", torch.randn(2100, 6))


@pytest.mark.parametrize(("width", "k"), [(3, 16), (64, 40), (130, 300)])
def test_topk_with_the_tiles_that_a_gpu_gets(backend, gpu_tiles, width, k):
    x, base = torch.randint(-3, 4, (2103, width)).float().split([3, 2100])
    assert_exact(backend, x, k, "euclidean", base, ties=True)


@pytest.mark.parametrize(
    ("heads", "width", "form"), [(3, 20, "gat"), (1, 300, "v2"), (2, 9, "dot")]
)
def test_sparse_ops_with_the_tiles_that_a_gpu_gets(backend, gpu_tiles, heads, width, form):
    edge_index, inputs = awkward_edges(5, 5, 12), inputs_for(form, 5, 5, heads, width)
    x = inputs[0].flatten(1)
    assert_matches_reference(backend, attention(form, self_loops=True), *inputs, edge_index)
    assert_matches_reference(backend, product, x, edge_index, 5, True, torch.randn(12))
    assert_matches_reference(backend, maximum, x, edge_index, 5)


@settings(max_examples=8)
@given(st.lists(st.sampled_from([0, 1, 127, 128, 129, 256, 257]), min_size=2, max_size=5))
def test_hubs_with_degrees_near_the_split_size(backend, monkeypatch, degrees):
    from fastgraph.ops.aggregate import triton_walk

    monkeypatch.setattr(triton_walk, "MOST_UNSPLIT", 0)
    target = torch.arange(len(degrees)).repeat_interleave(torch.tensor(degrees))
    edge_index = torch.stack([torch.arange(len(target)) % 40, target])
    x, weight = torch.randn(40, 2), torch.randn(len(target))
    assert_matches_reference(backend, product, x, edge_index, len(degrees), False, weight)
    assert_matches_reference(backend, maximum, x, edge_index, len(degrees))


@pytest.mark.parametrize("form", FORMS)
def test_split_hubs_with_heads_wider_than_a_block(backend, monkeypatch, form):
    from fastgraph.ops.aggregate import triton_walk
    from fastgraph.ops.attention import triton, triton_backward

    monkeypatch.setattr(triton_walk, "MOST_UNSPLIT", 0)
    for module in (triton, triton_backward):
        monkeypatch.setattr(module, "WIDEST", 8)
    call = attention(form, self_loops=True, dropout=0.25, return_weights=True)
    edge_index = awkward_edges(4, 4, 6, hub=140)
    scores = edge_inputs_for(form, edge_index, 4, 2, 12)
    assert_matches_reference(backend, call, *inputs_for(form, 4, 4, 2, 12), edge_index, *scores)


@pytest.mark.parametrize("rows", [0, 1024, 2500])
def test_the_sum_over_sources(backend, rows):
    from fastgraph.ops.attention.triton_backward import _sum_sources

    shares = torch.randn(rows, 3, 11, device=backend.device)
    out = shares.new_empty(3, 11)
    _sum_sources(shares, out)
    assert_close(out, shares.double().sum(0))


@pytest.mark.parametrize("metric", ["euclidean", "dot"])
@pytest.mark.parametrize("width", [2, 5])
def test_rows_too_long_for_the_bounds(backend, metric, width):
    """Their scores overflow with some points only. Powers of two keep the finite sums exact."""
    x = torch.randint(-3, 4, (70, 2)).float()
    x[:6] = torch.tensor([[1.0, 0], [1, 0], [0, 1], [-1, 0], [8, 0], [0, 8]]) * 2.0**62
    x = torch.nn.functional.pad(x, (0, width - 2))
    got = fg.topk_neighbors(x.to(backend.device), 6, metric)
    with on_reference():
        want = fg.topk_neighbors(x, 6, metric)
    assert torch.equal(got.index.cpu(), want.index) and torch.equal(got.score.cpu(), want.score)
