"""`step` and `recurrence` in Triton. `csrc/aggregate/aggregate.h` says what each computes.

The width is not a constexpr, because it grows with the size of a batch [B, N, F]. It is passed as a
number of vectors, so that the compiler still knows that the rows are aligned.
"""

from typing import Any

import triton
import triton.language as tl
from torch import Tensor

from ...dispatch.triton_launch import scratch
from .triton_walk import (
    COUNTS,
    Walk,
    columns,
    locate,
    neighbors,
    over_edges,
    read,
    read_weights,
    whole_sum,
    write,
)


@triton.jit(do_not_specialize=(*COUNTS, "diagonal_stride", "vectors", "head_width"))
def _step(
    rows: tl.tensor, pieces: tl.tensor, piece_programs: tl.tensor, programs: tl.tensor,
    ptr: tl.tensor, col: tl.tensor, edge: tl.tensor, weight: tl.tensor, row_scale: tl.tensor,
    col_scale: tl.tensor, diagonal: tl.tensor, x: tl.tensor, alpha: tl.tensor, plus: tl.tensor,
    minus: tl.tensor, center: tl.tensor, out: tl.tensor, coefficients: tl.tensor,
    partials: tl.tensor, diagonal_stride: tl.tensor, vectors: tl.tensor, head_width: tl.tensor,
    VECTOR: tl.constexpr, SKIP_LOOPS: tl.constexpr,
    EDGES: tl.constexpr, ITEMS: tl.constexpr, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    work = locate(ptr, (rows, pieces, piece_programs, programs), ITEMS, 1)
    row, owner = work.row, work.owner
    column, width = columns(work.block, BLOCK), vectors * VECTOR
    if center is not None:
        middle = read(center, row, work.live, column, width)
    total = tl.zeros((1, ITEMS, BLOCK), tl.float32)
    for done in range(0, tl.max(work.length), EDGES):
        slot, j, live = neighbors(col, work, done, EDGES)
        if SKIP_LOOPS:
            live &= j != row
        factor = tl.full(j.shape, 1.0, tl.float32)
        if col_scale is not None:
            factor *= tl.load(col_scale + j, live, 0.0)
        if edge is None:  # a later hop, whose weights are in the order of the slots
            factor = tl.load(weight + slot, live, 0.0)
        elif weight is not None:
            factor = factor * read_weights(weight, edge, slot, live, column, width, head_width)
        if coefficients is not None:
            tl.store(coefficients + slot, factor, live & work.leads)
        message = read(x, j, live, column, width)
        if center is not None:
            message = tl.where(live, message - middle, 0.0)
        total += over_edges(factor * message)

    total = whole_sum(total, partials, work, column, width, EDGES)
    if row_scale is not None:
        total *= tl.load(row_scale + row)
    if diagonal is not None:
        total += tl.load(diagonal + row * diagonal_stride) * read(x, row, owner, column, width)
    total *= alpha
    if plus is not None:
        total += read(plus, row, owner, column, width)
    if minus is not None:
        total -= read(minus, row, owner, column, width)
    write(out, row, owner, column, width, total)


def _shape(walk: Walk, weight: Tensor | None, diagonal: Tensor | None) -> tuple[Any, ...]:
    """The arguments from `partials` to `VECTOR`."""
    stride = 0 if diagonal is None or diagonal.shape[0] == 1 else 1
    vectors, head_width = walk.width // walk.vector, walk.head_width(weight)
    return walk.partials(walk.width), stride, vectors, head_width, walk.vector


def step(
    ptr: Tensor, col: Tensor, edge: Tensor, weight: Tensor | None, row_scale: Tensor | None,
    col_scale: Tensor | None, diagonal: Tensor | None, skip_loops: bool, x: Tensor, alpha: float,
    plus: Tensor | None, minus: Tensor | None, center: Tensor | None, out: Tensor,
) -> None:  # fmt: skip
    walk = Walk(ptr, col, x)
    matrix = (ptr, col, edge, weight, row_scale, col_scale, diagonal)
    terms = (x, float(alpha), plus, minus, center, out, None)
    walk.reduce(_step, *matrix, *terms, *_shape(walk, weight, diagonal), skip_loops)


def recurrence(
    ptr: Tensor, col: Tensor, edge: Tensor, weight: Tensor | None, row_scale: Tensor | None,
    col_scale: Tensor | None, diagonal: Tensor | None, skip_loops: bool, x: Tensor,
    alphas: list[int], addends: list[Tensor | None], outs: list[Tensor],
) -> None:  # fmt: skip
    walk, before = Walk(ptr, col, x), None
    shape = _shape(walk, weight, diagonal)
    matrix: tuple[Any, ...] = (ptr, col, edge, weight, row_scale, col_scale, diagonal)
    coefficients = None if weight is None and col_scale is None else scratch(x, col.shape[0])
    for alpha, plus, out in zip(alphas, addends, outs, strict=True):
        terms = (x, float(alpha), plus, before, None, out, coefficients)
        walk.reduce(_step, *matrix, *terms, *shape, skip_loops)
        if coefficients is not None:
            matrix, coefficients = (ptr, col, None, coefficients, row_scale, None, diagonal), None
        before, x = x, out
