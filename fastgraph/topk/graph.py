"""From neighbours to a weighted graph."""

import math
from typing import Any

import torch
from torch import Tensor

from ..checks import on_cpu_kernels
from ..graph import Graph
from ..primitive import primitive
from ..sparse import make_operator
from ..sparse.groups import group_totals, sort_groups
from .op import find_neighbors, owners


def _mean_distance(squared: Tensor, found: Tensor, x: Tensor, batch: Tensor | None) -> Tensor:
    """[N, 1]: the mean length of the edges in each node's graph."""
    apart = squared > 0  # the square root has no gradient at zero
    lengths = squared.masked_fill(~apart, 1).sqrt() * apart
    sums = torch.stack([lengths.sum(1), found.sum(1).to(lengths.dtype)], 1)
    if batch is None:
        shape = (*x.shape[:-1], 2)
        sums = sums.view(shape).sum(-2, keepdim=True).expand(shape).flatten(0, -2)
    else:
        nodes = batch.shape[0]
        node = torch.arange(nodes, device=batch.device)
        membership = Graph.from_slots(node, sort_groups(batch)[1], (nodes, nodes))
        sums = group_totals(make_operator(membership, sums), sums)
    return sums[:, :1] / sums[:, 1:].clamp_min(1)


def _mutual(index: Tensor, cost: Tensor) -> Tensor:
    """[N, k]: whether a node's neighbour chose it too.

    A pair has the same cost from either end, so j chose i if i ranks no worse than j's last choice.
    """
    node = torch.arange(index.shape[0], device=index.device)[:, None]
    other = index.clamp_min(0).flatten()
    last_cost = cost[:, -1].contiguous().index_select(0, other).view_as(index)
    last_node = index[:, -1].contiguous().index_select(0, other).view_as(index)
    return (last_node == node) | (cost < last_cost) | ((cost == last_cost) & (node < last_node))


@primitive
def _symmetrize(
    kernels: Any, index: Tensor, score: Tensor, lowest_first: bool
) -> tuple[Tensor, Tensor, Tensor]:
    source, target = index.new_empty(2 * index.numel()), index.new_empty(2 * index.numel())
    share = score.new_empty(score.shape)
    kernels.symmetrize(index, score, lowest_first, source, target, share)
    return source, target, share


def _symmetric_edges(
    index: Tensor, score: Tensor, lowest_first: bool
) -> tuple[Tensor, Tensor, Tensor]:
    """The sources and targets [2 N k] of (A + Aᵀ)/2, and the share [N, k] of each weight."""
    if on_cpu_kernels(score):
        return _symmetrize(index, score, lowest_first)
    mutual = _mutual(index, score if lowest_first else -score)
    source, target = index.flatten(), owners(index)
    answer = target.masked_fill(mutual.flatten(), -1)  # a mutual edge's reverse is there already
    share = (mutual.to(score.dtype) + 1) / 2
    return torch.cat([source, answer]), torch.cat([target, source]), share


def topk_graph(
    x: Tensor,
    k: int,
    metric: str = "cosine",
    batch: Tensor | None = None,
    symmetric: bool = True,
    *,
    loop: bool = False,
    sigma: float | None = None,
) -> Graph:
    """The graph in which each point hears from its k most similar points.

    Edge weights are differentiable: the score, or exp(-d² / 2σ²) for "euclidean".

    Args:
        x, k, metric, batch, loop: As for `topk_neighbors`. [B, N, D] gives one graph of B N nodes.
        symmetric: Return (A + Aᵀ)/2, with mutual edges merged.
        sigma: The Gaussian's width. By default, the mean neighbour distance within each graph.
    """
    if sigma is not None and not (metric == "euclidean" and 0 < sigma < math.inf):
        raise ValueError(
            f"topk_graph: sigma must be positive, with metric 'euclidean', got {sigma}"
        )
    index, score = find_neighbors("topk_graph", x, None, k, metric, batch, skip_self=not loop)
    found = index >= 0
    weight = torch.where(found, score, 0)
    if metric == "euclidean" and sigma is not None:
        weight = torch.exp(-0.5 * (weight / sigma) / sigma)
    elif metric == "euclidean":
        width = _mean_distance(weight, found, x, batch)
        width = width.masked_fill(width == 0, 1)
        weight = torch.exp(-0.5 * (weight / width) / width)

    if symmetric and k > 0:
        source, target, share = _symmetric_edges(index, score.detach(), metric == "euclidean")
        weight = torch.cat([weight * share] * 2)
    else:
        source, target = index.flatten(), owners(index)
    if x.dim() == 3:
        batch = owners(x[..., 0])
    nodes = index.shape[0]
    return Graph.from_slots(source, target, (nodes, nodes), weight.flatten(), batch)
