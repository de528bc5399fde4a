"""The attention primitives and their gradient."""

from typing import Any

import torch
from torch import Tensor

from ..backends import accumulator, backward_by_reference
from ..graph import Csr
from ..graph.pattern import save_with_patterns, saved_with_patterns
from ..primitive import dense, differentiate, primitive
from . import reference
from .terms import Options, Scores


@primitive
def _attention(
    kernels: Any,
    csr: list[Tensor],
    inputs: list[Tensor | None],
    seed: Tensor | None,
    slope: float,
    self_loops: bool,
    dropout: float,
    return_weights: bool,
) -> tuple[Tensor, Tensor, Tensor]:
    """`inputs` is the value, then the `Scores`. Returns the output, statistics and weights."""
    value, *scores = dense(*inputs)
    targets, (sources, heads, width) = csr[0].shape[0] - 1, value.shape
    slots = csr[1].shape[0] + (torch.sym_min(sources, targets) if self_loops else 0)
    out = value.new_empty(targets, heads, width)
    stats = value.new_empty(targets, 2, heads, dtype=accumulator(value.dtype))
    weights = stats.new_zeros(slots if return_weights else 0, heads)
    given = (value, *scores, seed, slope, self_loops, dropout)
    kernels.attention(*csr, *given, out, stats, weights if return_weights else None)
    return out, stats, weights


@primitive
def _attention_backward(
    kernels: Any,
    csr: list[Tensor],
    inputs: list[Tensor | None],
    seed: Tensor | None,
    slope: float,
    self_loops: bool,
    dropout: float,
    stats: Tensor,
    grad_out: Tensor,
    grad_weights: Tensor | None,
) -> list[Tensor]:
    """`csr` is the incoming, then the outgoing arrays. Returns a gradient per input present."""
    tensors = dense(*inputs)
    grads = [None if t is None else torch.empty_like(t) for t in tensors]
    if grads[3] is not None:
        grads[3].zero_()  # the kernels write the live slots of the edge scores' gradient
    given = (*tensors, seed, slope, self_loops, dropout)
    kernels.attention_backward(*csr, *given, *dense(stats, grad_out, grad_weights), *grads)
    return [grad for grad in grads if grad is not None]


class Attention(torch.autograd.Function):
    """Keeps the inputs and two numbers per target and head. The backward recomputes the weights."""

    @staticmethod
    def forward(
        ctx: Any, incoming: Csr, outgoing: Csr, options: Options, seed: Tensor | None, *inputs: Any
    ) -> tuple[Tensor, Tensor]:
        out, stats, weights = _attention(list(incoming[:3]), list(inputs), seed, *options)
        ctx.options = options
        save_with_patterns(ctx, incoming, outgoing, seed, stats, *inputs)
        return out, weights

    @staticmethod
    def backward(ctx: Any, grad_out: Tensor, grad_weights: Tensor) -> tuple[Tensor | None, ...]:
        incoming, outgoing, (seed, stats, *inputs) = saved_with_patterns(ctx)
        options = ctx.options
        grads = (grad_out, grad_weights if options.return_weights else None)
        if backward_by_reference(grad_out):
            edges = incoming.coo()

            def plain(value: Tensor, *scores: Any) -> tuple[Tensor, Tensor]:
                return reference.attention(edges, value, Scores(*scores), seed, options)

            return None, None, None, None, *differentiate(plain, inputs, grads)
        csr = [*incoming[:3], *outgoing[:3]]
        slope, self_loops, dropout, _ = options
        found = iter(
            _attention_backward(csr, inputs, seed, slope, self_loops, dropout, stats, *grads)
        )
        return None, None, None, None, *[None if t is None else next(found) for t in inputs]
