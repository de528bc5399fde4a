"""Builds a graph from the result of a search, by the method of `csrc/graph/cuda_neighbors.cu`.

The choosers of a column are the rows that chose it. `sums` holds a zero, the number of each row's
choices and, for a symmetric graph, a 1 for each chooser that is not chosen back; and then their
running sum. `answer` is the place in `index` where a chooser is chosen back, or -1. A directed
graph has none.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..dispatch.triton_launch import ceil_div, launch
from .triton import BLOCK, first_at_least, sort_into_rows


@triton.jit(do_not_specialize=("rows", "k"))
def _count_choices(
    index: tl.tensor, chooser_ptr: tl.tensor, chooser: tl.tensor, choice: tl.tensor,
    answer: tl.tensor, sums: tl.tensor, rows: tl.tensor, k: tl.tensor, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    p = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    is_row = (p > 0) & (p <= rows)
    count, high = tl.zeros_like(p), tl.where(is_row, k, 0)
    longest = tl.max(high)
    while longest > 0:  # a binary search for the start of the row's padding
        middle, searching = count + (high - count) // 2, count < high
        found = tl.load(index + (p - 1).to(tl.int64) * k + middle, searching, 0) >= 0
        count = tl.where(searching & found, middle + 1, count)
        high = tl.where(searching & ~found, middle, high)
        longest = longest // 2
    tl.store(sums + p, count, p <= rows)

    if answer is not None:  # i chose j, and j chose i if it is among i's choosers
        live = p < tl.load(chooser_ptr + rows)
        i = tl.load(chooser + p, live, 0)
        j = tl.load(index + tl.load(choice + p, live, 0), live, 0).to(tl.int32)
        end = tl.load(chooser_ptr + i + 1, live, 0)
        q = first_at_least(chooser, tl.load(chooser_ptr + i, live, 0), end, j)
        mutual = tl.load(chooser + q, q < end, -1) == j
        tl.store(answer + p, tl.load(choice + q, mutual, -1), live)
        tl.store(sums + rows + 1 + p, (live & ~mutual).to(tl.int32), p < rows * k)


@triton.jit
def _added_before(sums: tl.tensor, rows: tl.tensor, p: tl.tensor, mask: tl.tensor) -> tl.tensor:
    """How many of the first p choosers are not chosen back, and so add an edge."""
    return tl.load(sums + rows + p, mask, 0) - tl.load(sums + rows)


@triton.jit
def _row_start(
    sums: tl.tensor, chooser_ptr: tl.tensor, answer: tl.tensor, rows: tl.tensor, i: tl.tensor,
    mask: tl.tensor,
) -> tl.tensor:  # fmt: skip
    start = tl.load(sums + i, mask, 0)
    if answer is not None:
        start += _added_before(sums, rows, tl.load(chooser_ptr + i, mask, 0), mask)
    return start


@triton.jit(do_not_specialize=("rows", "cols", "k", "capacity"))
def _write_edges(
    index: tl.tensor, score: tl.tensor, chooser_ptr: tl.tensor, chooser: tl.tensor,
    choice: tl.tensor, answer: tl.tensor, sums: tl.tensor, ptr: tl.tensor, col: tl.tensor,
    edge: tl.tensor, t_ptr: tl.tensor, t_col: tl.tensor, t_edge: tl.tensor, slot_score: tl.tensor,
    share: tl.tensor, rows: tl.tensor, cols: tl.tensor, k: tl.tensor, capacity: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    """Item p writes the start of row p, slot p if that is dead, and the p-th chooser's edges."""
    p = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    start = _row_start(sums, chooser_ptr, answer, rows, p, p <= rows)
    tl.store(ptr + p, start, p <= rows)
    tl.store(edge + p, p, p < capacity)

    live = p < tl.load(chooser_ptr + cols)
    i, place = tl.load(chooser + p, live, 0), tl.load(choice + p, live, 0)
    j = tl.load(index + place, live, 0).to(tl.int32)
    slot = _row_start(sums, chooser_ptr, answer, rows, i, live) + (place - i * k)
    tl.store(col + slot, j, live)
    if answer is None:
        dead = (p >= tl.load(sums + rows)) & (p < capacity)
        one_way = tl.zeros_like(p) != 0
        tl.store(t_edge + p, slot, live)
    else:
        dead = (p >= tl.load(sums + rows + rows * k)) & (p < capacity)
        back = tl.load(answer + p, live, 0)
        one_way = live & (back < 0)
        added = tl.load(sums + j + 1, one_way, 0) + _added_before(sums, rows, p, one_way)
        reverse = _row_start(sums, chooser_ptr, answer, rows, j, live) + (back - j * k)
        reverse = tl.where(one_way, added, reverse)
        tl.store(t_ptr + p, start, p <= rows)
        tl.store(t_edge + slot, reverse, live)
        tl.store(t_edge + reverse, slot, one_way)
        tl.store(t_col + slot, j, live)
        tl.store(t_col + reverse, i, one_way)
        tl.store(t_col + p, 0, dead)
        tl.store(col + reverse, i, one_way)
    tl.store(col + p, 0, dead)
    tl.store(t_edge + p, p, dead)

    if score is not None:
        value = tl.load(score + place, live, 0.0)
        tl.store(slot_score + slot, value, live)
        tl.store(share + slot, tl.where(one_way, 0.5, 1.0), live)
        tl.store(slot_score + p, 0.0, dead)
        tl.store(share + p, 0.0, dead)
        if answer is not None:
            tl.store(slot_score + reverse, value, one_way)
            tl.store(share + reverse, 0.5, one_way)


def neighbor_graph(
    index: Tensor, score: Tensor | None, symmetric: bool, ptr: Tensor, col: Tensor, edge: Tensor,
    t_ptr: Tensor, t_col: Tensor, t_edge: Tensor, slot_score: Tensor, share: Tensor,
) -> None:  # fmt: skip
    (rows, k), cols, capacity = index.shape, t_ptr.shape[0] - 1, col.shape[0]
    if capacity == 0:
        ptr.zero_(), t_ptr.zero_()
        return

    def integers(length: int) -> Tensor:
        return index.new_empty(length, dtype=torch.int32)

    # Triton may load and store one element in different threads, so nothing is updated in place.
    choice, answer = integers(rows * k), integers(rows * k) if symmetric else None
    choosers = (integers(cols + 1), integers(rows * k)) if symmetric else (t_ptr, t_col)
    sort_into_rows((*choosers, choice), rows, index, k=k)

    added = symmetric * rows * k
    sums, found = integers(1 + rows + added), (*choosers, choice, answer)
    programs = ceil_div(max(rows + 1, added), BLOCK)
    launch(_count_choices, programs, index, index, *found, sums, rows, k, BLOCK)
    sums.cumsum_(0)

    values = (None, None) if score is None else (slot_score, share)
    out, sizes = (ptr, col, edge, t_ptr, t_col, t_edge, *values), (rows, cols, k, capacity)
    programs = ceil_div(max(rows + 1, capacity), BLOCK)
    launch(_write_edges, programs, index, index, score, *found, sums, *out, *sizes, BLOCK)
