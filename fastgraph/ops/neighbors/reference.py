"""The searches in plain torch. `csrc/neighbors/topk.h` says what they compute."""

import torch
from torch import Tensor

from ...dispatch import stable_sort
from ...dispatch.eager import in_chunks
from ..aggregate.reference import gather

TAKEN = -2.0  # the distance of a point that has been sampled: `kTaken` in topk.h


def direct_score(a: Tensor, b: Tensor, euclidean: bool) -> Tensor:
    """The squared distance or the dot product, over the last axis."""
    return (a - b).square().sum(-1) if euclidean else (a * b).sum(-1)


def pair_scores(query: Tensor, base: Tensor, index: Tensor, euclidean: bool) -> Tensor:
    """The differentiable scores [Q, k] of the pairs in `index`. Padding gets infinity or NaN."""
    found = index >= 0
    chosen = gather(base, torch.where(found, index, base.shape[0]).flatten())
    queries = torch.where(found[..., None], query[:, None], 0)
    score = direct_score(queries, chosen.view(queries.shape), euclidean)
    finite = query.detach().isfinite().all(1, keepdim=True)
    padding = torch.where(finite, torch.inf if euclidean else -torch.inf, torch.nan)
    return torch.where(found, score, padding.to(score.dtype))


def _choose(cost: Tensor, k: int, first: Tensor) -> Tensor:
    """The columns of each row's k lowest finite costs, plus `first`, and padded with -1.

    Ties go to the lower column.
    """
    cost = torch.where(cost.isfinite(), cost, torch.inf)
    cost = torch.cat([cost, cost.new_full((cost.shape[0], cost.shape[1], k), torch.inf)], 2)
    cost, order = stable_sort(cost, 2)
    return torch.where(cost[..., :k] < torch.inf, order[..., :k] + first, -1)


def select(
    query: Tensor,
    base: Tensor,
    query_batch: Tensor | None,
    base_batch: Tensor | None,
    k: int,
    euclidean: bool,
    skip_self: bool,
    limit: float,
) -> Tensor:
    """Each query's best candidates, for points [B, Q, D] and [B, N, D]: [B Q, k], into B N rows."""
    query, base = query.detach(), base.detach()
    (graphs, queries, _), size = query.shape, base.shape[1]
    column = torch.arange(size, device=base.device)
    first = torch.arange(graphs, device=base.device)[:, None, None] * size

    def rows(part: slice) -> Tensor:
        score = direct_score(query[:, part, None], base[:, None], euclidean)
        cost = score if euclidean else -score
        if limit < torch.inf:
            cost = cost.masked_fill(cost >= limit, torch.inf)
        if skip_self:
            cost = cost.masked_fill(column[part, None] == column, torch.inf)
        if query_batch is not None and base_batch is not None:
            cost = cost.masked_fill(query_batch[part, None] != base_batch, torch.inf)
        return _choose(cost, k, first)

    return in_chunks(rows, queries, base.numel(), 1).flatten(0, 1)


def farthest(x: Tensor, distance: Tensor, samples: int) -> Tensor:
    """The rows of one cloud [N, D] that farthest point sampling takes.

    `distance` [N] holds each point's initial distance, and so picks the first sample.
    """
    x, taken = x.to(distance.dtype), []
    for _ in range(samples):
        taken.append(distance.argmax()[None])
        distance = torch.fmin(distance, direct_score(x, x[taken[-1]], True))
        distance = distance.index_fill(0, taken[-1], TAKEN)
    return torch.cat(taken)
