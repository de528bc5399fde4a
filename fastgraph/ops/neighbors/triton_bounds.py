"""Prepares points so that a float16 matrix product bounds their float32 scores from both sides.

docs/neighbors.md derives the bound, and defines its terms. A row is stored as its direction in
float16 and its length, so no scale of data overflows. The product's relative error ρ is the sum of

    2^-10      from rounding both directions to 11 bits. A narrow row also stores what that rounding
               lost, as [high, low, high] against [high, high, low], and this falls to 2^-20.
    K 2^-22    from summing K products, even if tensor cores truncate and flush subnormals.

The direct formula has n <= D / 16 + 6 roundings, and a row's own sums have m <= D. Up to a constant
for each query, twice a pair's cost lies within both points' margins of

    bias[c] - factor[q] length[c] product.

For "dot" the centre is zero and the cost is divided by |q|, so only the candidate has a margin.
Margins take a squared length to be at least 2^-100, which covers underflow. A row so long that a
score might overflow has infinite margins.

Sparse rows often tie at a product of exactly 0. A float16 product of 0 proves that a pair has no
feature in common, unless some row "hides overlap": its direction has an entry that is negative or
too small for float16, or the centre is not zero.
"""

from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from ...dispatch.triton_launch import ceil_div, launch, power_of_two, scratch

EUCLIDEAN, DOT, COSINE = (tl.constexpr(i) for i in range(3))  # `Metric` in csrc/neighbors/topk.h
INFINITY = tl.constexpr(float("inf"))
LARGEST = tl.constexpr(3.4028234663852886e38)  # the greatest finite float32
PADDING = 128  # rows come in multiples of this, so that the search's tiles need no masks
RESIDENT = tl.constexpr(128)  # the greatest depth at which queries stay on chip for a whole search
_UNIT = tl.constexpr(2.0**14)  # a direction's length: far above float16's subnormals
_ROWS = tl.constexpr(32)


class Packed(NamedTuple):
    direction: Tensor  # [padded rows, depth] float16
    length: Tensor  # [padded rows], as are the next five
    lower: Tensor  # as a candidate: its bias minus its margin
    upper: Tensor  # its bias plus its margin
    factor: Tensor  # as a query: what its products are multiplied by
    margin: Tensor  # as a query
    zero: Tensor  # 1 for a row of zeros
    # [2] int32, or None for distances: whether any row is not finite, and whether any hides overlap
    flags: Tensor | None


def is_split(width: int) -> bool:
    """Whether rows are narrow enough to store their float16 rounding errors too."""
    return 3 * width <= RESIDENT.value


def depth_of(width: int) -> int:
    """The columns of a direction: the inner size of the matrix product."""
    used = 3 * width if is_split(width) else width
    return max(power_of_two(used), 16) if used <= RESIDENT.value else 64 * ceil_div(used, 64)


@triton.jit
def _centre(
    base: tl.tensor, candidates: tl.tensor, column: tl.tensor, WIDTH: tl.constexpr
) -> tl.tensor:
    """Approximates the median of 16 evenly spaced candidates, so that outliers do not move it.

    Minima and maxima do not round, so every program of every launch finds the same centre.
    """
    sample = 4 * tl.arange(0, 4)[:, None, None] + tl.arange(0, 4)[None, :, None]
    row = sample.to(tl.int64) * candidates // 16
    x = tl.load(base + row * WIDTH + column[None, :, :], column[None, :, :] < WIDTH, 0.0)
    x = x.to(tl.float32)
    x = tl.where(tl.abs(x) < 2.0**60, x, 0.0)
    return (tl.max(tl.min(x, 0), 0) + tl.min(tl.max(x, 0), 0))[None, :] * 0.5


@triton.jit
def _points(
    x: tl.tensor, base: tl.tensor, candidates: tl.tensor, row: tl.tensor, live: tl.tensor,
    column: tl.tensor, WIDTH: tl.constexpr, METRIC: tl.constexpr,
) -> tl.tuple:  # fmt: skip
    """Some columns of some rows, and of the centre."""
    given = tl.load(x + row * WIDTH + column, live & (column < WIDTH), 0.0).to(tl.float32)
    centre = tl.zeros(column.shape, tl.float32)
    if METRIC != DOT:
        centre = _centre(base, candidates, column, WIDTH)
    return given, centre


@triton.jit(do_not_specialize=["rows", "candidates"])
def _pack(
    x: tl.tensor, base: tl.tensor, rows: tl.tensor, candidates: tl.tensor, out: Packed,
    epsilon: tl.tensor, gamma: tl.tensor, WIDTH: tl.constexpr, DEPTH: tl.constexpr,
    BLOCK: tl.constexpr, SPLIT: tl.constexpr, METRIC: tl.constexpr,
) -> None:  # fmt: skip
    row = tl.program_id(0).to(tl.int64) * _ROWS + tl.arange(0, _ROWS)[:, None]
    live = row < rows
    square = tl.zeros((_ROWS, 1), tl.float32)
    given_square = tl.zeros((_ROWS, 1), tl.float32)
    along = tl.zeros((_ROWS, 1), tl.float32)
    along_size = tl.zeros((_ROWS, 1), tl.float32)
    used = tl.zeros((_ROWS, 1), tl.int32)
    hides_overlap = tl.zeros((_ROWS, 1), tl.int32)
    not_finite = tl.zeros((_ROWS, 1), tl.int32)
    for start in range(0, WIDTH, BLOCK):
        column = start + tl.arange(0, BLOCK)[None, :]
        given, centre = _points(x, base, candidates, row, live, column, WIDTH, METRIC)
        centred = given - centre
        along += tl.sum(centre * centred, 1, keep_dims=True)
        along_size += tl.sum(tl.abs(centre * centred), 1, keep_dims=True)
        square += tl.sum(centred * centred, 1, keep_dims=True)
        given_square += tl.sum(given * given, 1, keep_dims=True)
        not_finite += tl.sum(tl.where(tl.abs(given) < INFINITY, 0, 1), 1, keep_dims=True)
    finite = live & (not_finite == 0)
    bounded = finite & (square < 2.0**120)
    magnitude = tl.where(bounded, tl.maximum(square, 2.0**-100), 1.0)
    length = tl.sqrt(magnitude)

    for start in range(0, DEPTH, BLOCK):
        place = start + tl.arange(0, BLOCK)[None, :]
        column = tl.where(place < 3 * WIDTH, place % WIDTH, WIDTH) if SPLIT else place
        given, centre = _points(x, base, candidates, row, live, column, WIDTH, METRIC)
        direction = tl.where(bounded, (given - centre) * (_UNIT / length), 0.0)
        used += tl.sum(tl.where(given != 0, 1, 0), 1, keep_dims=True)
        hides = (centre != 0) | ((given != 0) & (direction < 2.0**-10))
        hides_overlap += tl.sum(tl.where(hides, 1, 0), 1, keep_dims=True)
        if SPLIT:
            low = direction - direction.to(tl.float16).to(tl.float32)
            direction = tl.where(place // WIDTH == 1, low, direction)
        tl.store(out.direction + row * DEPTH + place, direction.to(tl.float16))

    if METRIC == DOT:
        bias, margin = tl.zeros(length.shape, tl.float32), epsilon * length
        factor, own_margin = tl.full(length.shape, 1.0, tl.float32), bias
    else:
        bias, margin = square, epsilon * magnitude
        if METRIC == COSINE:
            direct = (WIDTH // 16 + 7) * 1.05 * 2.0**-24
            bias, margin = -2 * along, margin + gamma * along_size + direct * given_square
        factor, own_margin = 2 * length, margin
    # A row that is not finite passes no test, and one that is merely too long passes all.
    unbounded = tl.where(finite, INFINITY, -INFINITY)
    tl.store(out.zero + row, tl.where(used == 0, 1.0, 0.0))
    if out.flags is not None:  # each program writes its own two, and `pack` combines them
        tl.store(out.flags + 2 * tl.program_id(0), tl.max(tl.where(live, not_finite, 0)))
        tl.store(out.flags + 2 * tl.program_id(0) + 1, tl.max(tl.where(live, hides_overlap, 0)))
    tl.store(out.length + row, length)
    tl.store(out.lower + row, tl.where(bounded, bias - margin, -unbounded))
    tl.store(out.upper + row, tl.where(bounded, bias + margin, INFINITY))
    tl.store(out.factor + row, factor * (1 / (_UNIT * _UNIT)))
    tl.store(out.margin + row, tl.where(bounded, own_margin, unbounded))


def pack(x: Tensor, base: Tensor, metric: int) -> Packed:
    """Packs the rows of `x`, after subtracting the centre of `base`."""
    width, depth = x.shape[1], depth_of(x.shape[1])
    padded = PADDING * ceil_div(x.shape[0], PADDING)
    programs = padded // _ROWS.value
    flags = None if metric == EUCLIDEAN.value else x.new_empty(programs, 2, dtype=torch.int32)
    out = Packed._make(
        [x.new_empty(padded, depth, dtype=torch.float16), *scratch(x, 6, padded), flags]
    )
    gamma = (4 * width + 64) * 2.0**-24  # all rounding in float32 that grows with centred points
    rho = (2.0**-20 if is_split(width) else 2.0**-10) + depth * 2.0**-22
    epsilon = 1.05 * (rho + gamma)  # 5% for the products of two errors, while ε is under 1/32
    given = (x, base, x.shape[0], base.shape[0], out, epsilon, gamma)
    shape = (width, depth, min(depth, 64), is_split(width))
    launch(_pack, programs, x, *given, *shape, metric, num_stages=1)
    return out if flags is None else out._replace(flags=flags.amax(0))
