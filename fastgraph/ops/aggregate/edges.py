"""Values per edge, made from the values of each edge's two nodes.

Their gradients are sums over the rows of a CSR, so they have the same bits on every run.
"""

from typing import Any

import torch
from torch import Tensor

from ...checks import check_floats
from ...dispatch import contiguous, differentiable, has_gradient, primitive
from ...graph import Csr, Graph, GraphLike, as_graph
from ...graph.pattern import save_with_patterns, saved_with_patterns
from . import operator, reference
from .layout import common_type, fold, readable, unfold, without_dead_slots
from .operator import Operator, step


def incidence(ptr: Tensor, edge: Tensor, row_scale: Tensor | None = None) -> Operator:
    """The matrix [rows, capacity] that sums values per edge over the rows of a pattern."""
    return Operator(Csr(ptr, edge, edge, edge.shape[0]), None, False, None, row_scale)


def check_ends(
    op: str, target: Tensor | None, source: Tensor, graph: GraphLike, size: int | None = None
) -> Graph:
    """Checks that both ends' features have the same shape for each node, and fit the graph."""
    check_floats(op, "source", source)
    if source.dim() == 0:
        raise ValueError(f"{op}: source must have shape [sources, ...], got []")
    if target is not None:
        shape = ("targets" if size is None else size, *source.shape[1:])
        check_floats(op, "target", target, shape, like=source)
        size = target.shape[0]
    return as_graph(graph, (source.shape[0], size), source, op)


@primitive(reference.edge_add)
def _edge_add(
    kernels: Any,
    own: Tensor,
    other: Tensor | None,
    per_edge: Tensor | None,
    best: Tensor | None,
    ptr: Tensor,
    col: Tensor,
    edge: Tensor,
    padded: bool,
) -> Tensor:
    out = own.new_empty(col.shape[0], own.shape[1])
    kernels.edge_add(ptr, col, edge, padded, *contiguous(own, other, per_edge, best), out)
    return out


edge_add_primitive = _edge_add


class _EdgeAdd(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, own: Tensor, other: Any, per_edge: Any, matrix: Operator, padded: bool
    ) -> Tensor:
        ptr, col, edge, _ = matrix.pattern
        transposed = matrix.pattern if matrix.transposed is None else matrix.transposed
        ctx.padded = padded
        ctx.save_for_backward(ptr, edge, transposed.ptr, transposed.edge)
        return _edge_add(own, other, per_edge, None, ptr, col, edge, padded)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (ptr, edge, *transposed), needed = ctx.saved_tensors, ctx.needs_input_grad
        grad = grad.contiguous()
        grad_own = step(incidence(ptr, edge), grad) if needed[0] else None
        grad_other = step(incidence(*transposed), grad) if needed[1] else None
        if needed[2] and ctx.padded:
            dead = torch.arange(grad.shape[0], device=grad.device) >= ptr[-1]
            grad = grad.masked_fill(dead[:, None], 0)
        return grad_own, grad_other, grad if needed[2] else None, None, None


_add_ends = differentiable(_EdgeAdd, _edge_add)


def edge_add(
    target: Tensor | None,
    source: Tensor,
    graph: GraphLike,
    edge: Tensor | None = None,
    *,
    padded: bool = False,
    size: int | None = None,
) -> Tensor:
    """target[i] + source[j] + edge[e], for each edge e = j -> i, in one pass.

    Args:
        target: [targets, ...], such as [N, F], or None to leave the term out.
        source: [sources, ...].
        graph: A `Graph`, whose weights are not used, or an `edge_index` [2, E].
        edge: [E, ...], in the order of `edge_index`.
        padded: Take and return `graph.capacity` rows in place of E. The extra ones come last, and
            are zero in the result. On a graph from a search, this avoids waiting for E from a GPU.
        size: The number of targets, where `target` is None, as for `aggregate`.

    Returns:
        [E, ...], in the order of `edge_index`.
    """
    op = "edge_add"
    graph = check_ends(op, target, source, graph, size)
    graph = graph if padded else without_dead_slots(graph)
    if edge is not None:
        check_floats(op, "edge", edge, (graph.capacity, *source.shape[1:]), like=source)
    dtype = common_type(source, target, edge)
    sent, per_edge = fold(source, 0, dtype), None if edge is None else fold(edge, 0, dtype)
    if target is None:
        out = _add_ends(sent, None, per_edge, Operator(graph.transposed(), None), graph.padded)
    else:
        matrix = Operator(*graph.patterns(has_gradient(source)))
        out = _add_ends(fold(target, 0, dtype), sent, per_edge, matrix, graph.padded)
    return unfold(out, source, 0, dtype)


def gather_sources(x: Tensor, graph: Graph) -> Tensor:
    """[capacity, ...]: x[j] for each edge j -> i."""
    return edge_add(None, x, graph, padded=True)


class _EdgeDot(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, target: Tensor, source: Tensor, matrix: Operator) -> Tensor:
        ctx.skip_loops = matrix.skip_loops
        save_with_patterns(ctx, matrix.pattern, matrix.transposed, target, source)
        return operator.edge_dot(matrix, target, source)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        pattern, transposed, (target, source) = saved_with_patterns(ctx)
        matrix = Operator(pattern, transposed, ctx.skip_loops, grad.contiguous())
        needed = ctx.needs_input_grad
        grad_target = step(matrix, source.flatten(1)).view(target.shape) if needed[0] else None
        grad_source = step(matrix.t(), target.flatten(1)).view(source.shape) if needed[1] else None
        return grad_target, grad_source, None


dot_ends = differentiable(_EdgeDot, operator.edge_dot_primitive)


def edge_dot(target: Tensor, source: Tensor, graph: GraphLike) -> Tensor:
    """The dot product of target[i] and source[j] over their last axis, for each edge j -> i.

        out[e] = Σ target[i, ..., c] source[j, ..., c],   summed over c

    Args:
        target: [targets, C], or [targets, H, C] with any number of axes before the last.
        source: [sources, C], or [sources, H, C].
        graph: A `Graph`, whose weights are not used, or an `edge_index` [2, E].

    Returns:
        [E], or [E, H], in the order of `edge_index`.
    """
    op = "edge_dot"
    check_floats(op, "target", target)
    if target.dim() < 2:
        raise ValueError(
            f"{op}: target must have shape [targets, ..., C], got {list(target.shape)}"
        )
    graph, dtype = check_ends(op, target, source, graph), common_type(source, target)
    ends = [readable(x.flatten(1, -2) if x.dim() > 3 else x, dtype) for x in (target, source)]
    out = dot_ends(*ends, Operator(*graph.patterns(has_gradient(target, source))))
    out = out.unflatten(1, target.shape[1:-1]) if target.dim() > 3 else out
    return graph.from_slot_values(out).to(dtype)
