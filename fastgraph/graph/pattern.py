"""The two forms of a sparse pattern: CSR for the kernels, and an edge list for the reference.

Both have one slot per edge, and a capacity known from shapes. A slot may be dead (padding, or a
merged edge), so that building a graph never has to ask a GPU how many edges are live.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..backends import exporting, on_gpu_kernels
from ..checks import can_wait
from ..primitive import SHAPES_ONLY, primitive


class Coo(NamedTuple):
    """Edges in their original order. A dead slot points one past the last row and column."""

    row: Tensor  # [capacity] int64
    col: Tensor  # [capacity] int64
    rows: int
    cols: int

    def coo(self) -> "Coo":
        return self

    def live(self) -> Tensor:
        return self.row < self.rows

    def t(self) -> "Coo":
        return Coo(self.col, self.row, self.cols, self.rows)


class Csr(NamedTuple):
    """Edges grouped by row, in their original order within a row. Dead slots follow `ptr[-1]`."""

    ptr: Tensor  # [rows + 1] int32
    col: Tensor  # [capacity] int32
    edge: Tensor  # [capacity] int32: each slot's position in the original order
    cols: int

    @property
    def rows(self) -> int:
        return self.ptr.shape[0] - 1

    def live(self) -> Tensor:
        """[capacity] bool, in the original order."""
        filled = (
            torch.arange(self.col.shape[0], dtype=torch.int32, device=self.col.device)
            < self.ptr[-1]
        )
        return filled.scatter(0, self.edge.long(), filled)

    def coo(self) -> Coo:
        ends, edge = self.ptr[1:].long(), self.edge.long()
        starts = edge.new_zeros(edge.shape[0] + 1).scatter_add(0, ends, torch.ones_like(ends))
        row = starts.cumsum(0)[:-1]
        col = torch.where(row < self.rows, self.col.long(), self.cols)
        return Coo(row.scatter(0, edge, row), col.scatter(0, edge, col), self.rows, self.cols)


Pattern = Csr | Coo


def check_range(index: Tensor, size: int, op: str) -> None:
    bad = (index < 0) | (index >= size)
    if not can_wait(index):
        torch._assert_async(~bad.any(), f"{op}: a node index is not in [0, {size})")
    elif bad.any():
        raise IndexError(f"{op}: node indices must be in [0, {size}), got {index[bad][0].item()}")


def _live(row: Tensor, col: Tensor, rows: int, cols: int) -> Tensor:
    return (row >= 0) & (row < rows) & (col >= 0) & (col < cols)


@primitive
def _build_csr(
    kernels: Any, row: Tensor, col: Tensor, rows: int, cols: int, checked_for: str
) -> tuple[Tensor, Tensor, Tensor]:
    """An edge out of range is an error in the op named `checked_for`, or dead if that is empty."""
    if kernels is SHAPES_ONLY or (kernels is not None and not on_gpu_kernels(row)):
        ptr = row.new_empty(rows + 1, dtype=torch.int32)
        column, edge = ptr.new_empty(row.shape[0]), ptr.new_empty(row.shape[0])
        dead = kernels.build_csr(row.contiguous(), col.contiguous(), cols, ptr, column, edge)
        if not (dead and checked_for):
            return ptr, column, edge
    if checked_for:
        check_range(row, rows, checked_for)
        check_range(col, cols, checked_for)
    live = _live(row, col, rows, cols)
    key, order = torch.where(live, row, rows).int().sort(stable=True)
    bounds = torch.arange(rows + 1, dtype=torch.int32, device=row.device)
    ptr = torch.searchsorted(key, bounds, out_int32=True)
    return ptr, torch.where(live, col, 0).int()[order], order.int()


def build_pattern(row: Tensor, col: Tensor, rows: int, cols: int, checked_for: str = "") -> Pattern:
    """The pattern of the edges (row, col), both [capacity] int64."""
    # Under `vmap` the indices of a neighbour search are batched, which the builder cannot take.
    if not (exporting() or (torch._C._are_functorch_transforms_active() and not checked_for)):
        ptr, column, edge = _build_csr(row, col, rows, cols, checked_for)
        return Csr(ptr, column, edge, cols)
    live = _live(row, col, rows, cols)
    row, col = torch.where(live, row, rows), torch.where(live, col, cols)
    if checked_for:  # an exported program cannot raise our errors, but rejects a bad gather
        row = torch.arange(rows, device=row.device).index_select(0, row)
        col = torch.arange(cols, device=col.device).index_select(0, col)
    return Coo(row, col, rows, cols)


def save_with_patterns(ctx: Any, first: Any, second: Any, *tensors: Tensor | None) -> None:
    """Saves a CSR, its transpose and `tensors` for a backward, which then frees them all."""
    if second is not None:  # otherwise no backward can follow
        ctx.save_for_backward(*first[:3], *second[:3], *tensors)


def saved_with_patterns(ctx: Any) -> tuple[Csr, Csr, Any]:
    saved = ctx.saved_tensors
    first = Csr(saved[0], saved[1], saved[2], saved[3].shape[0] - 1)
    return first, Csr(saved[3], saved[4], saved[5], first.rows), saved[6:]
