"""Orders points of few dimensions along a Morton curve, so that consecutive points lie close."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from ...dispatch.triton_launch import ceil_div, launch

AXES = 4  # the most dimensions that the curve can have
_AXES, _ROWS, _SAMPLE = tl.constexpr(AXES), tl.constexpr(256), tl.constexpr(32)


@triton.jit(do_not_specialize=["points", "bits"])
def _curve_keys(
    x: tl.tensor, groups: tl.tensor, keys: tl.tensor, points: tl.tensor, bits: tl.tensor,
    WIDTH: tl.constexpr,
) -> None:  # fmt: skip
    """A point's sort key is its group, and then its cell's position on the curve.

    Cells are cubes, and together cover eight times the spread of a sample without its extremes.
    Points outside go to the nearest cell.
    """
    axis, n = tl.arange(0, _AXES)[:, None], tl.arange(0, _SAMPLE)[None, :].to(tl.int64)
    # The offsets vary, so that equal graphs in a batch are not sampled only at their first points.
    sampled = (n * points + n * 0x3779B9 % points) // _SAMPLE
    sample = tl.load(x + sampled * WIDTH + axis, axis < WIDTH, 0.0).to(tl.float32)
    sample = tl.sort(tl.where(tl.abs(sample) < 2.0**100, sample, 0.0))
    low = tl.sum(tl.where(n == 2, sample, 0.0), 1, keep_dims=True)
    high = tl.sum(tl.where(n == _SAMPLE - 3, sample, 0.0), 1, keep_dims=True)

    row = tl.program_id(0).to(tl.int64) * _ROWS + tl.arange(0, _ROWS)
    point = tl.load(x + row[None, :] * WIDTH + axis, (row[None, :] < points) & (axis < WIDTH), 0.0)
    cells = (1 << bits).to(tl.float32)
    place = ((point.to(tl.float32) - (low + high) / 2) / tl.max(high - low) / 8 + 0.5) * cells
    cell = tl.where(place > 0, tl.minimum(place, cells - 1), 0.0).to(tl.int64)
    key = tl.zeros(cell.shape, tl.int64)
    for bit in range(bits):
        key |= (cell >> bit & 1) << (bit * WIDTH + axis)
    key = tl.sum(tl.where(axis < WIDTH, key, 0), 0)
    group = tl.load(groups + row, row < points, 0).to(tl.int64)
    tl.store(keys + row, (group << bits * WIDTH) | key, row < points)


def curve_order(x: Tensor, groups: Tensor) -> Tensor:
    """Orders the rows `x` [N, D] by `groups` [N], all under 2^32, and then along the curve."""
    points, width = x.shape
    keys = x.new_empty(points, dtype=torch.int64)
    bits = min(31 // width, 24)
    launch(_curve_keys, ceil_div(points, _ROWS.value), x, x, groups, keys, points, bits, width)
    return keys.argsort(stable=True)
