"""The top-k search as a primitive, and its gradient."""

from typing import Any

import torch
from torch import Tensor

from ...dispatch import SHAPES_ONLY, accumulator, differentiable, primitive
from ...graph.pattern import build_pattern
from ..aggregate.operator import Operator, step
from . import reference

METRICS = ("euclidean", "dot", "cosine")  # in the order of `Metric` in csrc/neighbors/topk.h


def _group_by_graph(kernels: Any, x: Tensor, batch: Tensor) -> tuple[Tensor, Tensor, Tensor | None]:
    """The rows and the batch vector, sorted by graph, and that order with -1 appended.

    The order is None if the back end finds that the rows are sorted already.
    """
    batch = batch.contiguous()
    sorted_batch, order = torch.empty_like(batch), batch.new_empty(batch.shape[0] + 1)
    if not kernels.sort_batch(batch, sorted_batch, order):
        return x, batch, None
    return x.index_select(0, order[:-1]), sorted_batch, order


def _multiples(step: int, count: int, device: torch.device) -> Tensor:
    """0, step, 2 step, ... as int32, in one launch."""
    if step == 0:
        return torch.zeros(count, dtype=torch.int32, device=device)
    return torch.arange(0, count * step, step, dtype=torch.int32, device=device)


def _plain_topk(
    query: Tensor,
    base: Tensor | None,
    query_batch: Tensor | None,
    base_batch: Tensor | None,
    graphs: int,
    k: int,
    metric: int,
    skip_self: bool,
    limit: float,
) -> tuple[Tensor, Tensor]:
    query = query.to(accumulator(query.dtype))
    base, base_batch = (query, query_batch) if base is None else (base.to(query.dtype), base_batch)
    euclidean = METRICS[metric] == "euclidean"
    sets = [x.unflatten(0, (graphs, x.shape[0] // (graphs or 1))) for x in (query, base)]
    index = reference.select(
        sets[0], sets[1], query_batch, base_batch, k, euclidean, skip_self, limit
    )
    return index, reference.pair_scores(query, base, index, euclidean)


def _flops(
    query: Tensor, base: Tensor | None, query_batch: Any, base_batch: Any, graphs: int, *_: Any
) -> int:
    """Counts every pair within a graph, as the direct formula would. The kernels skip most."""
    if query_batch is None:
        return 2 * query.numel() * len(query if base is None else base) // max(graphs, 1)
    candidates = (query_batch if base_batch is None else base_batch).sort()[0]
    begin, end = (
        torch.searchsorted(candidates, query_batch.contiguous(), right=right)
        for right in (False, True)
    )
    return 2 * query.shape[1] * int((end - begin).sum())


@primitive(_plain_topk, _flops)
def _topk(
    kernels: Any,
    query: Tensor,
    base: Tensor | None,
    query_batch: Tensor | None,
    base_batch: Tensor | None,
    graphs: int,
    k: int,
    metric: int,
    skip_self: bool,
    limit: float,
) -> tuple[Tensor, Tensor]:
    """Each query's k best rows of `base`: their indices and their scores, both [Q, k].

    Without `base`, the queries search themselves. Without batch vectors, the rows form `graphs`
    graphs of equal size. Squared distances that are not under `limit` are left out.
    """
    index = query.new_empty(query.shape[0], k, dtype=torch.int64)
    score = query.new_empty(query.shape[0], k, dtype=accumulator(query.dtype))
    if kernels is SHAPES_ONLY or index.numel() == 0:
        return index, score
    query_order = base_order = None
    longest = (query if base is None else base).shape[0] // graphs
    if query_batch is not None:
        query, query_batch, query_order = _group_by_graph(kernels, query, query_batch)
        if base is None or base_batch is None:
            base_batch, base_order = query_batch, query_order
        else:
            base, base_batch, base_order = _group_by_graph(kernels, base, base_batch)
        begin, end = (query.new_empty(query.shape[0], dtype=torch.int32) for _ in range(2))
        kernels.graph_ranges(query_batch, base_batch, begin, end)
    else:
        # Graph g has the candidates from g x longest on. With one more graph's worth of entries,
        # a single array holds both where each query's range begins and where it ends.
        bounds = _multiples(longest, graphs + 1, query.device)
        bounds = bounds[:, None].expand(-1, query.shape[0] // graphs).contiguous().view(-1)
        begin, end = bounds[: query.shape[0]], bounds[-query.shape[0] :]
    query = query.contiguous()
    base = query if base is None else base.contiguous()
    kernels.topk(query, base, begin, end, metric, skip_self, limit, longest, index, score, None)
    if base_order is not None:
        index = base_order[index]
    if query_order is not None:
        index = torch.empty_like(index).index_copy_(0, query_order[:-1], index)
        score = torch.empty_like(score).index_copy_(0, query_order[:-1], score)
    return index, score


def owners(index: Tensor) -> Tensor:
    """[Q k]: the query that each entry of `index` [Q, k] belongs to."""
    return torch.arange(index.shape[0], device=index.device)[:, None].expand_as(index).flatten()


class _TopK(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, query: Tensor, base: Tensor | None, *rest: Any) -> tuple[Tensor, Tensor]:
        index, score = _topk(query, base, *rest)
        ctx.euclidean = METRICS[rest[4]] == "euclidean"
        ctx.save_for_backward(query, base, index)
        ctx.mark_non_differentiable(index)
        return index, score

    @staticmethod
    def backward(ctx: Any, _: Tensor, grad: Tensor) -> tuple[Tensor | None, ...]:
        query, base, index = ctx.saved_tensors
        euclidean, rest = ctx.euclidean, [None] * 7
        points = query if base is None else base
        chosen = build_pattern(owners(index), index.flatten(), query.shape[0], points.shape[0])
        op = Operator(chosen, chosen.t(), weight=grad.reshape(index.numel()))
        # A distance's gradient sums differences, which stay accurate far from the origin.
        alpha = -2.0 if euclidean else 1.0
        grad_query = step(op, points, alpha, center=query if euclidean else None)
        plus = grad_query if base is None else None
        grad_base = step(op.t(), query, alpha, plus, center=points if euclidean else None)
        return (grad_base, None, *rest) if base is None else (grad_query, grad_base, *rest)


search = differentiable(_TopK, _topk)
