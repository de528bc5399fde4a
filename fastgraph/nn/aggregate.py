"""Sums, means and extremes over each node's neighbours, or over its edges."""

import torch
from torch import Tensor

from ..backends import accumulator
from ..graph import Graph
from ..primitive import has_gradient
from ..sparse import Operator, clenshaw, make_operator, row_max
from ..sparse.degree import neighbor_counts
from ..sparse.layout import fold, unfold

LINEAR = ("add", "sum", "mean")
AGGREGATIONS = (*LINEAR, "max", "min")


def adjacency_of(
    graph: Graph, x: Tensor, weight: Tensor | None, *others: Tensor | None
) -> Operator:
    """The matrix to multiply `x` by. `others` are the product's other inputs, if it has any.

    If none of them all has a gradient, as in a first layer, the outgoing edges are never sorted.
    """
    if has_gradient(x, weight, *others):
        return make_operator(graph, x, weight)
    weight = None if weight is None else weight.to(accumulator(x.dtype))
    return Operator(*graph.patterns(x, backward=False), False, weight)


def neighborhoods(
    op: str, graph: Graph, x: Tensor, values: Tensor | None, aggr: str, *others: Tensor | None
) -> Operator:
    """`adjacency_of` for `aggr`. The `values` of a sparse matrix weight the messages."""
    weight = None if values is None else graph.weights(op, values)
    if weight is not None and aggr not in LINEAR and (weight.requires_grad or (weight != 1).any()):
        raise ValueError(f"{op}: aggr={aggr!r} needs a sparse matrix whose values are constant 1s")
    adjacency = adjacency_of(graph, x, weight, *others)
    if aggr != "mean":
        return adjacency
    share = neighbor_counts(adjacency, x).clamp_min(1).reciprocal()
    return adjacency.with_factors(adjacency.weight, share)


def aggregate(
    adjacency: Operator, x: Tensor, aggr: str = "sum", plus: Tensor | None = None
) -> Tensor:
    """[..., rows, F] for `x` [..., cols, F], with `plus` added. An empty row gives 0."""
    if aggr not in LINEAR:
        out = row_max(adjacency, fold(x)) if aggr == "max" else -row_max(adjacency, -fold(x))
        return unfold(out, x) if plus is None else unfold(out, x) + plus
    addend = None if plus is None else fold(plus if plus.dtype == x.dtype else plus.to(x.dtype))
    return unfold(clenshaw(adjacency, [addend, fold(x)]), x)


def _multiply(adjacency: Operator, x: Tensor) -> Tensor:
    """Each row's product, as a sum of logarithms. An empty row gives 1."""
    exact = x.to(accumulator(x.dtype))
    zero = exact == 0
    terms = [exact.masked_fill(zero, 1).abs().log(), exact < 0, zero, exact * zero]
    logs, negatives, zeros, vanished = aggregate(adjacency, torch.stack(terms).to(exact.dtype))
    # A lone zero stays a factor, because it alone has a gradient.
    factor = torch.where(zeros == 0, 1, vanished * (zeros == 1))
    return (logs.exp() * (1 - 2 * (negatives.detach() % 2)) * factor).to(x.dtype)


def reduce_edges(values: Tensor, node: Tensor, nodes: int, aggr: str) -> Tensor:
    """[..., nodes, F]: `values` [..., E, F] reduced by `node` [E]. One out of range is left out."""
    slot = torch.arange(node.shape[0], device=node.device)
    incidence = Graph.from_slots(slot, node, (node.shape[0], nodes), both=False)
    by_node = neighborhoods("", incidence, values, None, aggr)
    return _multiply(by_node, values) if aggr == "mul" else aggregate(by_node, values, aggr)


def sum_of_ends(
    source: Tensor, target: Tensor, at_source: Tensor, at_target: Tensor, plus: Tensor | None = None
) -> Tensor:
    """at_source[source] + at_target[target] + plus, [..., E, F], written in one pass.

    A dead slot, which is -1 at both ends, adds nothing. The gradient is a repeatable row sum.
    """
    sources, targets, edges = at_source.shape[-2], at_target.shape[-2], source.shape[0]
    slot = torch.arange(edges, device=source.device)
    ends, slots = (
        torch.cat([source, torch.where(target < 0, -1, target + sources)]),
        torch.cat([slot, slot]),
    )
    incidence = Graph.from_slots(ends, slots, (sources + targets, edges), both=False)
    nodes = torch.cat([at_source, at_target], -2)
    return aggregate(adjacency_of(incidence, nodes, None, plus), nodes, plus=plus)
