"""Finds, on tensor cores, a short list of candidates that holds each query's k best.

Keeping a sorted list while tiles stream past would cost far more than the products do. So the
tiles are computed twice, with a few instructions a pair and nothing that depends on the data:

1. Each position of the tile keeps the least upper bound that it sees. These minima belong to
   different candidates, so the k-th least of them is a ceiling on the k-th best cost. With 3 k
   positions, about 1.2 k candidates are under it.
2. The candidates whose lower bound is not above the ceiling are listed, 32 to a word of bits.
   Where no score can be below 0, as for a zero query or for bags of words, the first k candidates
   beat all later ones that score 0, and those are not listed.

A program owns a block of queries and every `splits`-th tile of their candidates. Splitting fills
the GPU when queries are few, and supplies more positions when k is large. The bounds are those of
`triton_bounds.py`.
"""

from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from ...dispatch.triton_launch import ceil_div, launch, power_of_two, scratch
from .triton_bounds import INFINITY, LARGEST, PADDING, RESIDENT, Packed, depth_of, is_split, pack

_TILE = tl.constexpr(64)  # candidates. A warp has 16 queries: 32 products and 32 minima a thread.
_PROGRAMS = 384  # about three for each multiprocessor of a large GPU
_SPARE_ENTRIES = 1 << 24  # lists get extra room, as long as all together stay under this
MOST_K, MOST_WIDTH = 1024, 1 << 15  # the limits of the ceiling's sort and of the error bound


class Lists(NamedTuple):
    entries: Tensor  # [queries, room, splits] int64: (first candidate << 32) | a bit for each of 32
    counts: Tensor  # [queries, splits] int32, above `room` where entries were lost


@triton.jit
def longest_list(lists: Lists, row: tl.tensor, splits: tl.tensor) -> tl.tensor:
    """The greatest count among each query's splits."""
    longest = tl.zeros(row.shape, tl.int32)
    for start in range(0, splits, 32):
        split = start + tl.arange(0, 32)[None, :]
        count = tl.load(lists.counts + row * splits + split, split < splits, 0)
        longest = tl.maximum(longest, tl.max(count, 1, keep_dims=True))
    return longest


@triton.jit
def _products(own: tl.tensor, query: tl.tensor, base: tl.tensor, DEPTH: tl.constexpr) -> tl.tensor:
    """One tile's products.

    `query` and `base` point at the rows' directions. `own` holds the queries' directions, if they
    fit on chip.
    """
    if DEPTH <= RESIDENT:
        total = tl.dot(own, tl.load(base[None, :] + tl.arange(0, DEPTH)[:, None]))
    else:
        total = tl.zeros((query.shape[0], _TILE), tl.float32)
        for start in range(0, DEPTH, 64):
            place = start + tl.arange(0, 64)
            left = tl.load(query[:, None] + place[None, :])
            total = tl.dot(left, tl.load(base[None, :] + place[:, None]), total)
    return total


@triton.jit
def _append(
    lists: Lists, count: tl.tensor, passed: tl.tensor, first: tl.tensor, at: tl.tensor,
    room: tl.tensor, splits: tl.tensor,
) -> tl.tensor:  # fmt: skip
    """Lists the candidates of the tile at `first` that `passed`, and returns the new count."""
    position = tl.arange(0, _TILE)[None, :]
    bit = tl.where(passed, 1 << (position % 32), 0)
    low, high = (
        tl.sum(tl.where(position < 32, bit, 0), 1),
        tl.sum(tl.where(position < 32, 0, bit), 1),
    )
    # One store for both words, because each moves its operands through shared memory.
    word, after_low = tl.join(low, high), count + (low != 0).to(tl.int32)
    slot = tl.join(count, after_low)
    entry = (first + 32 * tl.arange(0, 2)).to(tl.int64) << 32 | word.to(tl.uint32).to(tl.int64)
    tl.store(lists.entries + at[:, None] + slot * splits, entry, (word != 0) & (slot < room))
    return after_low + (high != 0).to(tl.int32)


@triton.jit(do_not_specialize=["queries", "splits", "room", "rank"])
def _sweep(
    query: Packed, base: Packed, begins: tl.tensor, ends: tl.tensor, queries: tl.tensor,
    splits: tl.tensor, minima: tl.tensor, ceilings: tl.tensor, lists: Lists, room: tl.tensor,
    rank: tl.tensor, QUERIES: tl.constexpr, DEPTH: tl.constexpr, SPLIT_WIDTH: tl.constexpr,
) -> None:  # fmt: skip
    """Step 1 if it is given `minima` [queries, splits, _TILE], and otherwise step 2."""
    blocks = tl.cdiv(queries, QUERIES)
    split = tl.program_id(0) // blocks
    row = (tl.program_id(0) % blocks).to(tl.int64) * QUERIES + tl.arange(0, QUERIES)
    live = row < queries
    begin = tl.load(begins + tl.minimum(row, queries - 1))
    end = tl.load(ends + tl.minimum(row, queries - 1))
    shared_begin, shared_end = tl.max(begin), tl.min(end)
    factor = tl.load(query.factor + row)
    directions = query.direction + row * DEPTH
    own = 0
    if DEPTH <= RESIDENT:
        place = tl.arange(0, DEPTH)
        if SPLIT_WIDTH:  # turns [high, low, high] into [high, high, low]
            part = place // SPLIT_WIDTH
            place += tl.where(part == 1, SPLIT_WIDTH, 0) - tl.where(part == 2, SPLIT_WIDTH, 0)
        own = tl.load(directions[:, None] + place[None, :])
    if minima is not None:
        biases = base.upper
        least = tl.full((QUERIES, _TILE), INFINITY, tl.float32)
    else:
        biases = base.lower
        ceiling = tl.load(ceilings + row, live, float("nan"))
        count = tl.zeros((QUERIES,), tl.int32)
        at = row * room * splits + split
        if base.flags is not None:  # past the first k, only a product above `tied` can win
            hides_overlap = tl.load(query.flags + 1)  # type: ignore[operator]
            shows_overlap = tl.load(base.flags + 1) + hides_overlap == 0
            zero = (tl.load(query.zero + row) != 0) & (tl.load(base.flags) == 0)
            tied = tl.where(zero, INFINITY, tl.where(shows_overlap, 0.0, -INFINITY))

    start, stop = tl.min(begin) // _TILE + split, (tl.max(end) - 1) // _TILE + 1
    for tile in tl.range(start, stop, splits, num_stages=3 if DEPTH <= RESIDENT else None):
        first = tile * _TILE
        j = first + tl.arange(0, _TILE)
        product = _products(own, directions, base.direction + j.to(tl.int64) * DEPTH, DEPTH)
        length, bias = tl.load(base.length + j), tl.load(biases + j)
        bound = bias[None, :] - factor[:, None] * (product * length[None, :])
        if (first < shared_begin) | (shared_end - first < _TILE):
            inside = (j[None, :] >= begin[:, None]) & (j[None, :] < end[:, None])
            bound = tl.where(inside, bound, INFINITY)
        if minima is not None:
            least = tl.minimum(least, bound)
        else:
            passed = bound <= ceiling[:, None]
            if base.flags is not None:
                passed &= (product > tied[:, None]) | (j[None, :] - begin[:, None] < rank)
            count = _append(lists, count, passed, first, at, room, splits)

    if minima is not None:
        place_at = (row * splits + split)[:, None] * _TILE + tl.arange(0, _TILE)[None, :]
        tl.store(minima + place_at, least, live[:, None])
    else:
        tl.store(lists.counts + row * splits + split, count, live)


@triton.jit(do_not_specialize=["queries", "folds", "rank"])
def _ceilings(
    minima: tl.tensor, margins: tl.tensor, ceilings: tl.tensor, queries: tl.tensor,
    folds: tl.tensor, rank: tl.tensor, ROWS: tl.constexpr, POSITIONS: tl.constexpr,
) -> None:  # fmt: skip
    """The `rank`-th least of `minima` [queries, folds, POSITIONS], plus the query's margins."""
    row = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    live = row < queries
    position = tl.arange(0, POSITIONS)[None, :]
    least = tl.full((ROWS, POSITIONS), INFINITY, tl.float32)
    for fold in range(folds):
        at = minima + (row[:, None] * folds + fold) * POSITIONS + position
        least = tl.minimum(least, tl.load(at, live[:, None], INFINITY))
    ceiling = tl.max(tl.where(position < rank, tl.sort(least), -INFINITY), 1)
    margin = tl.load(margins + row, live, 0.0)
    # It stays finite, because an infinite bound marks a pair that must not pass.
    ceiling = tl.minimum(tl.minimum(ceiling, LARGEST) + 2 * margin, LARGEST)
    tl.store(ceilings + row, ceiling, live)


def shortlist(
    query: Tensor, base: Tensor, begin: Tensor, end: Tensor, metric: int, rank: int
) -> Lists:
    """Lists that hold each query's `rank` best candidates."""
    queries, width = query.shape
    depth = depth_of(width)
    # Three programs of 64 queries fit on a multiprocessor. Wide rows are limited by memory traffic,
    # which larger blocks reduce.
    block = 64 if depth <= RESIDENT.value else PADDING
    blocks, tiles = ceil_div(queries, block), ceil_div(base.shape[0], _TILE.value)
    to_fill = min(ceil_div(_PROGRAMS, blocks), tiles // 4, 128)
    positions = min(max(power_of_two(3 * rank), _TILE.value), 2 * MOST_K)
    splits = max(power_of_two(to_fill), positions // _TILE.value)
    room = min(max(_SPARE_ENTRIES // queries, 2 * rank + 16), 8 * rank + 128) // splits + 8
    room = min(room, 2 * ceil_div(tiles, splits))

    candidates = pack(base, base, metric)
    packed_queries = candidates if query is base else pack(query, base, metric)
    minima, ceilings = scratch(query, queries, splits, _TILE.value), scratch(query, queries)
    entries = query.new_empty(queries, room, splits, dtype=torch.int64)
    lists = Lists(entries, query.new_empty(queries, splits, dtype=torch.int32))

    def sweep(*results: object) -> None:
        given = (packed_queries, candidates, begin, end, queries, splits, *results, room, rank)
        shape = (block, depth, width if is_split(width) else 0)
        launch(_sweep, blocks * splits, query, *given, *shape, num_warps=block // 16)

    sweep(minima, None, None)
    rows, folds = max(1024 // positions, 1), splits * _TILE.value // positions
    given = (minima, packed_queries.margin, ceilings, queries, folds, rank, rows, positions)
    launch(_ceilings, ceil_div(queries, rows), query, *given)
    sweep(None, ceilings, lists)
    return lists
