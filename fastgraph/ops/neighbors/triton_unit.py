"""Scales rows to length one, with the gradient. `csrc/neighbors/topk.h` has the contracts."""

from typing import Any

import triton
import triton.language as tl
from torch import Tensor

from ...dispatch.triton_launch import ceil_div, launch, power_of_two
from .triton_bounds import INFINITY


@triton.jit
def _columns(
    start: tl.tensor, row: tl.tensor, WIDTH: tl.constexpr, BLOCK: tl.constexpr
) -> tl.tuple:
    column = start + tl.arange(0, BLOCK)[None, :]
    return row * WIDTH + column, column < WIDTH


@triton.jit(do_not_specialize=["rows"])
def _unit_rows(
    x: tl.tensor, out: tl.tensor, length: tl.tensor, rows: tl.tensor, WIDTH: tl.constexpr,
    ROWS: tl.constexpr, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    """Dividing by the largest entry first keeps the squares from overflowing or underflowing."""
    row = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    live = row < rows
    largest, total = tl.zeros((ROWS, 1), tl.float32), tl.zeros((ROWS, 1), tl.float32)
    for start in range(0, WIDTH, BLOCK):
        at, inside = _columns(start, row, WIDTH, BLOCK)
        size = tl.abs(tl.load(x + at, live & inside, 0.0))
        largest = tl.maximum(largest, tl.max(size, 1, keep_dims=True))
    largest = tl.where(largest == 0, 1.0, largest)
    for start in range(0, WIDTH, BLOCK):
        at, inside = _columns(start, row, WIDTH, BLOCK)
        scaled = tl.div_rn(tl.load(x + at, live & inside, 0.0), largest)
        total += tl.sum(scaled * scaled, 1, keep_dims=True)
    root = tl.where(total == 0, INFINITY, tl.sqrt_rn(total))
    for start in range(0, WIDTH, BLOCK):
        at, inside = _columns(start, row, WIDTH, BLOCK)
        scaled = tl.div_rn(tl.load(x + at, live & inside, 0.0), largest)
        tl.store(out + at, tl.div_rn(scaled, root), live & inside)
    tl.store(length + row, largest * root, live)


@triton.jit(do_not_specialize=["rows"])
def _unit_rows_backward(
    unit: tl.tensor, length: tl.tensor, grad: tl.tensor, grad_length: tl.tensor, out: tl.tensor,
    rows: tl.tensor, WIDTH: tl.constexpr, ROWS: tl.constexpr, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    row = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    live = row < rows
    size, along = tl.load(length + row, live, 1.0), tl.load(grad_length + row, live, 0.0)
    for start in range(0, WIDTH, BLOCK):
        at, inside = _columns(start, row, WIDTH, BLOCK)
        u, g = tl.load(unit + at, live & inside, 0.0), tl.load(grad + at, live & inside, 0.0)
        along -= tl.sum(u * tl.div_rn(g, size), 1, keep_dims=True)
    for start in range(0, WIDTH, BLOCK):
        at, inside = _columns(start, row, WIDTH, BLOCK)
        u, g = tl.load(unit + at, live & inside, 0.0), tl.load(grad + at, live & inside, 0.0)
        tl.store(out + at, tl.div_rn(g, size) + u * along, live & inside)


def _launch(kernel: Any, x: Tensor, *more: Tensor) -> None:
    rows, width = x.shape
    block = min(power_of_two(width), 256)
    launch(kernel, ceil_div(rows, 1024 // block), x, x, *more, rows, width, 1024 // block, block)


def unit_rows(x: Tensor, out: Tensor, length: Tensor) -> None:
    _launch(_unit_rows, x, out, length)


def unit_rows_backward(
    unit: Tensor, length: Tensor, grad: Tensor, grad_length: Tensor, out: Tensor
) -> None:
    _launch(_unit_rows_backward, unit, length, grad, grad_length, out)
