"""Reductions over each node's neighbours."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from torch import Tensor

from ...checks import check_floats, check_option
from ...dispatch import accumulator, has_gradient
from ...graph import Graph, GraphLike, as_graph
from ..dense.ordering import mix_and_project
from .layout import fold, unfold
from .maximum import row_max
from .operator import Operator
from .recurrence import product
from .reduce import REDUCTIONS, SUMS, graph_mean_scale


class Scaling(NamedTuple):
    """Factors per node, which `aggregate` applies to x [N, F] in the same pass as its sum.

        out[i] = target[i] Σ weight[e] source[j] x[j] + own[i] x[i]

    A factor of None is left out.

    Args:
        source: [sources], such as the inverse square roots of the degrees.
        target: [targets].
        own: [targets], or [1] for all, in a graph with as many sources as targets.
        skip_loops: Leave the edges i -> i out of the sum.
    """

    source: Tensor | None = None
    target: Tensor | None = None
    own: Tensor | None = None
    skip_loops: bool = False


_UNSCALED = Scaling()


def _factor(op: str, name: str, factor: Any, nodes: int, x: Tensor) -> Tensor | None:
    """A factor of a `Scaling`, checked and converted to the type in which `x` is summed."""
    if factor is None:
        return None
    check_floats(op, name, factor, (nodes,), like=x)
    dtype = accumulator(x.dtype)
    return factor if factor.dtype == dtype else factor.to(dtype)


def _own_factor(op: str, own: Any, size: tuple[int, int], x: Tensor) -> Tensor | None:
    if size[0] != size[1]:
        raise ValueError(f"{op}: scaling.own needs as many sources as targets, got {size}")
    if isinstance(own, Tensor) and own.shape in ((), (1,)):
        return _factor(op, "own", own if own.dim() else own.view(1), 1, x)
    return _factor(op, "own", own, size[1], x)


def _reduce(
    op: str,
    x: Tensor,
    graph: Graph,
    reduce: str,
    weight: Tensor | None,
    axis: int,
    scaling: Scaling | None,
    plus: Tensor | None,
) -> Tensor:
    """`weight` is [capacity], or [capacity, H] for an `x` with H heads after its nodes."""
    rows = fold(x, axis)
    weight = None if weight is None else weight.to(accumulator(x.dtype))
    if reduce not in SUMS:
        matrix = Operator(*graph.patterns(has_gradient(x, weight)), False, weight)
        out = unfold(row_max(matrix, rows, reduce == "min"), x, axis)
        return out if plus is None else out + plus
    source, target, own, skip_loops = _UNSCALED if scaling is None else scaling
    if scaling is not None:
        size = graph.size
        source = _factor(op, "source", source, size[0], x)
        target = _factor(op, "target", target, size[1], x)
        own = None if own is None else _own_factor(op, own, size, x)
    if reduce == "mean":
        share = graph_mean_scale(graph, x.dtype, skip_loops)
        target = share if target is None else share * target
    plus = None if plus is None else fold(plus, axis, x.dtype)
    patterns = graph.patterns(has_gradient(x, plus, weight, source, target, own))
    return unfold(
        product(rows, plus, (*patterns, skip_loops), weight, target, source, own), x, axis
    )


def _check_heads(op: str, x: Tensor, node_axis: int, heads: int) -> None:
    sizes = x.shape[node_axis + 1 :]
    if not (sizes and (sizes[0] == heads or (len(sizes) == 1 and heads and sizes[0] % heads == 0))):
        raise ValueError(
            f"{op}: x must have the weights' {heads} heads on the axis after its nodes, "
            f"got shape {list(x.shape)}"
        )


def aggregate(
    x: Tensor,
    graph: GraphLike,
    reduce: str = "sum",
    weight: Tensor | None = None,
    *,
    size: int | None = None,
    node_dim: int = 0,
    scaling: Scaling | None = None,
    plus: Tensor | None = None,
) -> Tensor:
    """Reduces the features of each node's neighbours.

        out[i] = reduce(weight[e] x[j] for each edge e = j -> i) + plus[i]

    Args:
        x: [sources, ...] features, such as [N, F] or [N, H, C].
        graph: A `Graph`, or an `edge_index` [2, E].
        reduce: "sum", "mean", "max" or "min". A mean divides by the number of edges. Neighbours
            that tie for a maximum share its gradient equally.
        weight: [E], in the order of `edge_index`. By default, the graph's own weights, if it has
            any. [E, H] weights each head of `x` [N, H, C], or each of H equal parts of `x` [N, F].
        size: The number of targets. By default the graph's, or else that of the sources.
        node_dim: The axis of `x` that has the nodes, such as 1 for [B, N, F].
        scaling: Factors per node, for a sum or mean.
        plus: A tensor of the result's shape, which is added to it in the same pass.

    Returns:
        [targets, ...], with 0 for a node that has no edges.
    """
    op = "aggregate"
    check_option(op, "reduce", reduce, REDUCTIONS if scaling is None else SUMS)
    check_floats(op, "x", x)
    if not -x.dim() <= node_dim < x.dim():
        raise ValueError(f"{op}: x must have an axis {node_dim}, got shape {list(x.shape)}")
    graph = as_graph(graph, (x.shape[node_dim], size), x, op)
    if plus is not None:
        shape = list(x.shape)
        shape[node_dim] = graph.size[1]
        check_floats(op, "plus", plus, shape, like=x)
    if not (isinstance(weight, Tensor) and weight.dim() == 2 and weight.shape[1] != 1):
        return _reduce(op, x, graph, reduce, graph.weights(op, weight), node_dim, scaling, plus)
    weight, axis = graph.to_slots(op, "weight", weight), node_dim % x.dim()
    _check_heads(op, x, axis, weight.shape[1])
    if axis == 0:
        return _reduce(op, x, graph, reduce, weight, 0, scaling, plus)
    axes = (axis, axis + 1)  # of the nodes and of the heads
    plus = None if plus is None else plus.movedim(axes, (0, 1))
    out = _reduce(op, x.movedim(axes, (0, 1)), graph, reduce, weight, 0, scaling, plus)
    return out.movedim((0, 1), axes)


def aggregate_linear(
    x: Tensor,
    graph: GraphLike,
    weight: Tensor,
    bias: Tensor | None = None,
    reduce: str = "sum",
    *,
    root_weight: Tensor | None = None,
    scaling: Scaling | None = None,
    save_copy: bool = False,
) -> Tensor:
    """Aggregates and projects features.

        out = aggregate(x) weightᵀ + x root_weightᵀ + bias

    The projection runs first if it makes the features narrower, so that less data is aggregated.

    Args:
        x: [..., sources, F] features.
        graph: A `Graph`, whose edge weights are used, or an `edge_index` [2, E].
        weight, root_weight: [out, F]. The second needs as many sources as targets.
        bias: [out].
        reduce: "sum" or "mean".
        scaling: As for `aggregate`.
        save_copy: Let the caller change `x` in place before the backward, as in `x += conv(x)`.

    Returns:
        [..., targets, out].
    """
    op = "aggregate_linear"
    check_option(op, "reduce", reduce, SUMS)
    check_floats(op, "x", x)
    if x.dim() < 2:
        raise ValueError(f"{op}: x must have shape [..., N, F], got {list(x.shape)}")
    nodes = x.shape[-2]
    ready = as_graph(graph, (nodes, None if root_weight is None else nodes), x, op)

    def spread(x: Tensor) -> list[Tensor]:
        return [x, collect([None, x])]

    def collect(parts: Sequence) -> Tensor:
        return _reduce(op, parts[1], ready, reduce, ready.slot_weight, -2, scaling, parts[0])

    return mix_and_project(x, [root_weight, weight], bias, spread, collect, save_copy)
