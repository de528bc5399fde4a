"""Rows of length one, which turn a cosine into a dot product."""

from typing import Any

import torch
from torch import Tensor

from ..backends import accumulator
from ..checks import on_cpu_kernels
from ..primitive import has_gradient, primitive


@primitive
def _unit_rows(kernels: Any, x: Tensor) -> tuple[Tensor, Tensor]:
    out, length = x.new_empty(x.shape), x.new_empty(x.shape[0], 1)
    kernels.unit_rows(x.contiguous(), out, length)
    return out, length


class _UnitRows(torch.autograd.Function):
    """The lengths are an output too, so that the backward can itself be differentiated."""

    @staticmethod
    def forward(ctx: Any, x: Tensor) -> tuple[Tensor, Tensor]:
        outputs = _unit_rows(x)
        ctx.save_for_backward(*outputs)
        return outputs

    @staticmethod
    def backward(ctx: Any, grad: Tensor, grad_length: Tensor) -> Tensor:
        unit, length = ctx.saved_tensors
        grad = grad / length
        return torch.addcmul(grad, unit, grad_length - (unit * grad).sum(1, keepdim=True))


def unit_rows(x: Tensor) -> Tensor:
    """Rows of length one. A zero row stays zero, and a row that is not finite becomes NaN.

    Dividing by the largest entry first keeps the squares from overflowing or vanishing.
    """
    x = x.to(accumulator(x.dtype))
    if on_cpu_kernels(x):
        return (_UnitRows.apply(x) if has_gradient(x) else _unit_rows(x))[0]
    largest = x.detach().abs().amax(1, keepdim=True)
    zero = largest == 0
    x = x / largest.masked_fill(zero, 1)
    return x * (x * x).sum(1, keepdim=True).masked_fill(zero, torch.inf).rsqrt()
