"""`row_max` and its backward in Triton. `csrc/aggregate/aggregate.h` says what each computes."""

import triton
import triton.language as tl
from torch import Tensor

from .triton_walk import (
    COUNTS,
    Walk,
    columns,
    locate,
    neighbors,
    next_parts,
    over_edges,
    read,
    read_weights,
    whole_sum,
    write,
)


@triton.jit
def _fold(
    best: tl.tensor, ties: tl.tensor, values: tl.tensor, counts: tl.tensor, live: tl.tensor
) -> tl.tuple:
    """Updates the running maximum and its number of ties with `values` that occur `counts` times.

    The hardware's maximum ignores NaN, so a NaN is recorded in the count instead. It stays there,
    because NaN times zero is NaN.
    """
    counts = tl.where(values == values, counts, float("nan"))
    values = tl.where(live & (values == values), values, float("-inf"))
    top = tl.maximum(best, tl.max(values, 0, keep_dims=True))
    ties = ties * (best == top).to(tl.float32) + over_edges(counts * (values == top).to(tl.float32))
    return top, ties


@triton.jit(do_not_specialize=(*COUNTS, "vectors", "head_width"))
def _row_max(
    rows: tl.tensor, pieces: tl.tensor, piece_programs: tl.tensor, programs: tl.tensor,
    ptr: tl.tensor, col: tl.tensor, edge: tl.tensor, weight: tl.tensor, sign: tl.tensor,
    x: tl.tensor, out: tl.tensor, out_ties: tl.tensor, partial_best: tl.tensor,
    partial_ties: tl.tensor, vectors: tl.tensor, head_width: tl.tensor, VECTOR: tl.constexpr,
    EDGES: tl.constexpr, ITEMS: tl.constexpr, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    work = locate(ptr, (rows, pieces, piece_programs, programs), ITEMS, 1)
    column, width = columns(work.block, BLOCK), vectors * VECTOR
    best = tl.full((1, ITEMS, BLOCK), float("-inf"), tl.float32)
    ties = tl.zeros((1, ITEMS, BLOCK), tl.float32)
    for done in range(0, tl.max(work.length), EDGES):
        slot, j, live = neighbors(col, work, done, EDGES)
        factor = sign  # a minimum is minus the maximum of -x
        if weight is not None:
            factor = sign * read_weights(weight, edge, slot, live, column, width, head_width)
        sent = factor * read(x, j, live, column, width)
        best, ties = _fold(best, ties, sent, live.to(tl.float32), live)

    write(partial_best, work.part, work.piece, column, width, best)
    write(partial_ties, work.part, work.piece, column, width, ties)
    for done in range(0, tl.max(work.parts), EDGES):
        part, live = next_parts(work, done, EDGES, 1)
        values = read(partial_best, part, live, column, width)
        best, ties = _fold(best, ties, values, read(partial_ties, part, live, column, width), live)
    # A count that is not positive is also the result: 0 for an empty row, or NaN.
    write(out, work.row, work.owner, column, width, tl.where(ties > 0, sign * best, ties))
    if out_ties is not None:
        write(out_ties, work.row, work.owner, column, width, tl.where(ties > 0, ties, 1.0))


@triton.jit(do_not_specialize=(*COUNTS, "vectors", "head_width"))
def _row_max_backward(
    rows: tl.tensor, pieces: tl.tensor, piece_programs: tl.tensor, programs: tl.tensor,
    ptr: tl.tensor, col: tl.tensor, edge: tl.tensor, weight: tl.tensor, x: tl.tensor,
    out: tl.tensor, share: tl.tensor, grad: tl.tensor, partials: tl.tensor, vectors: tl.tensor,
    head_width: tl.tensor, VECTOR: tl.constexpr,
    EDGES: tl.constexpr, ITEMS: tl.constexpr, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    work = locate(ptr, (rows, pieces, piece_programs, programs), ITEMS, 1)
    column, width = columns(work.block, BLOCK), vectors * VECTOR
    own = read(x, work.row, work.live, column, width)
    total = tl.zeros((1, ITEMS, BLOCK), tl.float32)
    for done in range(0, tl.max(work.length), EDGES):
        slot, i, live = neighbors(col, work, done, EDGES)
        factor = 1.0
        if weight is not None:
            factor = read_weights(weight, edge, slot, live, column, width, head_width)
        chosen = factor * own == read(out, i, live, column, width)
        total += over_edges(tl.where(chosen, factor * read(share, i, live, column, width), 0.0))
    total = whole_sum(total, partials, work, column, width, EDGES)
    write(grad, work.row, work.owner, column, width, total)


def row_max(
    ptr: Tensor, col: Tensor, edge: Tensor, weight: Tensor | None, smallest: bool, x: Tensor,
    out: Tensor, ties: Tensor | None,
) -> None:  # fmt: skip
    walk = Walk(ptr, col, x, held=16)
    matrix = (ptr, col, edge, weight, -1.0 if smallest else 1.0)
    partials = (walk.partials(walk.width), walk.partials(walk.width))
    shape = (walk.width // walk.vector, walk.head_width(weight), walk.vector)
    walk.reduce(_row_max, *matrix, x, out, ties, *partials, *shape)


def row_max_backward(
    ptr: Tensor, col: Tensor, edge: Tensor, weight: Tensor | None, x: Tensor, out: Tensor,
    share: Tensor, grad: Tensor,
) -> None:  # fmt: skip
    walk = Walk(ptr, col, x, held=16)
    tensors = (ptr, col, edge, weight, x, out, share, grad, walk.partials(walk.width))
    shape = (walk.width // walk.vector, walk.head_width(weight), walk.vector)
    walk.reduce(_row_max_backward, *tensors, *shape)
