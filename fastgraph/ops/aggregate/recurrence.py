"""Products with a sparse matrix L, and their gradients.

The Chebyshev recurrence and Clenshaw's are the same three-term recurrence with different inputs.
The backward pass of each is the other one, run on Lᵀ. A hop is one product with L.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ...dispatch import contiguous, differentiable, primitive
from ...graph import Csr
from ...graph.pattern import save_with_patterns, saved_with_patterns
from . import reference
from .factors import factor_gradients
from .operator import Operator, step, step_primitive


def _flops(x: Tensor, ptr: Tensor, col: Tensor, *rest: Any) -> int:
    return 2 * col.shape[0] * x.shape[1] * len(rest[-1])


@primitive(reference.recurrence, _flops)
def _recurrence(
    kernels: Any,
    x: Tensor,
    ptr: Tensor,
    col: Tensor,
    edge: Tensor,
    weight: Tensor | None,
    row_scale: Tensor | None,
    col_scale: Tensor | None,
    diagonal: Tensor | None,
    skip_loops: bool,
    alphas: list[int],
    addends: list[Tensor | None],
) -> list[Tensor]:
    outs = [x.new_empty(x.shape) for _ in alphas]
    matrix = (ptr, col, edge, *contiguous(weight, row_scale, col_scale, diagonal), skip_loops)
    kernels.recurrence(*matrix, x.contiguous(), alphas, contiguous(*addends), outs)
    return outs


def _hops(op: Operator, x: Tensor, alphas: list[int], addends: list[Any]) -> list[Tensor]:
    """[z₀, z₁, ...], where z₀ = x and zₖ₊₁ = alphas[k] L zₖ + addends[k] - zₖ₋₁."""
    if len(alphas) < 2:
        return [x, step(op, x, alphas[0], addends[0])] if alphas else [x]
    return [x, *_recurrence(x, *op.pattern[:3], *op.factors, op.skip_loops, alphas, addends)]


def _chebyshev_terms(op: Operator, x: Tensor, hops: int) -> list[Tensor]:
    """[T₀x, ..., T_hops x], by Tₖ = 2 L Tₖ₋₁ - Tₖ₋₂."""
    return _hops(op, x, [1] + [2] * (hops - 1), [None] * hops)


def _clenshaw_terms(op: Operator, parts: Sequence[Any], finish: bool) -> list[Tensor]:
    """Clenshaw's [b₁, ..., bₙ] for `parts` = [u₀, ..., uₙ], by bₖ = uₖ + 2 L bₖ₊₁ - bₖ₊₂.

    With `finish`, the list starts with the whole sum, Σ Tₖuₖ = u₀ + L b₁ - b₂.
    """
    alphas = [2] * (len(parts) - 2) + ([1] if finish else [])
    return _hops(op, parts[-1], alphas, list(parts[-2::-1][: len(alphas)]))[::-1]


def _save(ctx: Any, op: Operator, tensors: Sequence[Tensor]) -> None:
    ctx.skip_loops = op.skip_loops
    save_with_patterns(ctx, op.pattern, op.transposed, *op.factors, *tensors)


def _restore(ctx: Any) -> tuple[Operator, Sequence[Tensor]]:
    pattern, transposed, saved = saved_with_patterns(ctx)
    return Operator(pattern, transposed, ctx.skip_loops, *saved[:4]), saved[4:]


# Autograd does not see tensors inside a tuple, so these functions take the operator's structure and
# its four factors as separate arguments.


class _Recurrence(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, structure: Operator, hops: int, *factors: Any) -> Any:
        op = structure.with_factors(*factors)
        terms = _chebyshev_terms(op, x, hops)
        _save(ctx, op, terms[:-1] if any(ctx.needs_input_grad[3:]) else ())
        return tuple(terms[1:])

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        op, terms = _restore(ctx)
        needed = ctx.needs_input_grad
        partial = _clenshaw_terms(op.t(), [None, *contiguous(*grads)], finish=needed[0])
        grad_x, partial = (partial[0], partial[1:]) if needed[0] else (None, partial)
        return grad_x, None, None, *factor_gradients(op, needed[3:], partial, terms)


class _Clenshaw(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, last: Tensor, structure: Operator, *inputs: Any) -> Tensor:
        """`inputs` are the factors, then the parts before the `last`."""
        op, tail = structure.with_factors(*inputs[:4]), (*inputs[5:], last)
        _save(ctx, op, tail if any(ctx.needs_input_grad[2:6]) else ())
        return _clenshaw_terms(op, (inputs[4], *tail), finish=True)[0]

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        op, tail = _restore(ctx)
        needed = ctx.needs_input_grad
        terms = _chebyshev_terms(op.t(), grad.contiguous(), len(needed) - 6)
        factors: list[Tensor | None] = [None] * 4
        if tail:
            factors = factor_gradients(
                op, needed[2:6], terms, _clenshaw_terms(op, (None, *tail), False)
            )
        earlier = [term if need else None for term, need in zip(terms, needed[6:], strict=False)]
        return terms[-1] if needed[0] else None, None, *factors, *earlier


class _Product(torch.autograd.Function):
    """A single hop. Most layers make only this call, so it does as little in Python as it can."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, plus: Any, structure: Any, *factors: Any) -> Tensor:
        (ptr, col, edge, _), transposed, ctx.skip_loops = structure
        if transposed is not None:  # it is missing only if no input needs a gradient
            for_factors = (ptr, col, edge, x) if any(ctx.needs_input_grad[3:]) else ()
            ctx.save_for_backward(*transposed[:3], *factors, *for_factors)
        weight, row_scale, col_scale, diagonal = factors
        matrix = (ptr, col, edge, weight, row_scale, col_scale, diagonal, structure[2])
        return step_primitive(x, *matrix, 1, plus, None, None)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        ptr, col, edge, weight, row_scale, col_scale, diagonal, *for_factors = ctx.saved_tensors
        needed, skip_loops, grad_x = ctx.needs_input_grad, ctx.skip_loops, None
        if needed[0]:
            matrix = (ptr, col, edge, weight, col_scale, row_scale, diagonal, skip_loops)
            grad_x = step_primitive(grad, *matrix, 1, None, None, None)
        factors: list[Tensor | None] = [None] * 4
        if for_factors:
            *arrays, x = for_factors
            patterns = Csr(*arrays, x.shape[0]), Csr(ptr, col, edge, grad.shape[0])  # type: ignore[call-arg]
            op = Operator(*patterns, skip_loops, weight, row_scale, col_scale, diagonal)
            factors = factor_gradients(op, needed[3:], [grad], [x])
        return grad_x, grad if needed[1] else None, None, *factors


product = differentiable(_Product, step_primitive)
_chebyshev = differentiable(_Recurrence, step_primitive)
_clenshaw = differentiable(_Clenshaw, step_primitive)


def recurrence(op: Operator, x: Tensor, hops: int) -> list[Tensor]:
    """[T₀(L)x, ..., T_hops(L)x] for `x` [cols, F]. For more than one hop, L must be square."""
    return [x, *_chebyshev(x.contiguous(), op.with_factors(), hops, *op.factors)] if hops else [x]


def clenshaw(op: Operator, parts: Sequence[Any]) -> Tensor:
    """Σₖ Tₖ(L) parts[k], each [N, F]. Any part but the last may be None, for zero."""
    if len(parts) == 1:
        return parts[0]
    return _clenshaw(parts[-1], op.with_factors(), *op.factors, *parts[:-1])


def propagate(op: Operator, x: Tensor, plus: Tensor | None = None) -> Tensor:
    """L x + plus: [rows, F] for `x` [cols, F]."""
    return product(x, plus, op[:3], *op[3:])
