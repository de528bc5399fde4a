"""Attention's forward in Triton: one pass over each target's edges, with an online softmax.

`csrc/attention/attention.h` defines the result. `aggregate/triton_walk.py` explains how rows are
assigned to programs, and how a long row is split into pieces.
"""

from collections.abc import Sequence
from typing import Any

import triton
import triton.language as tl
from torch import Tensor

from ..aggregate.triton_walk import Walk, locate, next_parts, over_edges, read, write
from .triton_edges import (
    SIZES,
    WIDEST,
    Inputs,
    Options,
    as_returned,
    dropped,
    gather_inputs,
    has_loop,
    head_constants,
    logits,
    next_edges,
    own_columns,
    statistics,
    values_of,
)

_LOWEST = tl.constexpr(-3.4028234663852886e38)


@triton.jit
def _update_peak(peak: tl.tensor, logit: tl.tensor) -> tl.tuple:
    """Updates the running maximum of the logits, `peak`.

    Returns the new maximum, the factor that rescales earlier sums to it, and exp(logit - maximum).
    """
    top = tl.maximum(peak, tl.max(logit, 0, keep_dims=True))
    return top, tl.exp(peak - top), tl.exp(logit - top)


@triton.jit(do_not_specialize=SIZES)
def _attention(
    rows: tl.tensor, pieces: tl.tensor, piece_programs: tl.tensor, programs: tl.tensor,
    capacity: tl.tensor, loops: tl.tensor, csr: tl.tuple, inputs: Inputs, plus: tl.tensor,
    out: tl.tensor, sums: tl.tensor, stats: tl.tensor, partial_stats: tl.tensor,
    partial_out: tl.tensor, PLUS_PER_NODE: tl.constexpr, HEADS: tl.constexpr, WIDTH: tl.constexpr,
    EDGES: tl.constexpr, ITEMS: tl.constexpr, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    work = locate(csr[0], (rows, pieces, piece_programs, programs), ITEMS, HEADS)
    column = own_columns(work, WIDTH, BLOCK)
    peak = tl.full((1, ITEMS, 1), _LOWEST, tl.float32)
    denominator = tl.zeros((1, ITEMS, 1), tl.float32)
    total = tl.zeros((1, ITEMS, BLOCK), tl.float32)
    for done in range(0, tl.max(work.length + has_loop(work, loops)), EDGES):
        edges = next_edges(csr, work, done, capacity, loops, EDGES, HEADS, True)
        logit = logits(inputs, edges, WIDTH, BLOCK)
        value = values_of(inputs, edges, column, WIDTH)
        peak, rescale, weight = _update_peak(peak, logit)
        denominator = denominator * rescale + over_edges(weight)
        total = total * rescale + over_edges(dropped(inputs, edges, weight) * value)

    # A piece of a long row stores its partial results. The row's owner merges each of them like an
    # edge whose logit is that piece's maximum.
    tl.store(partial_stats + 2 * work.part, peak, work.piece & work.leads)
    tl.store(partial_stats + 2 * work.part + 1, denominator, work.piece & work.leads)
    write(partial_out, work.part, work.piece, column, WIDTH, total)
    for done in range(0, tl.max(work.parts), EDGES):
        part, live = next_parts(work, done, EDGES, HEADS)
        peak, rescale, weight = _update_peak(peak, tl.load(partial_stats + 2 * part, live, _LOWEST))
        denominator = denominator * rescale + over_edges(
            weight * tl.load(partial_stats + 2 * part + 1, live, 0.0)
        )
        total = total * rescale + over_edges(weight * read(partial_out, part, live, column, WIDTH))

    scale = tl.where(denominator == 0, 0.0, 1 / denominator)
    total *= scale
    if sums is not None:
        write(sums, work.item, work.owner, column, WIDTH, total)
    if plus is not None:
        total += read(plus, work.item if PLUS_PER_NODE else work.head, work.owner, column, WIDTH)
    write(out, work.item, work.owner, column, WIDTH, total)
    peak_at, scale_at = statistics(stats, work, HEADS)
    tl.store(peak_at, peak, work.owner & work.leads)
    tl.store(scale_at, scale, work.owner & work.leads)


@triton.jit(do_not_specialize=SIZES)
def _attention_weights(
    rows: tl.tensor, pieces: tl.tensor, piece_programs: tl.tensor, programs: tl.tensor,
    capacity: tl.tensor, loops: tl.tensor, csr: tl.tuple, inputs: Inputs, stats: tl.tensor,
    weights: tl.tensor, HEADS: tl.constexpr, WIDTH: tl.constexpr,
    EDGES: tl.constexpr, ITEMS: tl.constexpr, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    work = locate(csr[0], (rows, pieces, piece_programs, programs), ITEMS, HEADS)
    peak_at, scale_at = statistics(stats, work, HEADS)
    peak, scale = tl.load(peak_at), tl.load(scale_at)
    for done in range(0, tl.max(work.length + has_loop(work, loops)), EDGES):
        edges = next_edges(csr, work, done, capacity, loops, EDGES, HEADS, True)
        softmax = tl.exp(logits(inputs, edges, WIDTH, BLOCK) - peak) * scale
        tl.store(weights + edges.place, as_returned(inputs, edges, softmax), edges.live)


def attention(
    csr: Sequence[Tensor], terms: Sequence[Any], seed: Tensor | None, options: Options,
    plus: Tensor | None, out: Tensor, sums: Tensor | None, stats: Tensor, weights: Tensor | None,
) -> None:  # fmt: skip
    inputs = gather_inputs(terms, seed, options)
    walk = Walk(csr[0], csr[1], inputs.value, WIDEST, held=16)
    loops = min(walk.rows, inputs.value.shape[0]) if options[2] else 0
    given, constants = (csr[1].shape[0], loops, tuple(csr), inputs), head_constants(walk)
    partials = (walk.partials(2), walk.partials(walk.width))
    per_node = plus is not None and plus.shape[0] != 1
    walk.reduce(_attention, *given, plus, out, sums, stats, *partials, per_node, **constants)
    if weights is not None:
        walk.visit(_attention_weights, *given, stats, weights, **constants)
