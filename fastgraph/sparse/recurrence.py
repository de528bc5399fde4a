"""The Chebyshev recurrence and Clenshaw's. Each is the other's backward, run on Lᵀ.

A plain product L x is the recurrence's first hop, so every sum over edges gets its gradient here.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ..backends import backward_by_reference
from ..graph import Coo
from ..graph.pattern import save_with_patterns, saved_with_patterns
from ..primitive import distinct, has_gradient
from .operator import Operator, factor_gradients, step


def _ascend(op: Operator, x: Tensor, hops: int) -> list[Tensor]:
    """[T₀x, ..., T_hops x], by Tₖ = 2 L Tₖ₋₁ - Tₖ₋₂."""
    terms = [x]
    for k in range(hops):
        terms.append(step(op, terms[k], 2.0, minus=terms[k - 1]) if k else step(op, x))
    return terms


def _descend(op: Operator, tail: Sequence[Tensor | None]) -> list[Tensor]:
    """Clenshaw's [b₁, ..., bₙ] for `tail` = [u₁, ..., uₙ], by bₖ = uₖ + 2 L bₖ₊₁ - bₖ₊₂."""
    assert tail[-1] is not None
    partial = [tail[-1]]
    for u in tail[-2::-1]:
        partial.insert(0, step(op, partial[0], 2.0, u, partial[1] if len(partial) > 1 else None))
    return partial


def _finish(op: Operator, first: Tensor | None, partial: Sequence[Tensor]) -> Tensor:
    """Σ Tₖuₖ = u₀ + L b₁ - b₂."""
    return step(op, partial[0], 1.0, first, partial[1] if len(partial) > 1 else None)


def _save(ctx: Any, op: Operator, tensors: Sequence[Tensor]) -> None:
    ctx.skip_loops = op.skip_loops
    save_with_patterns(ctx, op.pattern, op.transposed, *op.factors, *tensors)


def _restore(ctx: Any, grad: Tensor) -> tuple[Operator, Sequence[Tensor]]:
    pattern, transposed, saved = saved_with_patterns(ctx)
    op = Operator(pattern, transposed, ctx.skip_loops, *saved[:4])
    return op.for_reference() if backward_by_reference(grad) else op, saved[4:]


class _Recurrence(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, structure: Operator, hops: int, *inputs: Any) -> tuple[Tensor, ...]:
        op = structure.with_factors(*inputs[:4])
        terms = _ascend(op, inputs[4], hops)
        _save(ctx, op, terms[:-1] if any(ctx.needs_input_grad[2:6]) else ())
        return tuple(terms[1:])

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        op, terms = _restore(ctx, grads[0])
        needed = ctx.needs_input_grad[2:]
        partial = _descend(op.t(), [grad.contiguous() for grad in grads])
        grad_x = _finish(op.t(), None, partial) if needed[4] else None
        return None, None, *factor_gradients(op, needed, partial, terms), grad_x


class _Clenshaw(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, structure: Operator, *inputs: Any) -> Tensor:
        op, tail = structure.with_factors(*inputs[:4]), inputs[5:]
        _save(ctx, op, tail if any(ctx.needs_input_grad[1:5]) else ())
        return _finish(op, inputs[4], _descend(op, tail))

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        op, tail = _restore(ctx, grad)
        needed = ctx.needs_input_grad[1:]
        terms = _ascend(op.t(), grad.contiguous(), len(needed) - 5)
        factors = factor_gradients(op, needed, terms, _descend(op, tail) if tail else ())
        return None, *factors, *(t if n else None for t, n in zip(terms, needed[4:], strict=True))


def _needs_function(op: Operator, *inputs: Tensor | None) -> bool:
    """Autograd differentiates the reference by itself, and without gradients there is no need."""
    return not isinstance(op.pattern, Coo) and has_gradient(*inputs, *op.factors)


def recurrence(op: Operator, x: Tensor, hops: int) -> list[Tensor]:
    """[T₀(L)x, ..., T_hops(L)x] for `x` [cols, F]. Past one hop, L must be square."""
    if hops == 0 or not _needs_function(op, x):
        return _ascend(op, x, hops)
    return [x, *_Recurrence.apply(op.with_factors(), hops, *distinct(*op.factors, x.contiguous()))]


def clenshaw(op: Operator, parts: Sequence[Tensor | None]) -> Tensor:
    """Σₖ Tₖ(L) parts[k], each [N, F]. Any part but the last may be None, for zero."""
    if len(parts) == 1:
        assert parts[0] is not None
        return parts[0]
    if not _needs_function(op, *parts):
        return _finish(op, parts[0], _descend(op, parts[1:]))
    return _Clenshaw.apply(op.with_factors(), *distinct(*op.factors, *parts))


def propagate(op: Operator, x: Tensor) -> Tensor:
    """L x: [rows, F] for `x` [cols, F]."""
    return recurrence(op, x, 1)[1]
