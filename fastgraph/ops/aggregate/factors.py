"""The gradients of an `Operator`'s factors: its edge weights, its two scales and its diagonal."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from ...dispatch import accumulator, contiguous, primitive
from . import reference
from .operator import Operator, edge_dot
from .reference import by_head


def _total(once: Tensor, twice: Tensor | None) -> Tensor:
    return once if twice is None else once.add(twice, alpha=2)


def _as_column(scale: Tensor | None, size: int, like: Tensor) -> Tensor:
    return like.new_ones(size, 1) if scale is None else scale[:, None]


def _plain_factor_gradients(
    once: Tensor,
    twice: Tensor | None,
    pattern: list[Tensor],
    transposed: list[Tensor],
    skip_loops: bool,
    weight: Tensor | None,
    row_scale: Tensor | None,
    col_scale: Tensor | None,
    for_weight: bool,
    for_col_scale: bool,
) -> tuple[Tensor, Tensor, Tensor]:
    def row_sums(arrays: list[Tensor], weighted: Tensor, x: Tensor) -> Tensor:
        matrix = (arrays[0], arrays[1], arrays[2], weighted, None, None, None, skip_loops)
        return reference.step(x, *matrix, 1, None, None, None)[:, 0]

    grad = _total(once, twice)
    rows = _as_column(row_scale, pattern[0].shape[0] - 1, grad)
    cols = _as_column(col_scale, transposed[0].shape[0] - 1, grad)
    weighted = (grad if weight is None else grad * weight).sum(1)
    grad_weight = grad.new_zeros(0)
    if for_weight:
        ptr, col, edge = pattern
        scales = reference.edge_dot(rows, cols, ptr, col, edge, skip_loops, None, None)
        grad_weight = grad * scales[:, None]
    grad_col_scale = row_sums(transposed, weighted, rows) if for_col_scale else grad.new_zeros(0)
    return grad_weight, row_sums(pattern, weighted, cols), grad_col_scale


@primitive(_plain_factor_gradients)
def _factor_gradients(
    kernels: Any,
    once: Tensor,
    twice: Tensor | None,
    pattern: list[Tensor],
    transposed: list[Tensor],
    skip_loops: bool,
    weight: Tensor | None,
    row_scale: Tensor | None,
    col_scale: Tensor | None,
    for_weight: bool,
    for_col_scale: bool,
) -> tuple[Tensor, Tensor, Tensor]:
    """The gradients of `weight`, `row_scale` and `col_scale`. One that is not asked for is empty.

    The gradient of the matrix's entries is `once` + 2 `twice`. These two and `weight` are
    [capacity, heads], and `pattern` and `transposed` are the three arrays of each CSR.
    """
    rows, cols = pattern[0].shape[0] - 1, transposed[0].shape[0] - 1
    once, twice, weight, row_scale, col_scale = contiguous(
        once, twice, weight, row_scale, col_scale
    )
    grad_weight = once.new_empty(once.shape if for_weight else 0)
    grad_rows, grad_cols = once.new_empty(rows), once.new_empty(cols if for_col_scale else 0)
    weighted = once.new_empty(once.shape[0])
    results = (grad_weight if for_weight else None, weighted, grad_rows)
    factors = (weight, row_scale, col_scale)
    kernels.factor_gradients(*pattern, skip_loops, once, twice, *factors, *results)
    if for_col_scale:
        matrix = (*transposed, weighted, None, None, None, skip_loops)
        x = _as_column(row_scale, rows, once)
        kernels.step(*matrix, x, 1, None, None, None, grad_cols[:, None])
    return grad_weight, grad_rows, grad_cols


def _first_and_rest(terms: list[Tensor]) -> tuple[Tensor, Tensor | None]:
    """The first term, and the sum of the others if there are any."""
    return terms[0], sum(terms[2:], terms[1]) if len(terms) > 1 else None


def _with_head_axis(values: Any) -> Any:
    return values if values is None or values.dim() == 2 else values[:, None]


def factor_gradients(
    op: Operator, needed: Sequence[bool], left: Sequence[Tensor], right: Sequence[Tensor]
) -> list[Tensor | None]:
    """The gradients of those of `op.factors` that are `needed`, and None for the others.

    The gradient of the matrix L is given as left[0] right[0]ᵀ + 2 Σₖ₌₁ left[k] right[k]ᵀ, which is
    the form that a Chebyshev recurrence gives it. A single product has only the first term.
    """
    pairs = list(zip(left, right, strict=False))
    grads: list[Tensor | None] = [None] * 4
    if any(needed[:3]):
        dots = [edge_dot(op, by_head(a, op.weight), by_head(b, op.weight)) for a, b in pairs]
        once, twice = _first_and_rest(dots)
        if op.row_scale is None and op.col_scale is None:
            grads[0] = _total(once, twice)
        else:
            found = _factor_gradients(
                _with_head_axis(once),
                _with_head_axis(twice),
                list(op.pattern[:3]),
                list(op.t().pattern[:3]),
                op.skip_loops,
                _with_head_axis(op.weight),
                op.row_scale,
                op.col_scale,
                needed[0],
                needed[2],
            )
            grads[0] = found[0].view(once.shape) if needed[0] else None
            grads[1], grads[2] = found[1] if needed[1] else None, found[2] if needed[2] else None
    if needed[3]:
        dtype = accumulator(left[0].dtype)
        by_row = _total(*_first_and_rest([(a.to(dtype) * b).sum(1) for a, b in pairs]))
        grads[3] = by_row if op.diagonal is None else by_row.sum_to_size(op.diagonal.shape)
    return grads
