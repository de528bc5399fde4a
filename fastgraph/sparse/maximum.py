"""The largest of each row's neighbours, feature by feature."""

from typing import Any

import torch
from torch import Tensor

from ..backends import accumulator, backward_by_reference
from ..graph import Coo, Csr
from ..graph.pattern import save_with_patterns, saved_with_patterns
from ..primitive import dense, differentiate, primitive
from . import reference
from .operator import Operator


@primitive
def _row_max(kernels: Any, ptr: Tensor, col: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
    out = x.new_empty(ptr.shape[0] - 1, x.shape[1])
    ties = torch.empty_like(out, dtype=accumulator(x.dtype))
    kernels.row_max(ptr, col, x.contiguous(), out, ties)
    return out, ties


@primitive
def _row_max_backward(
    kernels: Any, ptr: Tensor, col: Tensor, x: Tensor, out: Tensor, share: Tensor
) -> Tensor:
    grad_x = x.new_empty(x.shape)
    kernels.row_max_backward(ptr, col, *dense(x, out, share), grad_x)
    return grad_x


class _RowMax(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, pattern: Csr, transposed: Csr, x: Tensor) -> Tensor:
        out, ties = _row_max(pattern.ptr, pattern.col, x)
        save_with_patterns(ctx, pattern, transposed, x, out, ties)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        pattern, transposed, (x, out, ties) = saved_with_patterns(ctx)
        if backward_by_reference(grad):
            edges = pattern.coo()
            return None, None, *differentiate(lambda x: [reference.row_max(edges, x)], [x], [grad])
        ptr, col = transposed[:2]
        return None, None, _row_max_backward(ptr, col, x, out, grad / ties)


def row_max(op: Operator, x: Tensor) -> Tensor:
    """[rows, F] for `x` [cols, F], over `op`'s pattern alone. An empty row gives 0.

    Neighbours that tie share the gradient equally.
    """
    if isinstance(op.pattern, Coo):
        return reference.row_max(op.pattern, x)
    return _RowMax.apply(op.pattern, op.transposed, x)
