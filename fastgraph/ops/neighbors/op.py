"""The checks that every search shares, and `topk_neighbors`."""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ...checks import check_count, check_floats, check_integers, check_option
from ...dispatch import to_kernel_dtype
from ...dispatch.eager import from_values, min_if_eager
from ...dispatch.sizes import MAX_SIZE, is_within
from . import ring
from .search import METRICS, search
from .unit import unit_rows

# A larger k is cut to the size of the largest graph. Reading that from `batch` waits for a GPU.
_SMALL_K = 256


class Neighbors(NamedTuple):
    index: Tensor  # type: ignore[assignment]  # [..., N, k] int64
    score: Tensor  # [..., N, k]


class Sets(NamedTuple):
    """The checked rows of a search. Without `base`, the queries search themselves."""

    query: Tensor  # [Q, D], of length one for "cosine"
    base: Tensor | None  # [N, D], likewise
    query_batch: Tensor | None  # [Q] int64
    base_batch: Tensor | None  # [N] int64
    graphs: int  # how many graphs of equal size the rows form, if there are no batch vectors

    @property
    def candidates(self) -> tuple[Tensor, Tensor | None]:
        """The rows that are searched, and their batch vector."""
        return (self.query, self.query_batch) if self.base is None else (self.base, self.base_batch)


def checked_sets(
    op: str,
    query: Tensor,
    base: Tensor | None,
    metric: str,
    query_batch: Tensor | None,
    base_batch: Tensor | None,
) -> Sets:
    """Checks and flattens points that are [N, D] with optional batch vectors, or [B, N, D]."""
    check_option(op, "metric", metric, METRICS)
    check_floats(op, "x", query)
    if query.dim() not in (2, 3) or query.shape[-1] == 0:
        raise ValueError(f"{op}: x must be [N, D] or [B, N, D], D > 0, got {list(query.shape)}")
    graphs = query.shape[0] if query.dim() == 3 else 1
    if query.dim() == 3 and query_batch is not None:
        raise ValueError(f"{op}: batch must be None when x is [B, N, D]")
    if base is not None:
        check_floats(op, "the candidates", base, (*query.shape[:-2], "M", query.shape[-1]), query)
        if (query_batch is None) != (base_batch is None):
            raise ValueError(f"{op}: give a batch vector for both sets of points, or for neither")
    elif base_batch is not None:
        raise ValueError(f"{op}: a batch vector for the candidates needs candidates")
    dtype = query.dtype if base is None else torch.promote_types(query.dtype, base.dtype)

    def points(x: Tensor, batch: Tensor | None) -> tuple[Tensor, Tensor | None]:
        x = x.flatten(0, -2) if x.dtype == dtype else x.flatten(0, -2).to(dtype)
        check_count(op, "the number of points", x.shape[0])
        if batch is not None:
            check_integers(op, "batch", batch, (x.shape[0],), like=x)
            batch = batch.long()
        return unit_rows(x) if metric == "cosine" else to_kernel_dtype(x), batch

    query, query_batch = points(query, query_batch)
    if base is not None:
        base, base_batch = points(base, base_batch)
    return Sets(query, base, query_batch, base_batch, graphs)


def useful_k(sets: Sets, k: int, skip_self: bool) -> int:
    """`k`, less the columns of the result that could hold only padding. At least one is kept."""
    points, batch = sets.candidates
    k = min_if_eager(k, lambda: max(points.shape[0] // max(sets.graphs, 1) - skip_self, 1))
    if batch is None:
        return k

    def for_the_largest_graph() -> int:
        if k <= _SMALL_K:
            return k
        return min(k, max(int(batch.unique(return_counts=True)[1].max()) - skip_self, 1))

    return from_values(batch, for_the_largest_graph, k)


def check_slots(op: str, queries: int, k: int, copies: int = 1) -> None:
    if not is_within(copies * queries * k, 0):
        what = "points x k" if copies == 1 else f"{copies} x points x k"
        raise ValueError(f"{op}: {what} must be at most {MAX_SIZE}, got {copies * queries * k}")


def find_neighbors(
    op: str,
    query: Tensor,
    base: Tensor | None,
    k: int,
    metric: str,
    query_batch: Tensor | None = None,
    base_batch: Tensor | None = None,
    skip_self: bool = False,
    trim: bool = False,
) -> Neighbors:
    """Each query's k best rows of `base`, or of the queries themselves if `base` is None.

    The results are [all queries, k], or narrower with `trim`, and index the rows of all graphs
    together. `op` is the name that error messages start with.
    """
    k = check_count(op, "k", k)
    sets = checked_sets(op, query, base, metric, query_batch, base_batch)
    k = useful_k(sets, k, skip_self) if trim else k
    check_slots(op, sets.query.shape[0], k)
    return Neighbors(*search(*sets, k, METRICS.index(metric), skip_self, math.inf))


def search_points(
    op: str, x: Tensor, k: int, metric: str, batch: Tensor | None, skip_self: bool, copies: int = 1
) -> tuple[Tensor, Neighbors]:
    """The differentiable rows [N, D] that are searched, and their neighbours, without a gradient.

    k is cut as by `useful_k`. `copies` times the result's size must be within the size limit.
    """
    k = check_count(op, "k", k)
    sets = checked_sets(op, x, None, metric, batch, None)
    k = useful_k(sets, k, skip_self)
    check_slots(op, sets.query.shape[0], k, copies)
    options = (k, METRICS.index(metric), skip_self, math.inf)
    return sets.query, Neighbors(*search(sets.query.detach(), *sets[1:], *options))


def topk_neighbors(
    x: Tensor,
    k: int,
    metric: str = "cosine",
    batch: Tensor | None = None,
    loop: bool = False,
    *,
    candidates: Tensor | None = None,
    candidate_batch: Tensor | None = None,
    group: Any = None,
) -> Neighbors:
    """Each point's k most similar points, exactly, without ever storing an N x N matrix.

        "cosine":     score[i, j] = x[i]·x[j] / (‖x[i]‖ ‖x[j]‖), highest first; 0 for a zero row
        "dot":        score[i, j] = x[i]·x[j], highest first
        "euclidean":  score[i, j] = ‖x[i] - x[j]‖², lowest first

    Args:
        x: [N, D] points, or [B, N, D] for B graphs of equal size.
        k: Neighbours per point. A point with fewer candidates is padded with index -1 and an
            infinitely bad score.
        metric: "cosine", "dot" or "euclidean".
        batch: [N], each point's graph, in any order. A point searches only its own graph.
        loop: Whether a point is a candidate for itself. It does not apply to `candidates`.
        candidates: [M, D] or [B, M, D], a second set to search in place of `x` itself.
        candidate_batch: [M], each candidate's graph, if `batch` is given.
        group: A `torch.distributed` process group. Each of its processes calls this with its shard
            [N, D] of the points, and of the candidates. Indices then count through all shards in
            the order of the ranks, and scores carry no gradient.

    Returns:
        `index` (int64, into the node axis of `x` or `candidates`) and `score`, both [..., N, k],
        best first, with ties to the lower index. Scores are differentiable in both sets, and are
        float32 for half-precision points. A point that is not finite is nobody's neighbour. It
        has no neighbours itself, and its scores are NaN.
    """
    op, skip_self = "topk_neighbors", not loop and candidates is None
    if group is not None:

        def shard() -> tuple[Sets, int]:
            check_floats(op, "x, with a group,", x, ("N", "D"))
            count = check_count(op, "k", k)
            check_slots(op, x.shape[0], count)
            return checked_sets(op, x, candidates, metric, batch, candidate_batch), count

        return Neighbors(*ring.search_shards(op, shard, metric, skip_self, group))

    index, score = find_neighbors(op, x, candidates, k, metric, batch, candidate_batch, skip_self)
    if x.dim() == 2:
        return Neighbors(index, score)
    shape = (x.shape[0], x.shape[1], index.shape[1])
    size = (x if candidates is None else candidates).shape[1]
    first = torch.arange(x.shape[0], device=x.device)[:, None, None] * size
    return Neighbors((index.view(shape) - first).clamp_(min=-1), score.view(shape))
