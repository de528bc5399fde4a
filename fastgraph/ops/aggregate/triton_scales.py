"""The scales that normalise a weighted graph, and the gradients of weights and scales, in Triton.

`csrc/aggregate/aggregate.h` says what each launcher computes.
"""

import triton
import triton.language as tl
from torch import Tensor

from .triton_walk import COUNTS, Walk, columns, locate, neighbors, over_edges, whole_sum


@triton.jit(do_not_specialize=COUNTS)
def _degree_scale(
    rows: tl.tensor, pieces: tl.tensor, piece_programs: tl.tensor, programs: tl.tensor,
    ptr: tl.tensor, col: tl.tensor, edge: tl.tensor, weight: tl.tensor, added: tl.tensor,
    degree: tl.tensor, scale: tl.tensor, negated: tl.tensor, partials: tl.tensor,
    SKIP_LOOPS: tl.constexpr, ABSOLUTE: tl.constexpr,
    EDGES: tl.constexpr, ITEMS: tl.constexpr, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    work = locate(ptr, (rows, pieces, piece_programs, programs), ITEMS, 1)
    total = tl.zeros((1, ITEMS, 1), tl.float32)
    for done in range(0, tl.max(work.length), EDGES):
        slot, j, live = neighbors(col, work, done, EDGES)
        if SKIP_LOOPS:
            live &= j != work.row
        weights = tl.load(weight + tl.load(edge + slot, live, 0), live, 0.0)
        total += over_edges(tl.abs(weights) if ABSOLUTE else weights)
    total = whole_sum(total, partials, work, columns(0, BLOCK), 1, EDGES)
    if added is not None:
        total += tl.load(added + work.row)
    # Triton's square root takes a subnormal number for zero, so tiny degrees are scaled up first.
    boost = tl.where(tl.abs(total) < 2.0**-64, 2.0**32, 1.0)
    inverse_root = boost / tl.sqrt_rn(tl.where(total == 0, 1.0, tl.abs(total) * boost * boost))
    inverse_root = tl.where(total == 0, 0.0, inverse_root)
    tl.store(degree + work.row, total, work.owner)
    tl.store(scale + work.row, inverse_root, work.owner)
    tl.store(negated + work.row, -inverse_root, work.owner)


@triton.jit(do_not_specialize=COUNTS)
def _degree_scale_backward(
    rows: tl.tensor, pieces: tl.tensor, piece_programs: tl.tensor, programs: tl.tensor,
    ptr: tl.tensor, col: tl.tensor, edge: tl.tensor, weight: tl.tensor, degree: tl.tensor,
    scale: tl.tensor, grad: tl.tensor, grad_negated: tl.tensor, grad_weight: tl.tensor,
    SKIP_LOOPS: tl.constexpr, ABSOLUTE: tl.constexpr,
    EDGES: tl.constexpr, ITEMS: tl.constexpr, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    work = locate(ptr, (rows, pieces, piece_programs, programs), ITEMS, 1)
    total, root = tl.load(degree + work.row), tl.load(scale + work.row)
    grad_scale = tl.load(grad + work.row) - tl.load(grad_negated + work.row)
    grad_degree = tl.where(total < 0, 0.5, -0.5) * grad_scale * root * root * root
    grad_degree = tl.where(total == 0, 0.0, grad_degree)
    for done in range(0, tl.max(work.length), EDGES):
        slot, j, live = neighbors(col, work, done, EDGES)
        if SKIP_LOOPS:
            live &= j != work.row
        index = tl.load(edge + slot, live, 0)
        result = tl.broadcast_to(grad_degree, index.shape)
        if ABSOLUTE:
            result = tl.where(tl.load(weight + index, live, 0.0) < 0, -result, result)
        tl.store(grad_weight + index, result, live)


@triton.jit(do_not_specialize=(*COUNTS, "heads"))
def _factor_gradients(
    rows: tl.tensor, pieces: tl.tensor, piece_programs: tl.tensor, programs: tl.tensor,
    ptr: tl.tensor, col: tl.tensor, edge: tl.tensor, once: tl.tensor, twice: tl.tensor,
    weight: tl.tensor, row_scale: tl.tensor, col_scale: tl.tensor, grad_weight: tl.tensor,
    weighted: tl.tensor, grad_row_scale: tl.tensor, partials: tl.tensor, heads: tl.tensor,
    SKIP_LOOPS: tl.constexpr, EDGES: tl.constexpr, ITEMS: tl.constexpr, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    work = locate(ptr, (rows, pieces, piece_programs, programs), ITEMS, 1)
    own_scale = tl.full((1, ITEMS, 1), 1.0, tl.float32)
    if row_scale is not None:
        own_scale = tl.load(row_scale + work.row)
    total = tl.zeros((1, ITEMS, 1), tl.float32)
    for done in range(0, tl.max(work.length), EDGES):
        slot, j, present = neighbors(col, work, done, EDGES)
        live = present & (j != work.row) if SKIP_LOOPS else present
        index = tl.load(edge + slot, present, 0).to(tl.int64)
        other_scale = tl.full(j.shape, 1.0, tl.float32)
        if col_scale is not None:
            other_scale = tl.load(col_scale + j, live, 0.0)
        over_heads = tl.zeros(j.shape, tl.float32)
        for head in range(heads):
            at = index * heads + head
            grad = tl.load(once + at, live, 0.0)
            if twice is not None:
                grad += 2 * tl.load(twice + at, live, 0.0)
            if grad_weight is not None:
                tl.store(grad_weight + at, grad * (own_scale * other_scale), live)
            if weight is not None:
                grad *= tl.load(weight + at, live, 0.0)
            over_heads += grad
        tl.store(weighted + index, over_heads, present)
        total += over_edges(over_heads * other_scale)
    total = whole_sum(total, partials, work, columns(0, BLOCK), 1, EDGES)
    tl.store(grad_row_scale + work.row, total, work.owner)


def degree_scale(
    ptr: Tensor, col: Tensor, edge: Tensor, skip_loops: bool, absolute: bool, weight: Tensor,
    added: Tensor | None, degree: Tensor, scale: Tensor, negated: Tensor,
) -> None:  # fmt: skip
    walk = Walk(ptr, col, scale[:, None])
    arrays = (weight, added, degree, scale, negated, walk.partials(1))
    walk.reduce(_degree_scale, ptr, col, edge, *arrays, skip_loops, absolute)


def degree_scale_backward(
    ptr: Tensor, col: Tensor, edge: Tensor, skip_loops: bool, absolute: bool, weight: Tensor,
    degree: Tensor, scale: Tensor, grad: Tensor, grad_negated: Tensor, grad_weight: Tensor,
) -> None:  # fmt: skip
    grad_weight.zero_()  # for the dead slots and the skipped loops
    arrays = (weight, degree, scale, grad, grad_negated, grad_weight)
    walk = Walk(ptr, col, scale[:, None])
    walk.visit(_degree_scale_backward, ptr, col, edge, *arrays, skip_loops, absolute)


def factor_gradients(
    ptr: Tensor, col: Tensor, edge: Tensor, skip_loops: bool, once: Tensor, twice: Tensor | None,
    weight: Tensor | None, row_scale: Tensor | None, col_scale: Tensor | None,
    grad_weight: Tensor | None, weighted: Tensor, grad_row_scale: Tensor,
) -> None:  # fmt: skip
    if grad_weight is not None:
        grad_weight.zero_()  # for the dead slots and the skipped loops
    walk = Walk(ptr, col, grad_row_scale[:, None])
    given = (ptr, col, edge, once, twice, weight, row_scale, col_scale)
    results = (grad_weight, weighted, grad_row_scale, walk.partials(1))
    walk.reduce(_factor_gradients, *given, *results, once.shape[1], skip_loops)
