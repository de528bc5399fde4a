"""The attention primitives and their gradient."""

from typing import Any

import torch
from torch import Tensor

from ...dispatch import accumulator, contiguous, differentiable, differentiate, primitive
from ...graph import Csr, Graph
from ...graph.pattern import save_with_patterns, saved_with_patterns
from ..aggregate import aggregate_edges
from ..aggregate.reference import gather, sum_rows
from . import reference
from .terms import Options, Terms

_PER_EDGE = [Terms._fields.index(name) for name in ("edge", "edge_key", "edge_value")]


def _plain_attention(
    inputs: list[Any], csr: list[Tensor], seed: Tensor | None, *rest: Any
) -> tuple[Tensor, ...]:
    """The default of `_attention`. The sums and statistics are empty: only kernels need them."""
    *options, plus, _ = rest
    edges = Csr(csr[0], csr[1], csr[2], inputs[0].shape[0]).coo()
    out, weights = reference.attention(edges, Terms(*inputs), seed, Options(*options))
    return out if plus is None else out + plus, weights, out.new_empty(0), weights.new_empty(0)


def _plain_backward(inputs: list[Any], csr: list[Tensor], seed: Tensor | None, *rest: Any) -> Any:
    *options, _, _, grad_out, grad_weights, _ = rest

    def forward(*inputs: Tensor | None) -> tuple[Tensor, ...]:
        return _plain_attention(list(inputs), csr, seed, *options, True, None, False)[:2]

    grads = differentiate(forward, inputs, (grad_out, grad_weights))
    return [grad for grad in grads if grad is not None]


def _flops(inputs: list[Tensor], csr: list[Tensor], *_: Any) -> int:
    """Counts the weighted sum, and as much again if the logits are products over the channels."""
    products = 1 if Terms(*inputs).query is None else 2
    return 2 * products * csr[1].shape[0] * inputs[0].shape[1] * inputs[0].shape[2]


@primitive(_plain_attention, _flops)
def _attention(
    kernels: Any,
    inputs: list[Tensor | None],
    csr: list[Tensor],
    seed: Tensor | None,
    slope: float,
    scale: float,
    self_loops: bool,
    dropout: float,
    return_weights: bool,
    plus: Tensor | None,
    for_backward: bool,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """`inputs` are the `Terms`. Returns the output, the weights, the sums and the statistics.

    The sums are the output before `plus` is added. `csrc/attention/attention.h` defines the rest.
    """
    *terms, plus = contiguous(*inputs, plus)
    targets, (sources, heads, width) = csr[0].shape[0] - 1, terms[0].shape
    slots = csr[1].shape[0] + (torch.sym_min(sources, targets) if self_loops else 0)
    out = terms[0].new_empty(targets, heads, width)
    stats = out.new_empty(targets, 2, heads, dtype=accumulator(out.dtype))
    sums = stats.new_empty(targets if for_backward else 0, heads, width)
    weights = stats.new_zeros(slots, heads) if return_weights else stats.new_empty(0)
    results = (out, sums if for_backward else None, stats, weights if return_weights else None)
    kernels.attention(csr, terms, seed, (slope, scale, self_loops, dropout), plus, *results)
    return out, weights, sums, stats


def _sum_by_target(values: Tensor, incoming: Csr) -> Tensor:
    """Sums `values` [slots, H] to [targets, H]. Any extra rows are added self loops."""
    capacity = incoming.col.shape[0]
    total = aggregate_edges(values[:capacity], Graph.from_csr(incoming), padded=True)
    return total + torch.cat([values[capacity:], torch.zeros_like(total)])[: total.shape[0]]


@primitive(_plain_backward, lambda *arguments: 2 * _flops(*arguments))
def _attention_backward(
    kernels: Any,
    inputs: list[Tensor | None],
    csr: list[Tensor],
    seed: Tensor | None,
    slope: float,
    scale: float,
    self_loops: bool,
    dropout: float,
    sums: Tensor,
    stats: Tensor,
    grad_out: Tensor,
    grad_weights: Tensor | None,
    weights: Tensor | None,
) -> list[Tensor]:
    """Returns a gradient for each input that is not None.

    `csr` is the three arrays of the incoming CSR, followed by the three of the outgoing CSR.
    """
    terms = contiguous(*inputs)
    grads = [None if t is None else torch.empty_like(t) for t in terms]
    for place in _PER_EDGE:
        if (grad := grads[place]) is not None:
            grad.zero_()  # the kernels skip padding slots and removed self loops
    weights_delta = None
    if weights is not None and grad_weights is not None:
        incoming = Csr(csr[0], csr[1], csr[2], terms[0].shape[0])
        weights_delta = _sum_by_target(weights * grad_weights, incoming)
    given = contiguous(sums, stats, grad_out, grad_weights, weights_delta)
    options = (slope, scale, self_loops, dropout)
    kernels.attention_backward(csr[:3], csr[3:], terms, seed, options, *given, grads)
    return [grad for grad in grads if grad is not None]


class _Attention(torch.autograd.Function):
    """Saves the inputs, the sums, and two numbers per target and head, but nothing per edge.

    The sums are a separate copy of the output, so the caller may modify the output in place.
    """

    @staticmethod
    def forward(
        ctx: Any,
        value: Tensor,
        incoming: Csr,
        outgoing: Csr | None,
        options: Options,
        for_backward: bool,
        seed: Tensor | None,
        plus: Tensor | None,
        *terms: Tensor | None,
    ) -> tuple[Tensor, Tensor]:
        given = ([value, *terms], list(incoming[:3]), seed, *options, plus, for_backward)
        out, weights, sums, stats = _attention(*given)
        ctx.options, ctx.has_bias = options, plus is not None and bool(plus.shape[0] == 1)
        returned = weights if options.return_weights else None
        save_with_patterns(ctx, incoming, outgoing, seed, sums, stats, returned, value, *terms)
        return out, weights

    @staticmethod
    def backward(ctx: Any, grad_out: Tensor, grad_weights: Tensor) -> tuple[Tensor | None, ...]:
        incoming, outgoing, (seed, sums, stats, weights, *inputs) = saved_with_patterns(ctx)
        returned = (None, None) if weights is None else (grad_weights, weights)
        csr = [*incoming[:3], *outgoing[:3]]
        given: Any = (seed, *ctx.options[:4], sums, stats, grad_out, *returned)
        found = iter(_attention_backward(inputs, csr, *given))
        grads = [None if t is None else next(found) for t in inputs]
        grad_plus = None
        if ctx.needs_input_grad[6]:
            grad_plus = grad_out.sum(0, keepdim=True) if ctx.has_bias else grad_out
        return grads[0], None, None, None, None, None, grad_plus, *grads[1:]


attention = differentiable(_Attention, _attention)


def _plain_softmax_backward(weights: Tensor, grad: Tensor, csr: list[Tensor]) -> Tensor:
    row, rows = Csr(csr[0], csr[1], csr[2], 0).coo().row, csr[0].shape[0] - 1
    return weights * (grad - gather(sum_rows(weights * grad, row, rows), row))


@primitive(_plain_softmax_backward)
def _softmax_backward(kernels: Any, weights: Tensor, grad: Tensor, csr: list[Tensor]) -> Tensor:
    out = weights.new_zeros(weights.shape)
    kernels.softmax_backward(csr, *contiguous(weights, grad), out)
    return out


class _Softmax(torch.autograd.Function):
    """`edge_softmax`, whose forward is attention on values with zero channels."""

    @staticmethod
    def forward(ctx: Any, scores: Tensor, incoming: Csr) -> Tensor:
        terms = Terms(scores.new_empty(incoming.cols, scores.shape[1], 0), edge=scores)
        options, csr = Options(return_weights=True), list(incoming[:3])
        weights = _attention(list(terms), csr, None, *options, None, False)[1]
        ctx.save_for_backward(weights, *csr)
        return weights

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        weights, *csr = ctx.saved_tensors
        return _softmax_backward(weights, grad, csr), None


def _plain_softmax(scores: Tensor, incoming: Csr) -> Tensor:
    return reference.softmax(scores, incoming.coo().row, incoming.rows)


softmax = differentiable(_Softmax, _attention, _plain_softmax)
