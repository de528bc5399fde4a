"""Divides the rows of a CSR among Triton programs, for the aggregation and attention kernels.

Every tensor in these kernels has the axes [EDGES, ITEMS, BLOCK]. An item is one head of one row,
and a block is a range of its features. A program is a single warp unless rows are very wide, so it
needs no barriers. Its lanes cover ITEMS x BLOCK with 4 features each, which lets narrow rows share
a warp, and each lane has the loads of EDGES neighbours in flight. The kernels load the values per
edge first and the features last, because the compiler gives a product the layout of the last load.

Very long rows (hubs) are split without asking the GPU whether there are any. The slots are cut into
pieces of SPAN. If a row has more than SPAN slots, each piece that starts inside it is summed by an
item of its own. One launch does that and stores the partial results. A second launch of the same
kernel sums the rest of each row, and adds the partial results in order. The cuts depend only on the
CSR, so the bits are the same on every run. If `ptr.longest_row` says that no row is longer than
SPAN, the first launch is skipped.
"""

import functools
import math
from typing import Any, NamedTuple

import triton
import triton.language as tl
from torch import Tensor

from ...dispatch.triton_launch import ceil_div, launch, never_spill, power_of_two, scratch

SPAN = tl.constexpr(128)  # limits a program's run time, with few partial results to store
MOST_UNSPLIT = 4096  # in a graph of so few slots, an extra launch costs more than a hub does

# The first arguments of a kernel that `Walk` launches. Their values must not cause a recompile.
COUNTS = ("rows", "pieces", "piece_programs", "programs")


@functools.lru_cache(maxsize=1024)
def _tile(width: int, widest: int, held: int) -> tuple[int, int, int, int, int, int]:
    """How a program covers rows of `width` features.

    Returns the features of one load, the columns of a block, the blocks of a row, and the warps,
    items and edges that a program has at a time.
    """
    vector, block = math.gcd(width, 4), min(power_of_two(width), widest)
    warps = max(block // 256, 1)
    # Items advance together until the longest ends, so more than 16 would idle too often.
    items = min(max(32 * vector // block, 1), 16)
    edges = min(max(held // ceil_div(items * block, 32 * warps), 2), 8)
    return vector, block, max(ceil_div(width, block), 1), warps, items, edges


class Walk:
    """The tile and the launches for the rows of one CSR, over features `x`.

    The features are [nodes, width] or [nodes, heads, width]. A block has at most `widest` columns,
    and a thread holds about `held` features at a time.
    """

    def __init__(
        self, ptr: Tensor, col: Tensor, x: Tensor, widest: int = 128, held: int = 32
    ) -> None:
        self.x, self.rows, shape = x, ptr.shape[0] - 1, x.shape
        self.heads, self.width = shape[1] if len(shape) == 3 else 1, shape[-1]
        slots = col.shape[0]
        splits = slots > MOST_UNSPLIT and getattr(ptr, "longest_row", slots) > SPAN.value
        self.pieces = ceil_div(slots, SPAN.value) if splits else 0
        self.vector, self.block, self.blocks, self.warps, self.items, self.edges = _tile(
            self.width, widest, held
        )

    def partials(self, width: int) -> Tensor:
        """Room for `width` partial results of each piece and head."""
        return scratch(self.x, self.pieces, self.heads, width)

    def head_width(self, weight: Tensor | None) -> int | None:
        """For `read_weights`: the columns that share a weight, or None if all of them do."""
        if weight is None or weight.dim() == 1:
            return None
        return self.width // weight.shape[1] if self.width else 1

    def reduce(self, kernel: Any, *arguments: Any, **constants: Any) -> None:
        """Runs a kernel with results per row: the pieces first, then the rows, block by block."""
        if self.pieces:
            self._launch(kernel, self.pieces, 0, self.blocks, arguments, constants)
        self._launch(kernel, 0, self.rows, self.blocks, arguments, constants)

    def visit(self, kernel: Any, *arguments: Any, **constants: Any) -> None:
        """Runs a kernel with results per edge: in one launch, and once for all the blocks."""
        self._launch(kernel, self.pieces, self.rows, 1, arguments, constants)

    def _launch(
        self, kernel: Any, pieces: int, rows: int, blocks: int, arguments: Any, constants: Any
    ) -> None:
        piece_programs = ceil_div(pieces * self.heads, self.items)
        programs = piece_programs + ceil_div(rows * self.heads, self.items)
        if programs and self.rows:
            counts = (self.rows, self.pieces, piece_programs, programs)
            tile = {"EDGES": self.edges, "ITEMS": self.items, "BLOCK": self.block}
            options = {
                "num_warps": self.warps,
                "num_stages": 1,
                **never_spill(),
                **tile,
                **constants,
            }
            launch(kernel, programs * blocks, self.x, *counts, *arguments, **options)


class Work(NamedTuple):
    """The work of one program. All fields except the last are [1, ITEMS, 1]."""

    row: tl.tensor
    head: tl.tensor
    item: tl.tensor  # row * HEADS + head, int64
    live: tl.tensor
    piece: tl.tensor  # whether the item is a piece of a hub, and stores partial results
    owner: tl.tensor  # whether the item is a row, and writes that row's results
    begin: tl.tensor  # the slots to walk
    length: tl.tensor
    part: tl.tensor  # the index of a piece's partial result, or of the first that a row adds
    parts: tl.tensor  # the number of partial results that a row adds
    leads: tl.tensor  # whether it has the first block, and so writes the results without features
    block: tl.tensor  # which block of features the program has


@triton.jit
def _row_of(ptr: tl.tensor, rows: tl.tensor, slot: tl.tensor) -> tl.tensor:
    """The last row that begins at or before `slot`."""
    row = tl.zeros(slot.shape, tl.int32)
    left = rows
    while left > 1:
        half = left // 2
        row = tl.where(tl.load(ptr + row + half) <= slot, row + half, row)
        left -= half
    return row


@triton.jit
def locate(ptr: tl.tensor, counts: tl.tuple, ITEMS: tl.constexpr, HEADS: tl.constexpr) -> Work:
    rows, pieces, piece_programs, programs = counts
    program = tl.program_id(0) % programs
    is_piece = program < piece_programs
    program = tl.where(is_piece, program, program - piece_programs)
    place = program.to(tl.int64) * ITEMS + tl.arange(0, ITEMS)[None, :, None]
    head = (place % HEADS).to(tl.int32)
    live = place // HEADS < tl.where(is_piece, pieces, rows)
    row = tl.where(live, place // HEADS, 0).to(tl.int32)
    cut = tl.where(is_piece, row, 0) * SPAN
    if is_piece:
        row = _row_of(ptr, rows, cut)
    begin = tl.load(ptr + row)
    end = tl.load(ptr + row + 1)
    hub = end - begin > tl.where(pieces > 0, SPAN, 2**31 - 1)
    piece = place < tl.where(is_piece, pieces, 0).to(tl.int64) * HEADS
    owner = live & ~piece
    piece &= hub & (cut < end)
    live = owner | piece
    kept = tl.where(hub, -begin & (SPAN - 1), end - begin)  # a hub's slots before its first cut
    length = tl.where(live, tl.where(piece, tl.minimum(end - cut, SPAN), kept), 0)
    first = (begin + kept) // SPAN
    parts = tl.where(owner & hub, (end - 1) // SPAN + 1 - first, 0)
    part = tl.where(piece, place, first.to(tl.int64) * HEADS + head)
    item = row.to(tl.int64) * HEADS + head
    begin = tl.where(piece, cut, begin)
    block = tl.program_id(0) // programs
    leads = tl.broadcast_to(block, row.shape) == 0
    return Work(row, head, item, live, piece, owner, begin, length, part, parts, leads, block)


@triton.jit
def columns(block: tl.tensor, BLOCK: tl.constexpr) -> tl.tensor:
    """[1, BLOCK]. A lane takes 4 features of any type: 8 would need too many registers."""
    return block * BLOCK + tl.max_contiguous(tl.arange(0, BLOCK), min(BLOCK, 4))[None, :]


@triton.jit
def neighbors(col: tl.tensor, work: Work, done: tl.tensor, EDGES: tl.constexpr) -> tl.tuple:
    """The next slots after `done`, their columns, and which are live: [EDGES, ITEMS, 1] each."""
    offset = done + tl.arange(0, EDGES)[:, None, None]
    live = offset < work.length
    slot = work.begin + offset
    return slot, tl.load(col + slot, live, 0), live


@triton.jit
def _addresses(
    x: tl.tensor, index: tl.tensor, live: tl.tensor, column: tl.tensor, width: tl.tensor
) -> tl.tuple:
    """The addresses and mask for `read` and `write`, as [EDGES * ITEMS, BLOCK].

    With three axes, Triton 3.6 would spread its lanes over the edges rather than the items, and
    every sum over edges would then need shuffles.
    """
    at = x + tl.reshape(index, (index.numel, 1)).to(tl.int64) * width + column
    return at, tl.reshape(live, (index.numel, 1)) & (column < width)


@triton.jit
def read(
    x: tl.tensor, index: tl.tensor, live: tl.tensor, column: tl.tensor, width: tl.tensor
) -> tl.tensor:
    """x[index, column] in float32, and zero outside."""
    at, inside = _addresses(x, index, live, column, width)
    values = tl.load(at, inside, 0.0).to(tl.float32)
    return tl.reshape(values, (index.shape[0], index.shape[1], column.shape[1]))


@triton.jit
def read_weights(
    weight: tl.tensor, edge: tl.tensor, slot: tl.tensor, live: tl.tensor, column: tl.tensor,
    width: tl.tensor, head_width: tl.tensor,
) -> tl.tensor:  # fmt: skip
    """The slots' weights: one for each, or with a `head_width`, that of each column's head."""
    index = tl.load(edge + slot, live, 0)
    if head_width is None:
        weights = tl.load(weight + index, live, 0.0)
    else:
        weights = read(weight, index, live, column // head_width, width // head_width)
    return weights


@triton.jit
def write(
    x: tl.tensor,
    index: tl.tensor,
    live: tl.tensor,
    column: tl.tensor,
    width: tl.tensor,
    values: tl.tensor,
) -> None:
    at, inside = _addresses(x, index, live, column, width)
    tl.store(at, tl.reshape(values, at.shape).to(x.dtype.element_ty), inside)


@triton.jit
def over_edges(values: tl.tensor) -> tl.tensor:
    return tl.sum(values, 0, keep_dims=True)


@triton.jit
def next_parts(work: Work, done: tl.tensor, EDGES: tl.constexpr, HEADS: tl.constexpr) -> tl.tuple:
    """The places of a row's next partial results after `done`, and which are live."""
    offset = done + tl.arange(0, EDGES)[:, None, None]
    return work.part + offset.to(tl.int64) * HEADS, offset < work.parts


@triton.jit
def whole_sum(
    total: tl.tensor, partials: tl.tensor, work: Work, column: tl.tensor, width: tl.tensor,
    EDGES: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    """For one head: stores a piece's `total`, and adds to a row's `total` those of its pieces."""
    write(partials, work.part, work.piece, column, width, total)
    for done in range(0, tl.max(work.parts), EDGES):
        part, live = next_parts(work, done, EDGES, 1)
        total += over_edges(read(partials, part, live, column, width))
    return total
