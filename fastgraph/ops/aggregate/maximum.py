"""The largest or smallest of each row's neighbours, feature by feature."""

from typing import Any

import torch
from torch import Tensor

from ...dispatch import accumulator, contiguous, differentiable, primitive
from ...graph.pattern import save_with_patterns, saved_with_patterns
from . import reference
from .operator import Operator, edge_dot_primitive
from .reference import by_head


@primitive(reference.row_max)
def _row_max(
    kernels: Any,
    x: Tensor,
    weight: Tensor | None,
    ptr: Tensor,
    col: Tensor,
    edge: Tensor,
    smallest: bool,
    count_ties: bool,
) -> tuple[Tensor, Tensor]:
    out = x.new_empty(ptr.shape[0] - 1, x.shape[1])
    ties = x.new_empty(out.shape if count_ties else 0, dtype=accumulator(x.dtype))
    weight, x = contiguous(weight, x)
    kernels.row_max(ptr, col, edge, weight, smallest, x, out, ties if count_ties else None)
    return out, ties


@primitive(reference.row_max_backward)
def _row_max_backward(
    kernels: Any,
    x: Tensor,
    weight: Tensor | None,
    ptr: Tensor,
    col: Tensor,
    edge: Tensor,
    out: Tensor,
    share: Tensor,
) -> Tensor:
    grad_x = x.new_empty(x.shape)
    kernels.row_max_backward(ptr, col, edge, *contiguous(weight, x, out, share), grad_x)
    return grad_x


row_max_primitive = _row_max


class _RowMax(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor | None, op: Operator, smallest: bool) -> Tensor:
        needed = ctx.needs_input_grad
        out, ties = _row_max(x, weight, *op.pattern[:3], smallest, needed[0] or needed[1])
        save_with_patterns(ctx, op.pattern, op.transposed, x, weight, out, ties)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        pattern, transposed, (x, weight, out, ties) = saved_with_patterns(ctx)
        share, grad_x, grad_weight = grad / ties, None, None
        if ctx.needs_input_grad[0]:
            grad_x = _row_max_backward(x, weight, *transposed[:3], out, share)
        if ctx.needs_input_grad[1]:
            share, x, out = (by_head(rows, weight) for rows in (share, x, out))
            grad_weight = edge_dot_primitive(share, x, *pattern[:3], False, weight, out)
        return grad_x, grad_weight, None, None


_maximum = differentiable(_RowMax, _row_max)


def row_max(op: Operator, x: Tensor, smallest: bool = False) -> Tensor:
    """The largest, or `smallest`, weight[e] x[j] in each row: [rows, F] for `x` [cols, F].

    The scales and diagonal of `op` are not used. An empty row gives 0.
    Neighbours that tie share the gradient equally.
    """
    if op.weight is not None:
        # The backward pass finds the maximal edges by comparing each weight * x with the result,
        # so the result must not be rounded to half precision.
        x = x.to(op.weight.dtype)
    return _maximum(x, op.weight, op.with_factors(), smallest)
