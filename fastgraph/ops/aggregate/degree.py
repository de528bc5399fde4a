"""Degrees, and the powers of them that normalise a graph."""

from typing import Any

import torch
from torch import Tensor

from ...dispatch import contiguous, differentiable, has_gradient, primitive
from ...graph import Csr
from . import reference
from .operator import Operator, step
from .recurrence import propagate


def neighbor_counts(matrix: Operator, dtype: torch.dtype) -> Tensor:
    """[rows]: the number of edges in each row."""
    ptr = matrix.pattern.ptr
    if not matrix.skip_loops:
        return (ptr[1:] - ptr[:-1]).to(dtype=dtype)
    return step(matrix.with_factors(), ptr.new_ones(matrix.pattern.cols, 1, dtype=dtype)).squeeze(1)


def _absolute(weight: Tensor) -> Tensor:
    """Unlike `abs`, this gives a weight of zero a gradient, so that it can still be learnt."""
    return torch.where(weight < 0, -weight, weight)


def degrees(matrix: Operator, dtype: torch.dtype, absolute: bool) -> Tensor:
    """[rows]: the sum of each row's weights, or of their `absolute` values."""
    weight = matrix.weight
    if weight is None:
        return neighbor_counts(matrix, dtype)
    ones = weight.new_ones(matrix.pattern.cols, 1)
    return propagate(matrix.with_factors(_absolute(weight) if absolute else weight), ones).squeeze(
        1
    )


def inverse_power(degree: Tensor, power: float) -> Tensor:
    """|degree|^-½ for a `power` of ½, or 1 / degree for a power of 1. Where that is infinite, 0.

    The root is taken before the reciprocal so that a tiny degree has a finite gradient. Autograd
    then applies the two derivatives in turn, and never forms degree^-1.5, which could overflow.
    """
    size = degree.abs()
    if power == 0.5 and not has_gradient(degree):  # the same values in fewer launches
        return size.masked_fill(size == 0, torch.inf).rsqrt()
    is_zero = size == 0 if power == 0.5 else size.detach().reciprocal() == torch.inf
    root = 1 / size.masked_fill(is_zero, torch.inf).sqrt()
    return root if power == 0.5 else root * root * degree.detach().sign()


def _edge_rows(ptr: Tensor, col: Tensor, edge: Tensor, skip_loops: bool) -> Tensor:
    """[capacity]: each edge's row in a square matrix, or one past the last if it does not count."""
    edges = Csr(ptr, col, edge, ptr.shape[0] - 1).coo()
    return torch.where(edges.row == edges.col, edges.rows, edges.row) if skip_loops else edges.row


def _plain_degree_scale(
    weight: Tensor,
    added: Tensor | None,
    ptr: Tensor,
    col: Tensor,
    edge: Tensor,
    skip_loops: bool,
    absolute: bool,
) -> tuple[Tensor, Tensor, Tensor]:
    terms, rows = _absolute(weight) if absolute else weight, _edge_rows(ptr, col, edge, skip_loops)
    degree = reference.sum_rows(terms, rows, ptr.shape[0] - 1)
    degree = degree if added is None else degree + added
    scale = inverse_power(degree, 0.5)
    return degree, scale, -scale


@primitive(_plain_degree_scale)
def _degree_scale(
    kernels: Any,
    weight: Tensor,
    added: Tensor | None,
    ptr: Tensor,
    col: Tensor,
    edge: Tensor,
    skip_loops: bool,
    absolute: bool,
) -> tuple[Tensor, Tensor, Tensor]:
    degree, scale, negated = (weight.new_empty(ptr.shape[0] - 1) for _ in range(3))
    given = (ptr, col, edge, skip_loops, absolute, *contiguous(weight, added))
    kernels.degree_scale(*given, degree, scale, negated)
    return degree, scale, negated


def _plain_degree_scale_backward(
    weight: Tensor,
    degree: Tensor,
    scale: Tensor,
    grad: Tensor,
    grad_negated: Tensor,
    ptr: Tensor,
    col: Tensor,
    edge: Tensor,
    skip_loops: bool,
    absolute: bool,
) -> Tensor:
    grad = (grad - grad_negated).masked_fill(degree == 0, 0)
    by_row = -0.5 * degree.sign() * grad * scale * scale * scale
    by_edge = reference.gather(by_row, _edge_rows(ptr, col, edge, skip_loops))
    return torch.where(weight < 0, -by_edge, by_edge) if absolute else by_edge


@primitive(_plain_degree_scale_backward)
def _degree_scale_backward(
    kernels: Any,
    weight: Tensor,
    degree: Tensor,
    scale: Tensor,
    grad: Tensor,
    grad_negated: Tensor,
    ptr: Tensor,
    col: Tensor,
    edge: Tensor,
    skip_loops: bool,
    absolute: bool,
) -> Tensor:
    out = weight.new_empty(weight.shape)
    given = contiguous(weight, degree, scale, grad, grad_negated)
    kernels.degree_scale_backward(ptr, col, edge, skip_loops, absolute, *given, out)
    return out


class _DegreeScale(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, weight: Tensor, added: Tensor | None, pattern: Csr, options: tuple[bool, bool]
    ) -> tuple[Tensor, Tensor]:
        degree, scale, negated = _degree_scale(weight, added, *pattern[:3], *options)
        ctx.options = options
        # The degree is neither an input nor an output, which a second derivative would need. But
        # the backward uses only its sign.
        ctx.save_for_backward(weight, degree, scale, *pattern[:3])
        return scale, negated

    @staticmethod
    def backward(ctx: Any, grad: Tensor, grad_negated: Tensor) -> tuple[Tensor | None, ...]:
        weight, degree, scale, ptr, col, edge = ctx.saved_tensors
        skip_loops, absolute = ctx.options
        given = (weight, degree, scale, grad, grad_negated, ptr, col, edge)
        return _degree_scale_backward(*given, skip_loops, absolute), None, None, None


_weighted_scale = differentiable(_DegreeScale, _degree_scale)


def weighted_degree_scale(
    matrix: Operator, absolute: bool, added: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """The scale |degree + added|^-½, [rows], and minus that scale, as a Laplacian needs it.

    The degrees are those of a square matrix with weights, as for `degrees`. A sum of 0 gives a
    scale of 0. `added` [rows], such as the weights of added self loops, gets no gradient.
    """
    return _weighted_scale(matrix.weight, added, matrix.pattern, (matrix.skip_loops, absolute))
