"""Builds and transposes a CSR in Triton, by the methods of `csrc/graph/cuda.cu`.

`csrc/graph/graph.h` says what each launcher computes. The edges to sort come in three forms:

- the pairs (index[e], other[e]);
- the slots of a CSR, reversed, where `index` is its columns and `starts` its row pointer;
- with neither `other` nor `starts`, the pairs (index[e], e // k).
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..dispatch.triton_launch import ceil_div, launch
from . import pattern

BLOCK = 256  # the edges of one program, in the kernels that do little work for each
# Up to these sizes each edge counts the edges before it, which is quadratic but one launch.
FEW_EDGES, FEW_ROWS = 2048, 16384
COUNTING_TILE = (16, 256)  # the edges or rows of a program, and the edges it compares at a time

_COUNT_STEP = tl.constexpr(pattern.COUNT_STEP)
_SIZES = ("rows", "cols", "capacity", "k")


@triton.jit
def first_at_least(
    values: tl.tensor, low: tl.tensor, high: tl.tensor, wanted: tl.tensor
) -> tl.tensor:
    """The first place in [low, high) of the sorted `values` with at least `wanted`, or `high`."""
    longest = tl.max(high - low)
    while longest > 0:
        middle, searching = low + (high - low) // 2, low < high
        below = tl.load(values + middle, searching, 0) < wanted
        low = tl.where(searching & below, middle + 1, low)
        high = tl.where(searching & ~below, middle, high)
        longest = longest // 2
    return low


@triton.jit
def _row(
    index: tl.tensor, other: tl.tensor, starts: tl.tensor, e: tl.tensor, present: tl.tensor,
    rows: tl.tensor, cols: tl.tensor,
) -> tl.tensor:  # fmt: skip
    """The row that edge e goes to, which is `rows` if it is dead or not `present`."""
    row = tl.load(index + e, present, -1)
    live = (row >= 0) & (row < rows)
    if other is not None:
        col = tl.load(other + e, present, -1)
        live &= (col >= 0) & (col < cols)
    if starts is not None:
        live &= e < tl.load(starts + cols)
    return tl.where(live, row, rows).to(tl.int32)


@triton.jit
def _column(
    other: tl.tensor, starts: tl.tensor, e: tl.tensor, live: tl.tensor, cols: tl.tensor,
    k: tl.tensor,
) -> tl.tensor:  # fmt: skip
    if other is not None:
        col = tl.load(other + e, live, 0).to(tl.int32)
    elif starts is not None:
        col = first_at_least(starts, tl.zeros_like(e), tl.where(live, cols, 0), e + 1) - 1
    else:
        col = e // k
    return tl.where(live, col, 0)


@triton.jit
def _count(
    counts: tl.tensor, row: tl.tensor, col: tl.tensor, present: tl.tensor, rows: tl.tensor
) -> None:
    """Adds edges to `counts`, as `BuildCsrArgs` describes it. The order does not matter."""
    live, start = present & (row < rows), counts + tl.zeros_like(row)
    tl.atomic_add(start, 1, present & ~live, "relaxed")
    in_row = tl.atomic_add(start + 3 + row, 1, live, "relaxed") + 1
    in_column = tl.atomic_add(start + 3 + rows + col, 1, live, "relaxed") + 1
    tl.atomic_max(start + 1, in_row, live & (in_row % _COUNT_STEP == 0), "relaxed")
    tl.atomic_max(start + 2, in_column, live & (in_column % _COUNT_STEP == 0), "relaxed")


@triton.jit(do_not_specialize=_SIZES)
def _count_before(
    index: tl.tensor, other: tl.tensor, starts: tl.tensor, number: tl.tensor, ptr: tl.tensor,
    col: tl.tensor, edge: tl.tensor, counts: tl.tensor, rows: tl.tensor, cols: tl.tensor,
    capacity: tl.tensor, k: tl.tensor, ITEMS: tl.constexpr, EDGES: tl.constexpr,
) -> None:  # fmt: skip
    """An item for each edge, and then one for the start of each row."""
    item = tl.program_id(0) * ITEMS + tl.arange(0, ITEMS)
    is_edge = item < capacity
    e = tl.where(is_edge, item, 0)
    row = tl.where(is_edge, _row(index, other, starts, e, is_edge, rows, cols), item - capacity)
    earlier = tl.zeros((ITEMS, EDGES), tl.int32)
    for first in range(0, capacity, EDGES):
        rival = first + tl.arange(0, EDGES)
        theirs = _row(index, other, starts, rival, rival < capacity, rows, cols)
        bound = row[:, None] + (rival[None, :] < e[:, None]).to(tl.int32)
        earlier += (theirs[None, :] < bound).to(tl.int32)
    before = tl.sum(earlier, 1)
    tl.store(ptr + row, before, ~is_edge & (row <= rows))
    column = _column(other, starts, e, is_edge & (row < rows), cols, k)
    tl.store(col + before, column, is_edge)
    if counts is not None:
        _count(counts, row, column, is_edge, rows)
    if number is not None:
        e = tl.load(number + e, is_edge, 0)
    tl.store(edge + before, e, is_edge)


@triton.jit(do_not_specialize=_SIZES)
def _sort_keys(
    index: tl.tensor, other: tl.tensor, starts: tl.tensor, out_row: tl.tensor, out_col: tl.tensor,
    counts: tl.tensor, rows: tl.tensor, cols: tl.tensor, capacity: tl.tensor, k: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    e = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    row = _row(index, other, starts, e, e < capacity, rows, cols)
    tl.store(out_row + e, row, e < capacity)
    column = _column(other, starts, e, row < rows, cols, k)
    tl.store(out_col + e, column, e < capacity)
    if counts is not None:
        _count(counts, row, column, e < capacity, rows)


@triton.jit(do_not_specialize=("rows", "capacity"))
def _place(
    sorted_row: tl.tensor, order: tl.tensor, unsorted_col: tl.tensor, number: tl.tensor,
    ptr: tl.tensor, col: tl.tensor, edge: tl.tensor, rows: tl.tensor, capacity: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    p = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    start = first_at_least(sorted_row, tl.zeros_like(p), tl.where(p <= rows, capacity, 0), p)
    tl.store(ptr + p, start, p <= rows)
    e = tl.load(order + p, p < capacity, 0).to(tl.int32)
    tl.store(col + p, tl.load(unsorted_col + e, p < capacity, 0), p < capacity)
    if number is not None:
        e = tl.load(number + e, p < capacity, 0)
    tl.store(edge + p, e, p < capacity)


def sort_into_rows(
    out: tuple[Tensor, Tensor, Tensor],
    cols: int,
    index: Tensor,
    other: Tensor | None = None,
    starts: Tensor | None = None,
    number: Tensor | None = None,
    k: int = 1,
    counts: Tensor | None = None,
) -> None:
    """Fills the CSR `out`. Edge e is numbered `number[e]`, or e. Dead edges come last."""
    rows, capacity = out[0].shape[0] - 1, index.numel()
    edges, sizes = (index, other, starts), (rows, cols, capacity, k)
    if capacity == 0:
        out[0].zero_()
    elif capacity <= FEW_EDGES and rows <= FEW_ROWS:
        programs = ceil_div(capacity + rows + 1, COUNTING_TILE[0])
        launch(_count_before, programs, index, *edges, number, *out, counts, *sizes, *COUNTING_TILE)
    else:
        row, col = (index.new_empty(capacity, dtype=torch.int32) for _ in range(2))
        launch(
            _sort_keys, ceil_div(capacity, BLOCK), index, *edges, row, col, counts, *sizes, BLOCK
        )
        programs = ceil_div(max(capacity, rows + 1), BLOCK)
        sorted_row, order = row.sort(stable=True)
        launch(_place, programs, index, sorted_row, order, col, number, *out, rows, capacity, BLOCK)


def build_csr(
    row: Tensor,
    col: Tensor,
    cols: int,
    ptr: Tensor,
    out_col: Tensor,
    out_edge: Tensor,
    counts: Tensor | None,
) -> None:
    sort_into_rows((ptr, out_col, out_edge), cols, row, other=col, counts=counts)


def transpose_csr(
    ptr: Tensor, col: Tensor, edge: Tensor, out_ptr: Tensor, out_col: Tensor, out_edge: Tensor
) -> None:
    sort_into_rows((out_ptr, out_col, out_edge), ptr.shape[0] - 1, col, starts=ptr, number=edge)
