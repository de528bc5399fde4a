"""The direct formula, and the sorted lists in registers that Triton's searches merge scores into.

A key is (cost << 32) | candidate, so that ties go to the lower index. A k above the list's size
takes several rounds. Each round finds the keys above `floor`, the last key of the round before.
"""

from typing import NamedTuple

import triton
import triton.language as tl
from torch import Tensor

from .triton_bounds import INFINITY

EMPTY = tl.constexpr(2**63 - 1)  # the key of no candidate


class Search(NamedTuple):
    """The tensors of `TopkArgs` in csrc/neighbors/topk.h."""

    query: Tensor
    base: Tensor
    begin: Tensor
    end: Tensor
    neighbor: Tensor
    score: Tensor


@triton.jit
def sum_in_pairs(terms: tl.tensor, BLOCK: tl.constexpr) -> tl.tensor:
    """Sums the last of three axes in a fixed order. That of `tl.sum` depends on the layout."""
    for _ in tl.static_range(1, BLOCK.bit_length()):
        terms = tl.sum(
            tl.reshape(terms, (terms.shape[0], terms.shape[1], terms.shape[2] // 2, 2)), 3
        )
    return tl.reshape(terms, (terms.shape[0], terms.shape[1]))


@triton.jit
def scores(
    query: tl.tensor, base: tl.tensor, row: tl.tensor, j: tl.tensor,
    WIDTH: tl.constexpr, BLOCK: tl.constexpr, DISTANCE: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    """The scores of the queries `row` [rows, 1] with the candidates `j` [rows or 1, size].

    Every pair is summed in the same order, so its score has the same bits whichever of the two is
    the query.
    """
    total = tl.zeros((row.shape[0], j.shape[1], BLOCK), tl.float32)
    for start in range(0, WIDTH, BLOCK):
        column = start + tl.arange(0, BLOCK)[None, None, :]
        q = tl.load(query + row[:, :, None] * WIDTH + column, column < WIDTH, 0.0).to(tl.float32)
        at = base + j[:, :, None].to(tl.int64) * WIDTH + column
        q, c = tl.broadcast(q, tl.load(at, column < WIDTH, 0.0).to(tl.float32))
        total = tl.fma(q - c, q - c, total) if DISTANCE else tl.fma(q, c, total)
    return sum_in_pairs(total, BLOCK)


@triton.jit
def ordered_bits(x: tl.tensor) -> tl.tensor:
    """An int32 that sorts like the float32 `x`, and is the same for -0 and 0."""
    bits = x.to(tl.int32, bitcast=True)
    return tl.where(bits < 0, -(bits & 0x7FFFFFFF), bits)


@triton.jit
def make_keys(
    score: tl.tensor, j: tl.tensor, limit: tl.tensor, DISTANCE: tl.constexpr
) -> tl.tensor:
    """The pairs' keys, or EMPTY where |score| is not under `limit`. -0 and 0 tie."""
    cost = ordered_bits(score) * (1 if DISTANCE else -1)
    return tl.where(tl.abs(score) < limit, (cost.to(tl.int64) << 32) | j, EMPTY)


@triton.jit
def merge(
    best: tl.tensor, worst: tl.tensor, key: tl.tensor, live: tl.tensor, last: tl.tensor
) -> tl.tuple:
    """Merges the `live` keys into the lists. Also returns each list's key at position `last`."""
    live &= key < worst
    if tl.max(live.to(tl.int32)) > 0:
        # The minimum of an ascending and a descending list holds the lower half of their keys.
        falling = tl.sort(tl.where(live, key, EMPTY), descending=True)
        best = tl.bitonic_merge(tl.minimum(best, falling))
        lane = tl.arange(0, best.shape[1])[None, :]
        worst = tl.max(tl.where(lane <= last, best, -EMPTY), 1, keep_dims=True)
    return best, worst


@triton.jit
def _padding(
    query: tl.tensor, row: tl.tensor, WIDTH: tl.constexpr, DISTANCE: tl.constexpr
) -> tl.tensor:
    """The score of a padding entry: the worst infinity, or NaN if the query is not finite."""
    not_finite = tl.zeros(row.shape, tl.int32)
    for start in range(0, WIDTH, 32):
        column = start + tl.arange(0, 32)[None, :]
        q = tl.load(query + row * WIDTH + column, column < WIDTH, 0.0).to(tl.float32)
        not_finite += tl.sum(tl.where(tl.abs(q) < INFINITY, 0, 1), 1, keep_dims=True)
    return tl.where(not_finite == 0, INFINITY if DISTANCE else -INFINITY, float("nan"))


@triton.jit
def write(
    search: Search, best: tl.tensor, row: tl.tensor, wanted: tl.tensor, written: tl.tensor,
    k: tl.tensor, WIDTH: tl.constexpr, DISTANCE: tl.constexpr,
) -> None:  # fmt: skip
    """Stores the lists of the `wanted` rows from the column `written` on."""
    cost = (best >> 32).to(tl.int32) * (1 if DISTANCE else -1)
    value = tl.where(cost < 0, -cost | -0x80000000, cost).to(tl.float32, bitcast=True)
    value = tl.where(best == EMPTY, _padding(search.query, row, WIDTH, DISTANCE), value)
    column = written + tl.arange(0, best.shape[1])[None, :]
    at, inside = row * k + column, wanted & (column < k)
    tl.store(search.neighbor + at, tl.where(best == EMPTY, -1, best & 0x7FFFFFFF), inside)
    tl.store(search.score + at, value, inside)
