"""`topk_graph`: turns a search's result into a graph with differentiable weights."""

import math
from typing import Any

import torch
from torch import Tensor

from ...dispatch import accumulator, cacheable, differentiable
from ...graph import Csr, Graph
from ...graph.neighbors import scored_graph
from ...graph.pattern import save_with_patterns, saved_with_patterns
from ..aggregate import aggregate, edge_dot
from ..aggregate.groups import group_totals
from ..aggregate.operator import Operator, step, step_primitive
from ..aggregate.reference import gather
from .op import search_points
from .reference import direct_score
from .search import owners


class _EdgeScores(torch.autograd.Function):
    """The search's scores, times an optional constant `factor` for each edge.

    Their gradient is found as sums over the graph that was built from them.
    """

    @staticmethod
    def forward(
        ctx: Any,
        points: Tensor,
        score: Tensor,
        factor: Tensor | None,
        incoming: Csr,
        outgoing: Csr,
        euclidean: bool,
        symmetric: bool,
    ) -> Tensor:
        save_with_patterns(ctx, incoming, outgoing, points, factor)
        ctx.euclidean, ctx.symmetric = euclidean, symmetric
        return score.clone() if factor is None else score * factor

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        incoming, outgoing, (points, factor) = saved_with_patterns(ctx)
        grad = grad if factor is None else grad * factor
        # A distance's gradient sums differences, which stay accurate far from the origin.
        alpha, center = (-2.0, points) if ctx.euclidean else (1.0, None)
        if ctx.symmetric:  # an edge and its reverse have the same score, so one sum serves both
            grad, as_source = grad + grad.index_select(0, outgoing.edge), None
        else:
            as_source = step(Operator(outgoing, None, weight=grad), points, alpha, center=center)
        total = step(Operator(incoming, None, weight=grad), points, alpha, as_source, center=center)
        return total, None, None, None, None, None, None


def _plain_edge_scores(
    points: Tensor,
    score: Tensor,
    factor: Tensor | None,
    incoming: Csr,
    outgoing: Csr,
    euclidean: bool,
    symmetric: bool,
) -> Tensor:
    edges, points = incoming.coo(), points.to(accumulator(points.dtype))
    a, b = gather(points, edges.row), gather(points, edges.col)
    score = direct_score(a, b, euclidean)
    return score if factor is None else score * factor


_edge_scores = differentiable(_EdgeScores, step_primitive, _plain_edge_scores)


def _inverse_width(
    squared: Tensor, share: Tensor, graph: Graph, x: Tensor, batch: Tensor | None
) -> Tensor:
    """[edge slots]: one over the mean distance to a chosen neighbour, in each edge's graph.

    `share` is each edge's weight in that mean. In a symmetric graph, the shares of an edge and its
    reverse add up to the number of its two ends that chose the other.
    """
    nonzero = squared.detach().sign()  # the square root has no gradient at zero
    lengths = (squared + (1 - nonzero)).sqrt() * (nonzero * share)
    ones = squared.new_ones(graph.size[0], 1)
    sums = torch.cat([aggregate(ones, graph.with_slot_weight(w)) for w in (lengths, share)], 1)
    if batch is None:
        shape = (*x.shape[:-1], 2)
        sums = sums.view(shape).sum(-2, keepdim=True).expand(shape).flatten(0, -2)
    else:
        sums = group_totals(sums, batch)
    total, count = sums.split(1, 1)
    with_dead_slots = Graph.from_csr(graph.incoming, graph.outgoing)
    return edge_dot(count / total.masked_fill(total == 0, 1), ones, with_dead_slots)


def _gaussian(squared: Tensor, inverse_width: Tensor | float) -> Tensor:
    """exp(-d² / 2σ²). A weight so small that 1 / weight could overflow a gradient becomes zero."""
    limits = torch.finfo(squared.dtype)
    weight = torch.exp(squared * inverse_width * inverse_width * -0.5)
    return torch.threshold(weight, limits.tiny / limits.eps, 0.0)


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
    """The graph in which each point has an edge from each of its k most similar points.

        A[i, j] = score(i, j)              for "cosine" and "dot"
        A[i, j] = exp(-d(i, j)² / 2σ²)     for "euclidean", where d is the distance

    A[i, j] is the weight of the edge from j to i, which exists if j is among i's k best.

    Args:
        x: [N, D] points. [B, N, D] gives one graph of B N nodes, with no edges between the B parts.
        k: Neighbours per point. A point with fewer candidates gets fewer edges.
        metric: "cosine", "dot" or "euclidean", as for `topk_neighbors`.
        batch: [N], each point's graph, in any order. A point searches only its own graph.
        symmetric: Return (A + Aᵀ)/2, with mutual edges merged.
        loop: Whether a point is a candidate for itself.
        sigma: The Gaussian's width. By default, the mean neighbour distance within each graph.

    Returns:
        A `Graph` whose weights are differentiable in `x`. It has `absolute_degrees`, because a
        cosine or a dot product can be negative.
    """
    if sigma is not None and not (metric == "euclidean" and 0 < sigma < math.inf):
        raise ValueError(
            f"topk_graph: sigma must be positive, with metric 'euclidean', got {sigma}"
        )
    copies = 2 if symmetric else 1
    points, found = search_points("topk_graph", x, k, metric, batch, not loop, copies)
    most_out_degree = x.shape[-2] - int(not loop)  # a point is chosen only within its own graph
    graph, score, share = scored_graph(*found, points.shape[0], symmetric, most_out_degree)
    incoming, outgoing, euclidean = graph.incoming, graph.transposed(), metric == "euclidean"

    factor = None if euclidean else share
    weight = _edge_scores(points, score, factor, incoming, outgoing, euclidean, symmetric)
    if euclidean:
        inverse = _inverse_width(weight, share, graph, x, batch) if sigma is None else 1 / sigma
        weight = _gaussian(weight, inverse) * share

    if x.dim() == 3:
        batch = cacheable(owners(x[..., 0]))
    elif batch is not None:
        batch = cacheable(batch, copy=True)  # the caller may change theirs
    weight = cacheable(weight)
    return Graph.from_csr(incoming, outgoing, weight, batch, padded=True, absolute_degrees=True)
