"""The search in which a block of queries scores whole tiles of candidates by the direct formula.

Without a tree it scores every tile, so ties do not slow it down. In few dimensions, points are
sorted along a Morton curve, each tile gets a bounding box, every 32 boxes get another, and so on.
The queries then open only the boxes that may hold a winner, best first.

A box is scored at its best point, with the lowest index inside it. Rounding is monotone, so no
point in the box has a lower key. The best point is the nearest for a distance, and a corner for a
product. Corners lie off the unit sphere, which makes that a loose bound on a cosine. So a cosine is
also bounded by the distance: q·c <= 1 - |q - c|² / 2.
"""

from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from ...dispatch.triton_launch import ceil_div, launch, never_spill, scratch
from .triton_best import EMPTY, Search, make_keys, merge, scores, sum_in_pairs, write
from .triton_bounds import COSINE, EUCLIDEAN, INFINITY, LARGEST
from .triton_curve import AXES, curve_order
from .triton_filter import Lists, longest_list

_FAN, _LEVELS = tl.constexpr(32), tl.constexpr(3)
_AXES, _AT_ONCE = tl.constexpr(AXES), tl.constexpr(8)
# One, plus twice the rounding of the rows' lengths, their product and their distance.
_GREATEST_COSINE = tl.constexpr(1 + 2.0**-18)


class Boxes(NamedTuple):
    low: Tensor  # [boxes, AXES]
    high: Tensor
    least: Tensor  # [boxes] int64: the lowest index inside


class Tree(NamedTuple):
    query_order: Tensor  # [queries] int64
    order: Tensor  # [candidates] int64
    levels: tuple[Boxes, ...]


@triton.jit(do_not_specialize=["children"])
def _enclose(
    inner: Boxes, order: tl.tensor, outer: Boxes, children: tl.tensor, WIDTH: tl.constexpr,
    SIZE: tl.constexpr,
) -> None:  # fmt: skip
    """Puts a box around every SIZE boxes, or around every SIZE points in `order`."""
    box = tl.program_id(0).to(tl.int64) * _AT_ONCE + tl.arange(0, _AT_ONCE)[:, None]
    child, axis = box * SIZE + tl.arange(0, SIZE)[None, :], tl.arange(0, _AXES)[None, :]
    least = tl.load(inner.least + child, child < children, 2**31 - 1)
    at = (least if order is not None else child)[:, :, None] * WIDTH + axis[None, :, :]
    inside = (child < children)[:, :, None] & (axis < WIDTH)[None, :, :]
    low = tl.load(inner.low + at, inside, INFINITY).to(tl.float32)
    high = tl.load(inner.high + at, inside, -INFINITY).to(tl.float32)
    exists = box * SIZE < children
    # Points that are not finite are never chosen, and must not make a box infinite.
    low = tl.min(tl.where(tl.abs(low) < INFINITY, low, INFINITY), 1)
    high = tl.max(tl.where(tl.abs(high) < INFINITY, high, -INFINITY), 1)
    tl.store(outer.low + box * _AXES + axis, low, exists)
    tl.store(outer.high + box * _AXES + axis, high, exists)
    tl.store(outer.least + box, tl.min(least, 1, keep_dims=True), exists)


def build_tree(search: Search, size: int) -> Tree:
    """Boxes around tiles of `size` points. Each point stays within its graph's range of rows."""
    query, base, begin, end = search[:4]
    rows = torch.arange(len(base), dtype=torch.int32, device=base.device)
    bounds_before = [torch.searchsorted(bounds, rows, right=True) for bounds in (begin, end)]
    order = curve_order(base, bounds_before[0] + bounds_before[1])
    levels, shape = [Boxes(base, base, order)], (base.shape[1], size)
    for level in range(_LEVELS.value):
        children = len(levels[-1].least)
        count = ceil_div(children, shape[1])
        levels.append(
            Boxes(scratch(base, count, AXES), scratch(base, count, AXES), order.new_empty(count))
        )
        given = (levels[-2], None if level else order, levels[-1], children)
        launch(_enclose, ceil_div(count, _AT_ONCE.value), base, *given, *shape)
        shape = (AXES, _FAN.value)
    return Tree(order if query is base else curve_order(query, begin), order, tuple(levels[1:]))


@triton.jit
def _score_tile(
    search: Search, tree: Tree, own: tl.tuple, best: tl.tensor, worst: tl.tensor, tile: tl.tensor,
    WIDTH: tl.constexpr, BLOCK: tl.constexpr, DISTANCE: tl.constexpr,
) -> tl.tuple:  # fmt: skip
    """Merges one tile into the lists. `own` describes the block's queries: see `_scan`."""
    row, begin, end, skipped, floor, last, limit = own
    place = tile * best.shape[1] + tl.arange(0, best.shape[1])[None, :]
    j = tl.minimum(place, tl.max(end) - 1)
    if tree is not None:
        j = tl.load(tree.order + j).to(tl.int32)
    found = scores(search.query, search.base, row, j, WIDTH, BLOCK, DISTANCE)
    key = make_keys(found, j, limit, DISTANCE)
    live = (place >= begin) & (place < end) & (j != skipped) & (key > floor)
    return merge(best, worst, key, live, last)


@triton.jit
def _best_scores(
    q: tl.tensor, low: tl.tensor, high: tl.tensor, BLOCK: tl.constexpr, METRIC: tl.constexpr
) -> tl.tensor:
    """[queries, boxes]: no point in the box has a better finite score."""
    gap = q - tl.minimum(tl.maximum(q, low), high)
    score = sum_in_pairs(gap * gap, BLOCK)
    if METRIC != EUCLIDEAN:
        distance, score = score, sum_in_pairs(q * tl.where(q > 0, high, low), BLOCK)
        # A corner's product may overflow where those of the points inside do not.
        finite_query = tl.max(tl.where(tl.abs(q) < INFINITY, 0, 1), 2) == 0
        score = tl.where(finite_query & (score > LARGEST), LARGEST, score)
        if METRIC == COSINE:
            score = tl.minimum(score, _GREATEST_COSINE - distance * 0.5)
    return score


@triton.jit
def _open_boxes(
    search: Search, tree: Tree, own: tl.tuple, best: tl.tensor, worst: tl.tensor, node: tl.tensor,
    WIDTH: tl.constexpr, BLOCK: tl.constexpr, METRIC: tl.constexpr, LEVEL: tl.constexpr,
) -> tl.tuple:  # fmt: skip
    """Searches the child boxes of one node, best first. The children are at LEVEL."""
    row, begin, end, _, _, _, limit = own
    boxes, span = tree.levels[LEVEL], best.shape[1] * _FAN**LEVEL
    box = node * _FAN + tl.arange(0, _FAN)[None, :]
    overlaps = (box >= begin // span) & (box <= (end - 1) // span) & (begin < end)
    exists = box <= (tl.max(end) - 1) // span
    axis = tl.arange(0, BLOCK)[None, None, :]
    at, inside = box[:, :, None] * _AXES + axis, exists[:, :, None] & (axis < WIDTH)
    low, high = tl.load(boxes.low + at, inside, 0.0), tl.load(boxes.high + at, inside, 0.0)
    q = tl.load(search.query + row[:, :, None] * WIDTH + axis, axis < WIDTH, 0.0).to(tl.float32)
    least = tl.load(boxes.least + box, exists, 0)
    key = make_keys(_best_scores(q, low, high, BLOCK, METRIC), least, limit, METRIC == EUCLIDEAN)
    key = tl.where(overlaps, key, EMPTY)

    best_key = tl.min(tl.where(key < worst, key, EMPTY))
    while best_key != EMPTY:
        child = tl.max(tl.where(key == best_key, box, 0))
        if LEVEL == 0:
            best, worst = _score_tile(
                search, tree, own, best, worst, child, WIDTH, BLOCK, METRIC == EUCLIDEAN
            )
        else:
            best, worst = _open_boxes(
                search, tree, own, best, worst, child, WIDTH, BLOCK, METRIC, LEVEL - 1
            )
        key = tl.where(box == child, EMPTY, key)
        best_key = tl.min(tl.where(key < worst, key, EMPTY))
    return best, worst


@triton.jit(do_not_specialize=["queries", "k", "room", "splits", "skip_self"])
def _scan(
    search: Search, tree: Tree, lists: Lists, room: tl.tensor, splits: tl.tensor,
    queries: tl.tensor, k: tl.tensor, skip_self: tl.tensor, limit: tl.tensor, WIDTH: tl.constexpr,
    DISTANCE: tl.constexpr, SIZE: tl.constexpr, BLOCK: tl.constexpr, ROWS: tl.constexpr,
    METRIC: tl.constexpr,
) -> None:  # fmt: skip
    """With `lists`, it searches only for the queries whose lists overflowed.

    METRIC is None without a tree, so that "dot" and "cosine" then share one compiled kernel.
    """
    place = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    row, wanted = tl.minimum(place, queries - 1), place < queries
    if tree is not None:
        row = tl.load(tree.query_order + row)
    if lists is not None:
        wanted &= longest_list(lists, row, splits) > room
    begin, end = tl.load(search.begin + row), tl.load(search.end + row, wanted, 0)
    first, stop = tl.min(tl.where(wanted, begin, 2**31 - 1)), tl.max(end)
    skipped = tl.where(skip_self != 0, row, -1)

    floor = tl.full((ROWS, 1), -EMPTY, tl.int64)
    for written in range(0, tl.where(tl.max(wanted.to(tl.int32)) > 0, k, 0), SIZE):
        best = tl.full((ROWS, SIZE), EMPTY, tl.int64)
        worst = tl.full((ROWS, 1), EMPTY, tl.int64)
        own = (row, begin, end, skipped, floor, k - written - 1, limit)
        span = SIZE if tree is None else SIZE * _FAN**_LEVELS
        for part in range(first // span, tl.where(stop > 0, (stop - 1) // span + 1, 0)):
            if tree is None:
                best, worst = _score_tile(
                    search, tree, own, best, worst, part, WIDTH, BLOCK, DISTANCE
                )
            else:
                best, worst = _open_boxes(
                    search, tree, own, best, worst, part, WIDTH, BLOCK, METRIC, _LEVELS - 1
                )
        floor = worst
        write(search, best, row, wanted, written, k, WIDTH, DISTANCE)


def scan(
    search: Search, tree: Tree | None, lists: Lists | None, given: tuple, rows: int, metric: int
) -> None:
    """Launches `_scan`. `given` holds its arguments from `queries` to BLOCK. `rows` is ROWS."""
    room, splits = (0, 0) if lists is None else lists.entries.shape[1:]
    options = {"num_warps": 4, "num_stages": 1, "enable_fp_fusion": False}
    arguments = (search, tree, lists, room, splits, *given, rows, None if tree is None else metric)
    launch(_scan, ceil_div(given[0], rows), search.query, *arguments, **options, **never_spill())
