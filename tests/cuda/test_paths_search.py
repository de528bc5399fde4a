"""Inputs that reach the rarer branches of CUDA's tiled search, and of its sort."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from fastgraph.dispatch import backends
from fastgraph.ops.neighbors.op import find_neighbors
from tests.cuda.test_paths import backend, card  # noqa: F401
from tests.ops.test_ties import KINDS, rescored
from tests.ops.test_topk import AWKWARD, METRICS, assert_exact

# ruff: noqa: F811
pytestmark = pytest.mark.usefixtures("unwritten_is_nan")


@pytest.mark.usefixtures("card")
@pytest.mark.parametrize(
    ("metric", "points", "width", "k"),
    [
        ("euclidean", 60, 10, 5),
        ("euclidean", 4000, 10, 5),
        ("dot", 4000, 70, 10),
        ("cosine", 4000, 24, 100),
    ],
)
def test_few_more_than_k_pairs_are_scored(backend, metric, points, width, k):
    query, base = torch.randn(32 if points < 100 else 8, width), torch.randn(points, width)
    assert_exact(backend, query, k, metric, base)
    pairs = rescored(backend, query, base, k, metric)
    print(f"{metric}, k = {k}: {pairs:.1f} pairs")
    assert k <= pairs < 1.2 * k


@pytest.mark.usefixtures("card")
@settings(max_examples=6)
@given(
    st.lists(st.sampled_from([1, 70, 700, 2300]), min_size=1, max_size=2),
    st.sampled_from([*KINDS, *AWKWARD]),
    st.sampled_from([3, 6, 40, 70]),
    st.sampled_from([1, 4, 10, 40]),
    st.sampled_from(METRICS),
    st.booleans(),
)
def test_the_shortcuts_change_no_bit(backend, sizes, kind, width, k, metric, with_nan):
    """With k as large as the whole set, no pair is ruled out. That result must start alike."""
    torch.manual_seed(sum(sizes) + k)
    base_batch = torch.arange(len(sizes)).repeat_interleave(torch.tensor(sizes))
    points = 4 * (len(base_batch) // 4 + 3)
    x = KINDS[kind](points, width) if kind in KINDS else AWKWARD[kind](torch.randn(points, width))
    x[1, 0] = torch.nan if with_nan else x[1, 0]
    sets = x[-5:], x[: len(base_batch)], torch.randint(len(sizes), (5,)), base_batch
    query, base, *batches = (t.to(backend.device) for t in sets)
    few, every = (find_neighbors("test", query, base, n, metric, *batches) for n in (k, k + points))
    torch.testing.assert_close(few, [t[:, :k] for t in every], rtol=0, atol=0, equal_nan=True)


def test_shortlists_that_fill_up_lose_nothing(backend):
    """Every fourth tile is far away, so a sample of those tiles lets most candidates pass."""
    query, base = torch.randint(-9, 10, (5, 6)).float(), torch.randint(-9, 10, (4096, 6)).float()
    base[torch.arange(4096) // 64 % 4 == 0] += 100
    assert_exact(backend, query, 3, "euclidean", base, ties=True)


def test_whole_tiles_of_ties_are_scored_at_once(backend):
    """Nearly all distances tie, so the shortlists fill up, and then whole tiles pass."""
    query, base = torch.eye(8)[:4].repeat(8, 1), torch.eye(8)[4:].repeat(150, 1)
    base[[300, 301, 599]] = query[:3]
    assert_exact(backend, query, 3, "euclidean", base, ties=True)


def test_queries_that_take_several_launches(backend):
    """The emulated card has room for the shortlists of 512 queries with this k."""
    query, base = torch.randint(-9, 10, (515, 5)).float(), torch.randint(-9, 10, (9, 5)).float()
    assert_exact(backend, query, 250, "dot", base, ties=True)


@pytest.mark.parametrize("rows", [1, 1024, 2049, 65_537])
def test_batch_vectors_are_sorted_stably(backend, rows):
    batch = torch.tensor([-(2**63), -1, 0, 7, 2**63 - 1])[torch.randint(5, (rows,))]
    results = [torch.empty(rows + n, dtype=torch.int64, device=backend.device) for n in (0, 1)]
    assert backends.load("cuda").sort_batch(batch.to(backend.device), *results)
    values, order = batch.sort(stable=True)
    assert torch.equal(results[0].cpu(), values) and results[1].tolist() == [*order.tolist(), -1]
