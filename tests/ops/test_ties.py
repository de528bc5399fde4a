"""Data full of ties and near ties: results stay exact, and the filters score few pairs again."""

import math

import pytest
import torch
from torch.nn.functional import normalize, one_hot

import fastgraph as fg
from fastgraph.dispatch import backends
from tests.ops.test_topk import METRICS, assert_exact, each_search

pytestmark = pytest.mark.usefixtures("unwritten_is_nan")

KINDS = {
    "gaussian": torch.randn,
    "one-hot": lambda n, d: one_hot(torch.randint(d, (n,)), d).float(),
    "sparse": lambda n, d: (torch.rand(n, d) < 1.5 / d).float(),
    "one large feature": lambda n, d: torch.randn(n, d) + 1800 * (torch.arange(d) == 0),
    "half zero": lambda n, d: torch.randn(n, d) * (torch.rand(n, 1) < 0.5),
    "tight clusters": lambda n, d: (
        torch.randn(n, d) / 1000 + torch.randn(3, d)[torch.arange(n) % 3]
    ),
    "many copies": lambda n, d: torch.randn(n, d).index_fill(0, torch.arange(0, n, 4), 1),
}


@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind != "gaussian"])
def test_results_are_exact(backend, kind):
    x = KINDS[kind](*((100, 40) if backend.emulated else (330, 150)))
    for metric in ("euclidean", "cosine"):
        ties = kind == "one-hot" or (kind, metric) == ("sparse", "euclidean")
        assert_exact(backend, x, 5, metric, ties=ties)


@pytest.mark.parametrize(("kind", "width"), [("half zero", 5), ("sparse", 70), ("many copies", 70)])
def test_a_pair_has_the_same_bits_however_it_was_found(backend, kind, width):
    """Building a symmetric graph relies on this. A pair's two ends may take different paths."""
    x = KINDS[kind](70 if backend.emulated else 300, width).to(backend.device)
    x[3, 0] = torch.nan
    for metric in METRICS[::2] if backend.emulated else METRICS:
        index, score = (t[:20] for t in fg.topk_neighbors(x, 64, metric))
        for _ in each_search(backend):
            few = fg.topk_neighbors(x, 4, metric)
            assert torch.equal(few.index[:20], index[:, :4])
            assert torch.equal(few.score[:20].nan_to_num(), score[:, :4].nan_to_num())


def test_a_small_overlap_beats_the_ties_at_zero(backend):
    for entry in (1e-30, 1e-6, 3e-4, 1e-2):
        x = one_hot(torch.arange(200) % 39 + 1, 40).float()
        x[-1, 0] = entry
        query = torch.eye(40)[:1].to(backend.device)
        index = fg.topk_neighbors(query, 3, candidates=x.to(backend.device)).index
        assert index.tolist() == [[199, 0, 1]]


def listed_candidates(lists):
    """How many candidates each query has on the shortlists of Triton's filter."""
    entries, counts = lists
    place, bit = (torch.arange(n, device=entries.device) for n in (entries.shape[1], 32))
    words = entries.masked_fill(place[:, None] >= counts[:, None], 0)
    return (words[..., None] >> bit & 1).sum((1, 2, 3))


def rescored(backend, query, base, k, metric):
    """The mean number of pairs for each query that a filter passes on to the direct formula."""
    query, base = (
        (normalize(x) if metric == "cosine" else x).to(backend.device) for x in (query, base)
    )
    counts, begin = torch.zeros(2, len(query), dtype=torch.int32, device=backend.device)
    results = [query.new_empty(len(query), k, dtype=t) for t in (torch.int64, torch.float32)]
    options = (METRICS.index(metric), False, math.inf, len(base))
    if backend.name == "triton":
        from fastgraph.ops.neighbors.triton_filter import shortlist

        lists = shortlist(query, base, begin, begin + len(base), options[0], k)
        overflowed = (lists.counts > lists.entries.shape[1]).any(1)
        counts = listed_candidates(lists).masked_fill(overflowed, len(base))
    else:
        backends.load(backend.name).topk(
            query, base, begin, begin + len(base), *options, *results, counts
        )
    return counts.float().mean().item()


@pytest.mark.parametrize(
    ("kind", "width"),
    [
        ("gaussian", 64),
        ("one-hot", 512),
        ("sparse", 512),
        ("one large feature", 64),
        ("half zero", 64),
    ],
)
def test_a_gpu_scores_few_more_than_k(backend, kind, width):
    if backend.name not in backends.GPU_BACKENDS:
        pytest.skip("the CPU gives ties to its exact product")
    x = KINDS[kind](4016, width)
    pairs = rescored(backend, x[:16], x[16:], 10, "cosine")
    print(f"{kind}: {pairs:.0f} of 4000 pairs")
    # Cosines of nearly parallel rows differ by little more than the direct formula's rounding.
    assert 10 <= pairs < {"gaussian": 13, "one large feature": 100}.get(kind, 25)


def test_the_cpu_filter_scores_few_more_than_k(backend):
    if backend.name not in backends.CPU_BACKENDS or backend.emulated:
        pytest.skip("needs a search large enough for the CPU's filter")
    for kind in ("gaussian", "half zero"):
        x = KINDS[kind](2500, 100)
        assert 10 <= rescored(backend, x[:500], x[500:], 10, "cosine") < 16
