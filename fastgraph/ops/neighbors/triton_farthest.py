"""Farthest point sampling in Triton. `csrc/neighbors/topk.h` says what it computes.

A program owns a cloud, which it cuts into blocks of consecutive points. Each block stores a
bounding box, its farthest point, and that point's distance from the samples so far. A new sample
can change a block only if it is nearer to the box than that distance. Large clouds are first sorted
along a Morton curve, which makes the boxes small.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from ...dispatch.triton_launch import launch, scratch
from . import reference
from .triton_best import ordered_bits
from .triton_bounds import INFINITY
from .triton_curve import AXES, curve_order

_TAKEN = tl.constexpr(reference.TAKEN)
_BLOCK = tl.constexpr(1024)  # points, and also boxes tested at once
_NO_KEY = tl.constexpr(-(2**63))


@triton.jit
def _key(distance: tl.tensor, row: tl.tensor) -> tl.tensor:
    """A key that is greater for a farther point, and on a tie for the lower row."""
    return (ordered_bits(distance).to(tl.int64) << 32) | (0x7FFFFFFF - row)


@triton.jit(do_not_specialize=["points", "slots"])
def _sample(
    x: tl.tensor, columns: tl.tensor, rows: tl.tensor, distance: tl.tensor, first_point: tl.tensor,
    first_sample: tl.tensor, index: tl.tensor, boxes: tl.tensor, keys: tl.tensor, points: tl.tensor,
    slots: tl.tensor, WIDTH: tl.constexpr, BOXED: tl.constexpr,
) -> None:  # fmt: skip
    """Takes one cloud's samples.

    `columns` [WIDTH, points], `rows` and `distance` are in the curve's order. `boxes` is [low or
    high, BOXED, slots] over the first BOXED features, and `keys` is [slots].
    """
    cloud = tl.program_id(0)
    begin, end = tl.load(first_point + cloud), tl.load(first_point + cloud + 1)
    blocks, first_slot = tl.cdiv(end - begin, _BLOCK), begin // _BLOCK + cloud
    lane, points, slots = tl.arange(0, _BLOCK), points.to(tl.int64), slots.to(tl.int64)

    best = tl.full((), _NO_KEY, tl.int64)
    for block in range(blocks):
        j = begin + block * _BLOCK + lane
        own = tl.load(distance + j, j < end, _TAKEN)
        for d in tl.static_range(BOXED):
            c = tl.load(columns + d * points + j, j < end, 0.0)
            at = boxes + d * slots + first_slot + block
            tl.store(at, tl.min(tl.where(own >= 0, c, INFINITY)))
            tl.store(at + BOXED * slots, tl.max(tl.where(own >= 0, c, -INFINITY)))
        key = tl.max(_key(own, tl.load(rows + j, j < end, 0)))
        tl.store(keys + first_slot + block, key)
        best = tl.maximum(best, key)

    for out in range(tl.load(first_sample + cloud), tl.load(first_sample + cloud + 1)):
        tl.debug_barrier()  # other threads read what the last step wrote
        winner, taken = best, 0x7FFFFFFF - (best & 0x7FFFFFFF)
        tl.store(index + out, taken)
        best = tl.full((), _NO_KEY, tl.int64)
        for first in range(0, blocks, _BLOCK):
            slot, live = first_slot + first + lane, first + lane < blocks
            known = tl.load(keys + slot, live, _NO_KEY)
            gap = tl.zeros((_BLOCK,), tl.float32)
            for d in tl.static_range(BOXED):
                q = tl.load(x + taken * WIDTH + d).to(tl.float32)
                low = tl.load(boxes + d * slots + slot, live, 0.0)
                high = tl.load(boxes + (BOXED + d) * slots + slot, live, 0.0)
                step = q - tl.minimum(tl.maximum(q, low), high)
                gap = tl.fma(step, step, gap)
            nearer = gap.to(tl.int32, bitcast=True).to(tl.int64) < known >> 32
            todo = tl.where(live & (nearer | (known == winner)), lane, _BLOCK)
            block = tl.min(todo)
            while block < _BLOCK:
                j = begin + (first + block) * _BLOCK + lane
                total = tl.zeros((_BLOCK,), tl.float32)
                for f in range(WIDTH):
                    sample = tl.load(x + taken * WIDTH + f).to(tl.float32)
                    difference = sample - tl.load(columns + f * points + j, j < end, 0.0)
                    total = tl.fma(difference, difference, total)
                own, row = tl.load(distance + j, j < end, _TAKEN), tl.load(rows + j, j < end, 0)
                own = tl.where(row == taken, _TAKEN, tl.where(total < own, total, own))
                tl.store(distance + j, own, j < end)
                key = tl.max(_key(own, row))
                tl.store(keys + first_slot + first + block, key)
                known = tl.where(lane == block, key, known)
                block = tl.min(tl.where(lane > block, todo, _BLOCK))
            best = tl.maximum(best, tl.max(known))


def farthest(
    x: Tensor, distance: Tensor, first_point: Tensor, first_sample: Tensor, index: Tensor
) -> None:
    (points, width), clouds = x.shape, first_point.shape[0] - 1
    rows, ordered = torch.arange(points, dtype=torch.int32, device=x.device), x
    if points > 4 * _BLOCK.value * clouds and width <= AXES:
        order = curve_order(x, torch.searchsorted(first_point, rows, right=True))
        rows, ordered, distance = order.int(), x[order], distance[order]
    slots, boxed = points // _BLOCK.value + clouds, min(width, AXES)
    boxes, keys = scratch(x, 2, boxed, slots), x.new_empty(slots, dtype=torch.int64)
    columns = ordered.float().T.contiguous()
    given = (x, columns, rows, distance, first_point, first_sample, index, boxes, keys)
    options = {"num_warps": 8, "num_stages": 1, "enable_fp_fusion": False}
    launch(_sample, clouds, x, *given, points, slots, width, boxed, **options)
