"""Attention's backward in Triton, in the three steps of `csrc/attention/attention.h`.

`grad_logits` [slots, heads] passes the second step's result to the third. For GATv2 it is the
gradient of the logit. For GAT it is the gradient of the leaky ReLU's input, and for dot-product
attention that of the dot product before scaling.
"""

from collections.abc import Sequence
from typing import Any

import triton
import triton.language as tl
from torch import Tensor

from ...dispatch.triton_launch import ceil_div, launch, scratch
from ..aggregate.triton_walk import Walk, Work, columns, locate, next_parts, over_edges, read, write
from .terms import Terms
from .triton_edges import (
    SIZES,
    WIDEST,
    Edges,
    Inputs,
    Options,
    as_returned,
    att_of,
    dropped,
    features,
    gather_inputs,
    has_loop,
    head_constants,
    keys_of,
    leaky_slope,
    logits,
    next_edges,
    own_columns,
    preactivation,
    values_of,
)

_SUMMED_ROWS = tl.constexpr(1024)  # the rows that one program of `_sum_rows` adds up
_SUMMED_COLUMNS = tl.constexpr(32)


@triton.jit(do_not_specialize=["items"])
def _attention_summary(
    items: tl.tensor, stats: tl.tensor, sums: tl.tensor, grad_out: tl.tensor,
    weights_delta: tl.tensor, summary: tl.tensor,
    HEADS: tl.constexpr, WIDTH: tl.constexpr, ITEMS: tl.constexpr, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    """Packs each target's peak, scale and delta into `summary` [targets, HEADS, 4].

    The next step then reads all three from one memory sector.
    """
    item = tl.program_id(0).to(tl.int64) * ITEMS + tl.arange(0, ITEMS)[None, :, None]
    live = item < items
    delta = tl.zeros((1, ITEMS, 1), tl.float32)
    for block in range((WIDTH + BLOCK - 1) // BLOCK):
        column = columns(block, BLOCK)
        terms = read(sums, item, live, column, WIDTH) * read(grad_out, item, live, column, WIDTH)
        delta += tl.sum(terms, 2, keep_dims=True)
    if weights_delta is not None:
        delta += tl.load(weights_delta + item, live)
    peak = stats + item + item // HEADS * HEADS
    tl.store(summary + 4 * item, tl.load(peak, live), live)
    tl.store(summary + 4 * item + 1, tl.load(peak + HEADS, live), live)
    tl.store(summary + 4 * item + 2, delta, live)


@triton.jit
def _weight_gradient(
    inputs: Inputs, grads: tl.tuple, edges: Edges, WIDTH: tl.constexpr, BLOCK: tl.constexpr
) -> tl.tensor:
    """The gradient of each edge's softmax weight, [EDGES, ITEMS, 1]. `attention.h` calls it d."""
    d = tl.zeros(edges.live.shape, tl.float32)
    for block in range((WIDTH + BLOCK - 1) // BLOCK):
        column = columns(block, BLOCK)
        value = values_of(inputs, edges, column, WIDTH)
        d += tl.sum(value * features(grads[0], edges.target, column, WIDTH), 2, keep_dims=True)
    d = dropped(inputs, edges, d)
    if grads[1] is not None:
        d += as_returned(inputs, edges, tl.load(grads[1] + edges.place, edges.live, 0.0))
    return d


@triton.jit
def whole_sums(
    sums: tl.tuple, partials: tl.tuple, work: Work,
    EDGES: tl.constexpr, HEADS: tl.constexpr, WIDTH: tl.constexpr, BLOCK: tl.constexpr,
) -> tl.tuple:  # fmt: skip
    """Combines the partial sums of long rows: a piece stores its `sums`, and a row adds them up.

    A sum has either a value per column or a single value per head. Each block of columns stores a
    single value at the position of its own first column, so no two programs write the same place.
    """
    width: tl.constexpr = max(WIDTH, 1)
    places: tl.tuple = ()
    for i in tl.static_range(len(sums)):
        places += (work.block * BLOCK + columns(0, sums[i].shape[2]),)
        write(partials[i], work.part, work.piece, places[i], width, sums[i])
    for done in range(0, tl.max(work.parts), EDGES):
        part, live = next_parts(work, done, EDGES, HEADS)
        added: tl.tuple = ()
        for i in tl.static_range(len(sums)):
            added += (sums[i] + over_edges(read(partials[i], part, live, places[i], width)),)
        sums = added
    return sums


@triton.jit(do_not_specialize=SIZES)
def _attention_sources(
    rows: tl.tensor, pieces: tl.tensor, piece_programs: tl.tensor, programs: tl.tensor,
    capacity: tl.tensor, loops: tl.tensor, csr: tl.tuple, inputs: Inputs, grads: tl.tuple,
    summary: tl.tensor, grad_logits: tl.tensor, grad_value: tl.tensor, grad_score: tl.tensor,
    grad_edge_key: tl.tensor, grad_edge_value: tl.tensor, partials: tl.tuple,
    HEADS: tl.constexpr, WIDTH: tl.constexpr,
    EDGES: tl.constexpr, ITEMS: tl.constexpr, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    """The second step, over each source's outgoing edges.

    `grad_score` is the gradient of GAT's source score or of the dot product's key. For GATv2 it is
    each source's contribution to the gradient of `att`.
    """
    work = locate(csr[0], (rows, pieces, piece_programs, programs), ITEMS, HEADS)
    column = own_columns(work, WIDTH, BLOCK)
    total = tl.zeros((1, ITEMS, BLOCK), tl.float32)
    score = tl.zeros((1, ITEMS, 1 if inputs.query is None else BLOCK), tl.float32)
    for done in range(0, tl.max(work.length + has_loop(work, loops)), EDGES):
        edges = next_edges(csr, work, done, capacity, loops, EDGES, HEADS, False)
        at = summary + 4 * edges.target.item
        peak = tl.load(at, edges.live, 0.0)
        scale = tl.load(at + 1, edges.live, 0.0)
        delta = tl.load(at + 2, edges.live, 0.0)
        softmax = tl.exp(logits(inputs, edges, WIDTH, BLOCK) - peak) * scale
        grad_logit = softmax * (_weight_gradient(inputs, grads, edges, WIDTH, BLOCK) - delta)
        grad_logit = tl.where(edges.live & (scale != 1), grad_logit, 0.0)
        to_value = dropped(inputs, edges, softmax) * features(grads[0], edges.target, column, WIDTH)
        if inputs.query is None:
            grad_logit *= leaky_slope(inputs, preactivation(inputs, edges, column, WIDTH))
            score += over_edges(grad_logit)
        elif inputs.key is None:
            z = preactivation(inputs, edges, column, WIDTH)
            grad_z = grad_logit * leaky_slope(inputs, z)  # still to be multiplied by att
            to_key = grad_z * att_of(inputs, work.head, column, WIDTH)
            to_value += to_key
            score += over_edges(tl.where(edges.live, grad_z * z, 0.0))
        else:
            grad_logit *= inputs.dot_scale
            to_key = grad_logit * features(inputs.query, edges.target, column, WIDTH)
            score += over_edges(to_key)
        total += over_edges(to_value)
        tl.store(grad_logits + edges.place, grad_logit, edges.live & work.leads)
        if grad_edge_key is not None:
            write(grad_edge_key, edges.place, edges.live, column, WIDTH, to_key)
        if grad_edge_value is not None:
            write(grad_edge_value, edges.place, edges.live, column, WIDTH, to_value)

    total, score = whole_sums((total, score), partials, work, EDGES, HEADS, WIDTH, BLOCK)
    write(grad_value, work.item, work.owner, column, WIDTH, total)
    if inputs.query is None:
        tl.store(grad_score + work.item, score, work.owner & work.leads)
    else:
        write(grad_score, work.item, work.owner, column, WIDTH, score)


@triton.jit(do_not_specialize=SIZES)
def _attention_targets(
    rows: tl.tensor, pieces: tl.tensor, piece_programs: tl.tensor, programs: tl.tensor,
    capacity: tl.tensor, loops: tl.tensor, csr: tl.tuple, inputs: Inputs, grad_logits: tl.tensor,
    grad_target: tl.tensor, partials: tl.tuple, HEADS: tl.constexpr, WIDTH: tl.constexpr,
    EDGES: tl.constexpr, ITEMS: tl.constexpr, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    """The third step, over each target's incoming edges.

    `grad_target` is the gradient of the query, or of GAT's target score, for which WIDTH is 1.
    """
    work = locate(csr[0], (rows, pieces, piece_programs, programs), ITEMS, HEADS)
    column = own_columns(work, WIDTH, BLOCK)
    total = tl.zeros((1, ITEMS, BLOCK), tl.float32)
    for done in range(0, tl.max(work.length + has_loop(work, loops)), EDGES):
        edges = next_edges(csr, work, done, capacity, loops, EDGES, HEADS, True)
        grad_logit = tl.load(grad_logits + edges.place, edges.live, 0.0)
        if inputs.att is not None:
            grad_logit = grad_logit * leaky_slope(
                inputs, preactivation(inputs, edges, column, WIDTH)
            )
        elif inputs.key is not None:
            grad_logit = grad_logit * keys_of(inputs, edges, column, WIDTH)
        total += over_edges(grad_logit)
    total = whole_sums((total,), partials, work, EDGES, HEADS, WIDTH, BLOCK)[0]
    if inputs.att is not None:
        total *= att_of(inputs, work.head, column, WIDTH)
    write(grad_target, work.item, work.owner, column, WIDTH, total)


@triton.jit(do_not_specialize=["rows"])
def _sum_rows(x: tl.tensor, out: tl.tensor, rows: tl.tensor, WIDTH: tl.constexpr) -> None:
    """Each row of `out` is the sum of `_SUMMED_ROWS` rows of `x`."""
    blocks = tl.cdiv(WIDTH, _SUMMED_COLUMNS)
    group = (tl.program_id(0) // blocks).to(tl.int64)
    column = tl.program_id(0) % blocks * _SUMMED_COLUMNS + tl.arange(0, _SUMMED_COLUMNS)
    total = tl.zeros((64, _SUMMED_COLUMNS), tl.float32)
    for done in range(0, tl.minimum(rows - group * _SUMMED_ROWS, _SUMMED_ROWS), 64):
        row = group * _SUMMED_ROWS + done + tl.arange(0, 64)[:, None]
        total += tl.load(x + row * WIDTH + column, (row < rows) & (column < WIDTH), 0.0)
    tl.store(out + group * WIDTH + column, tl.sum(total, 0), column < WIDTH)


def _sum_sources(shares: Tensor, out: Tensor) -> None:
    """Sums `shares` over its first axis into `out`, in a fixed order so that results repeat."""
    width = out.numel()
    while shares is not out:
        groups = max(ceil_div(shares.shape[0], _SUMMED_ROWS.value), 1)
        sums = out if groups == 1 else scratch(out, groups, width)
        programs = groups * ceil_div(width, _SUMMED_COLUMNS.value)
        launch(_sum_rows, programs, out, shares, sums, shares.shape[0], width)
        shares = sums


def attention_backward(
    incoming: Sequence[Tensor], outgoing: Sequence[Tensor], terms: Sequence[Any],
    seed: Tensor | None, options: Options, sums: Tensor, stats: Tensor, grad_out: Tensor,
    grad_weights: Tensor | None, weights_delta: Tensor | None, grads: Sequence[Any],
) -> None:  # fmt: skip
    inputs, grad = gather_inputs(terms, seed, options), Terms(*grads)
    value, capacity, rows = inputs.value, incoming[1].shape[0], stats.shape[0]
    sources = Walk(outgoing[0], outgoing[1], value, WIDEST, held=16)
    heads, width, loops = sources.heads, sources.width, min(rows, sources.rows) if options[2] else 0

    summary, items = scratch(value, rows, heads, 4), max(512 // sources.block, 1)
    given = (rows * heads, stats, sums, grad_out, weights_delta, summary)
    launch(
        _attention_summary,
        ceil_div(rows * heads, items),
        value,
        *given,
        heads,
        width,
        items,
        sources.block,
    )

    grad_logits = scratch(value, capacity + loops, heads) if grad.edge is None else grad.edge
    shares = scratch(value, *value.shape) if grad.att is not None else None
    score = next(t for t in (shares, grad.key, grad.source) if t is not None)
    # Both passes have the same number of pieces and run in turn, so they share scratch memory.
    partials = tuple(sources.partials(max(width, 1)) for _ in range(2))
    walked = (capacity, loops, tuple(outgoing), inputs, (grad_out, grad_weights), summary)
    results = (grad_logits, grad.value, score, grad.edge_key, grad.edge_value)
    sources.reduce(_attention_sources, *walked, *results, partials, **head_constants(sources))
    if shares is not None and grad.att is not None:
        _sum_sources(shares, grad.att)

    result = grad.query if grad.target is None else grad.target[..., None]
    assert result is not None
    targets = Walk(incoming[0], incoming[1], result, WIDEST, held=16)
    arguments = (capacity, loops, tuple(incoming), inputs, grad_logits, result)
    targets.reduce(_attention_targets, *arguments, partials[:1], **head_constants(targets))
