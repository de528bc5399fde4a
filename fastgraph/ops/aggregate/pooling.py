"""Reduces values per edge to values per node, and rows that share an index to one row."""

from typing import Any

import torch
from torch import Tensor

from ...checks import check_count, check_floats, check_integers, check_option
from ...dispatch import accumulator, differentiable
from ...graph import Csr, Graph, GraphLike
from ...graph.convert import plain_indices, stated_size
from ...graph.graph import implied_size
from ...graph.pattern import build_pattern
from ...graph.prepare import size_error
from .edges import edge_add_primitive, incidence
from .layout import fold, unfold, without_dead_slots
from .maximum import row_max_primitive
from .operator import step, step_primitive
from .reduce import REDUCTIONS, SUMS, mean_scale

_REDUCTIONS = (*REDUCTIONS, "mul")


class _Sum(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, values: Tensor, ptr: Tensor, edge: Tensor, padded: bool, scale: Tensor | None
    ) -> Tensor:
        ctx.padded = padded
        ctx.save_for_backward(ptr, edge, scale)
        return step(incidence(ptr, edge, scale), values)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        ptr, edge, scale = ctx.saved_tensors
        share = grad if scale is None else (grad * scale[:, None]).to(grad.dtype)
        grad = edge_add_primitive(share, None, None, None, ptr, edge, edge, ctx.padded)
        return grad, None, None, None, None


class _Extreme(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, values: Tensor, ptr: Tensor, edge: Tensor, padded: bool, smallest: bool
    ) -> Tensor:
        counted = ctx.needs_input_grad[0]
        out, ties = row_max_primitive(values, None, ptr, edge, edge, smallest, counted)
        ctx.padded = padded
        ctx.save_for_backward(ptr, edge, values, out, ties)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        ptr, edge, values, out, ties = ctx.saved_tensors
        share = (grad / ties).to(grad.dtype)
        grad = edge_add_primitive(share, None, values, out, ptr, edge, edge, ctx.padded)
        return grad, None, None, None, None


_sum = differentiable(_Sum, step_primitive)
_extreme = differentiable(_Extreme, row_max_primitive)


def _multiply(x: Tensor, pattern: Csr, padded: bool) -> Tensor:
    """Each row's product, as a sum of logarithms. An empty row gives 1."""
    x = x.to(accumulator(x.dtype))
    zero = x == 0
    terms = [x.masked_fill(zero, 1).abs().log(), (x < 0).to(x.dtype), zero.to(x.dtype), x * zero]
    totals = _sum(torch.cat(terms, 1), pattern.ptr, pattern.edge, padded, None)
    logs, negatives, zeros, zero_factor = totals.tensor_split(4, 1)
    # If a row has exactly one zero, that zero has a gradient, so it is kept as a factor.
    factor = torch.where(zeros == 0, 1, zero_factor * (zeros == 1))
    return logs.exp() * (1 - 2 * (negatives.detach() % 2)) * factor


def _reduce(values: Tensor, pattern: Csr, reduce: str, padded: bool) -> Tensor:
    rows, ptr, edge = fold(values, 0), pattern.ptr, pattern.edge
    if reduce in SUMS:
        scale = mean_scale(incidence(ptr, edge), rows.dtype) if reduce == "mean" else None
        out = _sum(rows, ptr, edge, padded, scale)
    elif reduce == "mul":
        out = _multiply(rows, pattern, padded)
    else:
        out = _extreme(rows, ptr, edge, padded, reduce == "min")
    return unfold(out, values, 0)


def _check_values(op: str, values: Tensor, reduce: str) -> None:
    check_option(op, "reduce", reduce, _REDUCTIONS)
    check_floats(op, "values", values)
    if values.dim() == 0:
        raise ValueError(f"{op}: values must have shape [E, ...], got []")


def _groups(op: str, index: Tensor, size: int | None, sized_by: Tensor) -> Csr:
    """The positions in `index` [E], grouped by their value.

    There are `size` groups, or by default one more than the largest value in `sized_by`.
    """
    check_count(op, "the number of values", index.shape[0])
    size, index = (
        check_count(op, "size", implied_size(sized_by) if size is None else size),
        index.long(),
    )
    return build_pattern(index, index, size, size, op)  # its columns are not used


def aggregate_edges(
    values: Tensor,
    graph: GraphLike,
    reduce: str = "sum",
    *,
    padded: bool = False,
    size: int | None = None,
) -> Tensor:
    """The reduction of values[e] over the edges e = j -> i of each node i.

        out[i] = reduce(values[e] for each edge e that ends at i)

    Args:
        values: [E, ...], such as [E, F], in the order of `edge_index`.
        graph: A `Graph`, whose weights are not used, or an `edge_index` [2, E], which is sorted on
            each call.
        reduce: As for `scatter`.
        padded: As for `edge_add`.
        size: The number of targets. By default the graph's, or one more than the largest index.

    Returns:
        [targets, ...].
    """
    op = "aggregate_edges"
    _check_values(op, values, reduce)
    if isinstance(graph, Graph):
        if size is not None and size != graph.size[1]:
            raise size_error(op, "the graph", (graph.size[0], size), graph.size)
        graph = graph if padded else without_dead_slots(graph)
        pattern, padded = graph.incoming, graph.padded
    else:
        size, edge_index = stated_size(graph)[1] if size is None else size, plain_indices(graph)
        check_integers(op, "edge_index", edge_index, (2, "E"))
        pattern, padded = _groups(op, edge_index[1], size, edge_index), False
    check_floats(op, "values", values, (pattern.edge.shape[0], *values.shape[1:]), pattern.edge)
    return _reduce(values, pattern, reduce, padded)


def scatter(values: Tensor, index: Tensor, size: int | None = None, reduce: str = "sum") -> Tensor:
    """The reduction of the rows of `values` that share an `index`, with the same bits on every run.

        out[g] = reduce(values[e] for each e with index[e] = g)

    With a batch vector as the index, this is global pooling.

    Args:
        values: [E, ...], such as [N, F].
        index: [E] integers in [0, size), in any order.
        size: The number of groups. By default, one more than the largest index.
        reduce: "sum", "mean", "max", "min" or "mul". Rows that tie for a maximum share its
            gradient equally.

    Returns:
        [size, ...]. An empty group gives 0, or 1 for "mul".
    """
    op = "scatter"
    _check_values(op, values, reduce)
    check_integers(op, "index", index, (values.shape[0],), like=values)
    return _reduce(values, _groups(op, index, size, index), reduce, False)
