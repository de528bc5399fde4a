"""Scales rows to length one, which turns a cosine into a dot product."""

from typing import Any

import torch
from torch import Tensor

from ...dispatch import accumulator, contiguous, differentiable, primitive


def _plain_unit_rows(x: Tensor) -> tuple[Tensor, Tensor]:
    """The scaled rows and their lengths.

    Dividing by the largest entry first keeps the squares from overflowing or underflowing.
    """
    largest = x.detach().abs().amax(1, keepdim=True)
    zero = largest == 0
    largest = largest.masked_fill(zero, 1)
    x = x / largest
    inverse = (x * x).sum(1, keepdim=True).masked_fill(zero, torch.inf).rsqrt()
    return x * inverse, largest / inverse


@primitive(_plain_unit_rows)
def _unit_rows(kernels: Any, x: Tensor) -> tuple[Tensor, Tensor]:
    out, length = x.new_empty(x.shape), x.new_empty(x.shape[0], 1)
    kernels.unit_rows(x.contiguous(), out, length)
    return out, length


def _plain_backward(unit: Tensor, length: Tensor, grad: Tensor, grad_length: Tensor) -> Tensor:
    grad = grad / length
    return torch.addcmul(grad, unit, grad_length - (unit * grad).sum(1, keepdim=True))


@primitive(_plain_backward)
def _unit_rows_backward(
    kernels: Any, unit: Tensor, length: Tensor, grad: Tensor, grad_length: Tensor
) -> Tensor:
    out = unit.new_empty(unit.shape)
    kernels.unit_rows_backward(*contiguous(unit, length, grad, grad_length), out)
    return out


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
        return _unit_rows_backward(unit, length, grad, grad_length)


_with_lengths = differentiable(_UnitRows, _unit_rows)


def unit_rows(x: Tensor) -> Tensor:
    """Rows of length one. A zero row stays zero, and a row that is not finite becomes NaN."""
    return _with_lengths(x.to(accumulator(x.dtype)))[0]
