"""Sums over edges of an activation of both ends' features, as in GINE and gated convolutions.

If the targets need a gradient, the forward pass also sums the activation's derivative, and their
gradient is then an elementwise product. So the backward pass visits the edges only once, by source.
"""

from numbers import Real
from typing import Any

import torch
from torch import Tensor

from ...checks import check_floats, check_option
from ...dispatch import contiguous, differentiable, has_gradient, primitive
from ...graph import GraphLike
from ...graph.pattern import save_with_patterns, saved_with_patterns
from . import activation_reference as reference
from .activation_reference import ACTIVATIONS
from .edges import check_ends
from .layout import common_type, fold, unfold, without_dead_slots
from .operator import Operator
from .reduce import SUMS, graph_mean_scale


@primitive(reference.activation_sum)
def _activation_sum(
    kernels: Any,
    source: Tensor,
    target: Tensor | None,
    per_edge: Tensor | None,
    value: Tensor | None,
    scale: Tensor | None,
    ptr: Tensor,
    col: Tensor,
    edge: Tensor,
    activation: str,
    negative_slope: float,
    with_derivatives: bool,
) -> tuple[Tensor, Tensor]:
    out = source.new_empty(ptr.shape[0] - 1, source.shape[1])
    derivatives = source.new_empty(out.shape if with_derivatives else 0)
    inputs = contiguous(source, target, per_edge, value, scale)
    outputs = (out, derivatives if with_derivatives else None)
    kind = ACTIVATIONS.index(activation)
    kernels.activation_sum(ptr, col, edge, kind, negative_slope, *inputs, *outputs)
    return out, derivatives


@primitive(reference.activation_sum_backward)
def _activation_sum_backward(
    kernels: Any,
    source: Tensor,
    target: Tensor | None,
    per_edge: Tensor | None,
    value: Tensor | None,
    scale: Tensor | None,
    grad: Tensor,
    ptr: Tensor,
    col: Tensor,
    edge: Tensor,
    activation: str,
    negative_slope: float,
    needed: list[bool],
) -> tuple[Tensor, Tensor, Tensor]:
    """The gradients of `source`, `per_edge` and `value`. One that is not `needed` is empty."""
    shapes = (source.shape, (col.shape[0], source.shape[1]), source.shape)
    grads = [source.new_empty(s if need else 0) for s, need in zip(shapes, needed, strict=True)]
    inputs = contiguous(source, target, per_edge, value, scale, grad)
    outputs = [g if need else None for g, need in zip(grads, needed, strict=True)]
    kind = ACTIVATIONS.index(activation)
    kernels.activation_sum_backward(ptr, col, edge, kind, negative_slope, *inputs, *outputs)
    return grads[0], grads[1], grads[2]


class _ActivationSum(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        source: Tensor,
        target: Tensor | None,
        per_edge: Tensor | None,
        value: Tensor | None,
        matrix: Operator,
        activation: tuple[str, float],
    ) -> Tensor:
        inputs = (source, target, per_edge, value, matrix.row_scale)
        with_derivatives = ctx.needs_input_grad[1]
        out, sums = _activation_sum(*inputs, *matrix.pattern[:3], *activation, with_derivatives)
        ctx.activation = activation
        save_with_patterns(ctx, matrix.pattern, matrix.transposed, *inputs, sums)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        pattern, transposed, saved = saved_with_patterns(ctx)
        source, target, per_edge, value, scale, sums = saved
        inputs, (name, slope) = (source, target, per_edge, value, scale), ctx.activation
        for_source, for_target, for_edges, for_value = ctx.needs_input_grad[:4]
        needed = [for_source, for_edges, for_value]
        grads: list[Tensor | None] = [None] * 3
        if any(needed):
            found = _activation_sum_backward(*inputs, grad, *transposed[:3], name, slope, needed)
            grads = [g if need else None for g, need in zip(found, needed, strict=True)]
        if for_target and has_gradient(*inputs):  # recompute, to record for a second derivative
            sums = _activation_sum(*inputs, *pattern[:3], name, slope, True)[1]
        return grads[0], grad * sums if for_target else None, *grads[1:], None, None


_activated = differentiable(_ActivationSum, _activation_sum)


def aggregate_activation(
    target: Tensor | None,
    source: Tensor,
    graph: GraphLike,
    activation: str,
    *,
    edge: Tensor | None = None,
    value: Tensor | None = None,
    reduce: str = "sum",
    negative_slope: float = 0.01,
    size: int | None = None,
) -> Tensor:
    """The sum or mean of an activation over the edges e = j -> i of each node i.

        out[i] = Σ act(target[i] + source[j] + edge[e]) value[j]

    The product is elementwise. No tensor over the edges is made, except the gradient of `edge`.

    Args:
        target: [targets, ...], such as [N, F], or None to leave the term out.
        source: [sources, ...].
        graph: A `Graph`, whose weights are not used, or an `edge_index` [2, E].
        activation: "relu", "leaky_relu", "sigmoid", "tanh", "silu", "gelu" or "softplus", each as
            in `torch.nn.functional` with its default options.
        edge: [E, ...], in the order of `edge_index`.
        value: [sources, ...], which multiplies the activation, or None for ones.
        reduce: "sum" or "mean".
        negative_slope: The slope of "leaky_relu" below zero.
        size: The number of targets, where `target` is None, as for `aggregate`.

    Returns:
        [targets, ...], with 0 for a node that has no edges.
    """
    op = "aggregate_activation"
    check_option(op, "activation", activation, ACTIVATIONS)
    check_option(op, "reduce", reduce, SUMS)
    if not isinstance(negative_slope, Real):
        raise TypeError(f"{op}: negative_slope must be a number, got {negative_slope!r}")
    graph = check_ends(op, target, source, graph, size)
    if value is not None:
        check_floats(op, "value", value, source.shape, like=source)
    if edge is not None:
        graph = without_dead_slots(graph)
        check_floats(op, "edge", edge, (graph.capacity, *source.shape[1:]), like=source)
    dtype = common_type(source, target, edge, value)
    inputs = [x if x is None else fold(x, 0, dtype) for x in (source, target, edge, value)]
    matrix = Operator(*graph.patterns(has_gradient(*inputs)))
    if reduce == "mean":
        matrix = matrix.with_factors(None, graph_mean_scale(graph, dtype))
    slope = float(negative_slope) if activation == "leaky_relu" else 0
    return unfold(_activated(*inputs, matrix, (activation, slope)), source, 0, dtype)
