"""Top-k in Triton. `csrc/neighbors/topk.h` says what it computes.

`triton_filter.py` lists the candidates that may be among the best, and the kernel here scores those
by the direct formula. Small searches, and the queries whose lists overflow with ties, go to
`triton_scan.py`, and so do all searches in up to four dimensions.
"""

import ctypes

import triton
import triton.language as tl
from torch import Tensor

from ...dispatch.triton_launch import ceil_div, launch, never_spill, power_of_two
from .triton_best import EMPTY, Search, make_keys, merge, scores, write
from .triton_bounds import EUCLIDEAN
from .triton_curve import AXES
from .triton_filter import MOST_K, MOST_WIDTH, Lists, longest_list, shortlist
from .triton_scan import build_tree, scan

# Up to both of these, scoring every pair takes less time than the launches that would avoid it.
FEW_CANDIDATES, FEW_PRODUCTS = 2048, 1 << 27
_MOST_KEYS = 256  # in one query's sorted list


@triton.jit
def _count_bits(x: tl.tensor) -> tl.tensor:
    """The number of set bits in each uint32."""
    x -= (x >> 1) & 0x55555555
    x = (x & 0x33333333) + ((x >> 2) & 0x33333333)
    return ((((x + (x >> 4)) & 0x0F0F0F0F) * 0x01010101) >> 24).to(tl.int32)


@triton.jit
def _candidates(
    first: tl.tensor, word: tl.tensor, before: tl.tensor, rank: tl.tensor, SIZE: tl.constexpr
) -> tl.tensor:
    """Decodes shortlist entries: the candidate of the `rank`-th set bit of all `word`s in a row.

    Bit b of an entry's `word` stands for the candidate `first` + b, and `before` counts the set
    bits of earlier entries. One binary search finds the entry, and another the bit.
    """
    entry = tl.zeros(word.shape, tl.int32)
    for level in tl.static_range(1, SIZE.bit_length()):
        further = entry + (SIZE >> level)
        entry = tl.where(tl.gather(before, further, 1) <= rank, further, entry)
    rank -= tl.gather(before, entry, 1)
    word = tl.gather(word, entry, 1)
    j = tl.gather(first, entry, 1)
    for level in tl.static_range(5):
        below = _count_bits(word & ((1 << (16 >> level)) - 1))
        skip = tl.where(below <= rank, 16 >> level, 0)
        rank -= tl.where(below <= rank, below, 0)
        word >>= skip.to(tl.uint32)
        j += skip
    return j


@triton.jit(do_not_specialize=["queries", "k", "room", "splits", "skip_self"])
def _select(
    search: Search, lists: Lists, room: tl.tensor, splits: tl.tensor, queries: tl.tensor,
    k: tl.tensor, skip_self: tl.tensor, limit: tl.tensor, WIDTH: tl.constexpr,
    DISTANCE: tl.constexpr, SIZE: tl.constexpr, BLOCK: tl.constexpr, ROWS: tl.constexpr,
) -> None:  # fmt: skip
    """Scores the shortlists that did not overflow, and writes their queries' results."""
    own = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    row = tl.minimum(own, queries - 1)
    lane = tl.arange(0, SIZE)[None, :]
    longest = longest_list(lists, row, splits)
    listed = longest <= room

    floor = tl.full((ROWS, 1), -EMPTY, tl.int64)
    for written in range(0, k, SIZE):
        best = tl.full((ROWS, SIZE), EMPTY, tl.int64)
        worst = tl.full((ROWS, 1), EMPTY, tl.int64)
        for taken in range(0, tl.max(tl.where(listed, longest * splits, 0)), SIZE):
            place = taken + lane
            count = tl.load(lists.counts + row * splits + place % splits)
            at = lists.entries + row * room * splits + place
            entry = tl.load(at, listed & (place // splits < count), 0)
            first, word = (entry >> 32).to(tl.int32), entry.to(tl.int32).to(tl.uint32)
            bits = _count_bits(word)
            before, total = tl.cumsum(bits, 1) - bits, tl.sum(bits, 1, keep_dims=True)

            for scored in range(0, tl.max(total), SIZE):
                j = _candidates(first, word, before, scored + lane, SIZE)
                # Idle lanes score row 0. Triton 3.6 cannot always compile a mask in its place.
                j = tl.where(scored + lane < total, j, -1)
                found = scores(
                    search.query, search.base, row, tl.maximum(j, 0), WIDTH, BLOCK, DISTANCE
                )
                key = make_keys(found, j, limit, DISTANCE)
                live = (j >= 0) & (j != tl.where(skip_self != 0, row, -1)) & (key > floor)
                best, worst = merge(best, worst, key, live, k - written - 1)
        floor = worst
        write(search, best, row, listed & (own < queries), written, k, WIDTH, DISTANCE)


def queries_per_program(size: int, block: int) -> int:
    """As many queries as make about 512 terms at a time. Up to k = 64, a program is one warp."""
    return max(512 // (size * max(block, 8)), 1)


def topk(
    query: Tensor, base: Tensor, begin: Tensor, end: Tensor, metric: int, skip_self: bool,
    limit: float, longest: int, index: Tensor, score: Tensor, rescored: None,
) -> None:  # fmt: skip
    (queries, width), k = query.shape, index.shape[1]
    search, distance = Search(query, base, begin, end, index, score), metric == EUCLIDEAN.value
    size, block = min(max(power_of_two(k), 32), _MOST_KEYS), min(power_of_two(width), 16)
    given = (queries, k, int(skip_self), ctypes.c_float(limit).value, width, distance, size, block)
    rows = queries_per_program(size, block)
    # Narrow rows get no more queries than wide ones, because more would spill registers.
    scan_rows = queries_per_program(32, 16) * 256 // size

    few_candidates = longest <= FEW_CANDIDATES
    if width <= AXES:
        tree = None if few_candidates else build_tree(search, size)
        return scan(search, tree, None, given, max(scan_rows // 2, 1), metric)
    rank = k + skip_self  # the filter counts a point among its own candidates
    small = few_candidates and queries * longest * max(width, 32) <= FEW_PRODUCTS
    if small or rank > min(MOST_K, longest // 2) or width > MOST_WIDTH:
        return scan(search, None, None, given, scan_rows, metric)

    lists = shortlist(query, base, begin, end, metric, rank)
    options = {"num_warps": max(size // 64, 1), "num_stages": 1, "enable_fp_fusion": False}
    own = (search, lists, *lists.entries.shape[1:], *given, rows)
    launch(_select, ceil_div(queries, rows), query, *own, **options, **never_spill())
    scan(search, None, lists, given, scan_rows, metric)
