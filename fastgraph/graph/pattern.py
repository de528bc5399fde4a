"""A sparse pattern in compressed rows (CSR), and the primitives that build one.

A pattern's arrays have a position, or slot, for each edge. The number of slots, its capacity,
follows from shapes alone, so building a graph never has to ask a GPU how many edges there are.
The slots that hold an edge are live. The unused ones are dead, and come last.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..checks import checked_indices
from ..dispatch import SHAPES_ONLY, can_wait, primitive, stable_sort

COUNT_STEP = 32  # as kCountStep in csrc/graph/graph.h
# The sizes of graph whose longest rows a GPU finds while it sorts them. A smaller graph cannot have
# a hub, and in a larger one the counting would cost more than the launches that it saves.
_COUNTED_EDGES = range(128, 2**22)


class Coo(NamedTuple):
    """A `Csr` as an edge list in the original order, which plain torch can index with.

    A dead slot points one past the last row and column.
    """

    row: Tensor  # [capacity] int64
    col: Tensor  # [capacity] int64
    rows: int
    cols: int


class Csr(NamedTuple):
    """Edges grouped by row. Dead slots follow `ptr[-1]`."""

    ptr: Tensor  # [rows + 1] int32
    col: Tensor  # [capacity] int32
    edge: Tensor  # [capacity] int32: each slot's position in the original order
    cols: int

    @property
    def rows(self) -> int:
        return self.ptr.shape[0] - 1

    def longest_row(self) -> int:
        """The most edges in one row. This waits for a GPU."""
        return int(self.ptr.diff().max()) if self.rows else 0

    def slot_rows(self) -> Tensor:
        """[capacity] int64: the row of each slot, and `rows` for a dead one."""
        ends = self.ptr[1:].long()
        starts = ends.new_zeros(self.col.shape[0] + 1).scatter_add(0, ends, torch.ones_like(ends))
        return starts.cumsum(0)[:-1]

    def coo(self) -> Coo:
        row, edge = self.slot_rows(), self.edge.long()
        col = torch.where(row < self.rows, self.col.long(), self.cols)
        return Coo(row.scatter(0, edge, row), col.scatter(0, edge, col), self.rows, self.cols)

    def t(self) -> "Csr":
        """The transpose. Each of its rows has its edges in their order here."""
        ptr, col, edge = _transpose_csr(self.ptr, self.col, self.edge, self.cols)
        return Csr(ptr, col, edge, self.rows)


Arrays = tuple[Tensor, Tensor, Tensor]  # a Csr's ptr, col and edge


def sort_into_rows(row: Tensor, col: Tensor, live: Tensor, rows: int) -> Arrays:
    """In plain torch: the edges in a stable order by row, and then those that are not `live`."""
    key = torch.where(live, row, rows)
    counts = key.new_zeros(rows + 2).scatter_add(0, key + 1, torch.ones_like(key))
    order = stable_sort(key)[1]
    col = torch.where(live, col, 0).index_select(0, order)
    return counts.cumsum(0)[:-1].int(), col.int(), order.int()


def _plain_build(row: Tensor, col: Tensor, rows: int, cols: int, checked_for: str) -> Arrays:
    if checked_for:
        row, col = checked_indices(checked_for, row, rows), checked_indices(checked_for, col, cols)
    return sort_into_rows(row, col, (row >= 0) & (row < rows) & (col >= 0) & (col < cols), rows)


def _plain_transpose(ptr: Tensor, col: Tensor, edge: Tensor, cols: int) -> Arrays:
    csr = Csr(ptr, col, edge, cols)
    row = csr.slot_rows()
    ptr, col, order = sort_into_rows(col.long(), row, row < csr.rows, cols)
    return ptr, col, edge.index_select(0, order)


def _allocate(like: Tensor, rows: int) -> Arrays:
    ptr = like.new_empty(rows + 1, dtype=torch.int32)
    return ptr, ptr.new_empty(like.shape[0]), ptr.new_empty(like.shape[0])


def note_longest_rows(ptr: Tensor, in_row: int, in_column: int) -> None:
    """Notes bounds on the number of edges in a row and in a column, as attributes of `ptr`.

    A GPU kernel splits a very long row (a hub) among its threads, and merges the parts in a second
    launch. It skips that launch if the bound rules hubs out.
    """
    vars(ptr).update(longest_row=in_row, longest_column=in_column)


@primitive(_plain_build)
def _build_csr(
    kernels: Any, row: Tensor, col: Tensor, rows: int, cols: int, checked_for: str
) -> tuple[Tensor, Tensor, Tensor]:
    """Checking the indices waits for a GPU once, and that wait also brings back the longest rows.

    While a CUDA graph is being captured the host cannot wait, and the GPU makes the check itself.
    """
    arrays, edges = _allocate(row, rows), row.shape[0]
    checks = bool(checked_for) and kernels is not SHAPES_ONLY
    waits, counts = checks and can_wait(row), None
    # It counts during a capture too, so that Triton needs no kernel that the warm-up did not load.
    if checks and edges in _COUNTED_EDGES and hasattr(kernels, "splits_long_rows"):
        counts = arrays[0].new_zeros(3 + rows + cols)
    kernels.build_csr(row.contiguous(), col.contiguous(), cols, *arrays, counts)
    if waits and counts is not None:
        dead, in_row, in_column = counts[:3].tolist()
        note_longest_rows(arrays[0], in_row + COUNT_STEP - 1, in_column + COUNT_STEP - 1)
        checks = dead > 0
    elif waits:
        checks = int(arrays[0][-1]) != edges
    if checks:  # this names the bad index
        checked_indices(checked_for, row, rows), checked_indices(checked_for, col, cols)
    return arrays


@primitive(_plain_transpose)
def _transpose_csr(
    kernels: Any, ptr: Tensor, col: Tensor, edge: Tensor, cols: int
) -> tuple[Tensor, Tensor, Tensor]:
    arrays = _allocate(col, cols)
    kernels.transpose_csr(ptr, col, edge, *arrays)
    if hasattr(ptr, "longest_column"):
        note_longest_rows(arrays[0], ptr.longest_column, vars(ptr)["longest_row"])
    return arrays


def build_pattern(row: Tensor, col: Tensor, rows: int, cols: int, checked_for: str = "") -> Csr:
    """The pattern of the edges (row, col), both [capacity] int64, in their order within each row.

    An index out of range raises an error whose message starts with the op's name, `checked_for`.
    If that name is empty, such an edge becomes a dead slot instead.
    """
    ptr, col, edge = _build_csr(row, col, rows, cols, checked_for)
    return Csr(ptr, col, edge, cols)


def save_with_patterns(ctx: Any, first: Any, second: Any, *tensors: Tensor | None) -> None:
    """Saves a CSR, its transpose and `tensors` for the backward pass, after which all are freed."""
    if second is not None:  # the transpose is missing only if no input needs a gradient
        ctx.save_for_backward(*first[:3], *second[:3], *tensors)


def saved_with_patterns(ctx: Any) -> tuple[Csr, Csr, Any]:
    saved = ctx.saved_tensors
    first = Csr(saved[0], saved[1], saved[2], saved[3].shape[0] - 1)
    return first, Csr(saved[3], saved[4], saved[5], first.rows), saved[6:]
