"""Per-edge computations shared by the attention kernels.

A kernel loops over the edges of a source or of a target. That node's tensors have the shape
[1, ITEMS, 1] and its neighbours' have [EDGES, ITEMS, 1], so by broadcasting the same formulas work
in both directions. An item is one head of one node.

A head wider than BLOCK is split between several programs, and each of them computes the full dot
products in a loop over blocks. For a narrower head that loop runs once, and the compiler merges its
loads with the identical ones in the kernel.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import triton
import triton.language as tl
from torch import Tensor

from ..aggregate.triton_walk import COUNTS, Walk, Work, columns, read
from .terms import HEAD_STRIDE, MIX_A, MIX_B, dropout_boost, dropout_threshold

WIDEST = 2048  # columns in a block: 8 for each thread of 8 warps
SIZES = (*COUNTS, "capacity", "loops")
_MIX_A, _MIX_B, _HEAD_STRIDE = tl.constexpr(MIX_A), tl.constexpr(MIX_B), tl.constexpr(HEAD_STRIDE)


class Inputs(NamedTuple):
    """`AttentionInputs` of `csrc/attention/attention.h`. In a kernel, the tensors are pointers."""

    value: Any
    source: Any
    target: Any
    edge: Any
    query: Any
    key: Any
    att: Any
    edge_key: Any
    edge_value: Any
    seed: Any
    slope: float
    dot_scale: float
    threshold: float  # dropout * 2^24 rounded down, which is exact in float32
    boost: float  # 1 / (1 - dropout)


Options = tuple[float, float, bool, float]  # slope, scale, self loops and dropout


def gather_inputs(terms: Sequence[Any], seed: Tensor | None, options: Options) -> Inputs:
    slope, scale, _, dropout = options
    numbers = (slope, scale, dropout_threshold(dropout), dropout_boost(dropout))
    return Inputs._make((*terms, seed, *map(float, numbers)))


def head_constants(walk: Walk) -> dict[str, Any]:
    # Fused multiply-adds are off, because they could round a logit differently in two kernels. For
    # a huge logit, exp(logit - maximum) would then be far from 1 at the maximum itself.
    return {"HEADS": walk.heads, "WIDTH": walk.width, "enable_fp_fusion": False}


class End(NamedTuple):
    item: tl.tensor  # node * HEADS + head
    live: tl.tensor


class Edges(NamedTuple):
    source: End
    target: End
    live: tl.tensor
    head: tl.tensor
    id: tl.tensor
    place: tl.tensor  # id * HEADS + head


@triton.jit
def has_loop(work: Work, loops: tl.tensor) -> tl.tensor:
    """1 for a row that gets an added self loop, else 0. The loop comes after the row's edges."""
    return (work.owner & (work.row < loops)).to(tl.int32)


@triton.jit
def next_edges(
    csr: tl.tuple, work: Work, done: tl.tensor, capacity: tl.tensor, loops: tl.tensor,
    EDGES: tl.constexpr, HEADS: tl.constexpr, INCOMING: tl.constexpr,
) -> Edges:  # fmt: skip
    _, col, edge = csr
    offset = done + tl.arange(0, EDGES)[:, None, None]
    stored = offset < work.length
    node = tl.where(stored, tl.load(col + work.begin + offset, stored, 0), work.row)
    added = offset < work.length + has_loop(work, loops)
    live = tl.where(stored, (node != work.row) | (work.row >= loops), added)
    id = tl.load(edge + work.begin + offset, stored, 0).to(tl.int64)
    id = tl.where(stored, id, work.row.to(tl.int64) + capacity)
    near, far = End(work.item, work.live), End(node.to(tl.int64) * HEADS + work.head, live)
    if INCOMING:
        edges = Edges(far, near, live, work.head, id, id * HEADS + work.head)
    else:
        edges = Edges(near, far, live, work.head, id, id * HEADS + work.head)
    return edges


@triton.jit
def own_columns(work: Work, WIDTH: tl.constexpr, BLOCK: tl.constexpr) -> tl.tensor:
    return columns(work.block if WIDTH > BLOCK else 0, BLOCK)


@triton.jit
def features(x: tl.tensor, end: End, column: tl.tensor, WIDTH: tl.constexpr) -> tl.tensor:
    return read(x, end.item, end.live, column, WIDTH)


@triton.jit
def leaky_slope(inputs: Inputs, z: tl.tensor) -> tl.tensor:
    return tl.where(z > 0, 1.0, inputs.slope)


@triton.jit
def _sent(
    nodes: tl.tensor, added: tl.tensor, edges: Edges, column: tl.tensor, WIDTH: tl.constexpr
) -> tl.tensor:
    """The source's row of `nodes`, plus the edge's row of `added` if there is such an array."""
    rows = features(nodes, edges.source, column, WIDTH)
    if added is not None:
        rows += read(added, edges.place, edges.live, column, WIDTH)
    return rows


@triton.jit
def values_of(inputs: Inputs, edges: Edges, column: tl.tensor, WIDTH: tl.constexpr) -> tl.tensor:
    return _sent(inputs.value, inputs.edge_value, edges, column, WIDTH)


@triton.jit
def keys_of(inputs: Inputs, edges: Edges, column: tl.tensor, WIDTH: tl.constexpr) -> tl.tensor:
    """GATv2's keys are its values."""
    nodes = inputs.value if inputs.key is None else inputs.key
    return _sent(nodes, inputs.edge_key, edges, column, WIDTH)


@triton.jit
def preactivation(
    inputs: Inputs, edges: Edges, column: tl.tensor, WIDTH: tl.constexpr
) -> tl.tensor:
    """The input of the leaky ReLU: [EDGES, ITEMS, 1] for GAT, [EDGES, ITEMS, BLOCK] for GATv2."""
    if inputs.query is not None:
        z = keys_of(inputs, edges, column, WIDTH)
        z += features(inputs.query, edges.target, column, WIDTH)
    elif inputs.source is None:
        z = tl.load(inputs.edge + edges.place, edges.live, 0.0)
    else:
        z = tl.load(inputs.source + edges.source.item, edges.source.live, 0.0)
        z += tl.load(inputs.target + edges.target.item, edges.target.live, 0.0)
        if inputs.edge is not None:
            z += tl.load(inputs.edge + edges.place, edges.live, 0.0)
    return z


@triton.jit
def att_of(inputs: Inputs, head: tl.tensor, column: tl.tensor, WIDTH: tl.constexpr) -> tl.tensor:
    return read(inputs.att, head, head >= 0, column, WIDTH)


@triton.jit
def logits(inputs: Inputs, edges: Edges, WIDTH: tl.constexpr, BLOCK: tl.constexpr) -> tl.tensor:
    """[EDGES, ITEMS, 1], and -inf where there is no edge."""
    if inputs.query is None:
        z = preactivation(inputs, edges, 0, WIDTH)
        logit = z * leaky_slope(inputs, z)
    else:
        logit = tl.zeros(edges.live.shape, tl.float32)
        for block in range((WIDTH + BLOCK - 1) // BLOCK):
            column = columns(block, BLOCK)
            if inputs.key is None:
                z = preactivation(inputs, edges, column, WIDTH)
                terms = z * leaky_slope(inputs, z) * att_of(inputs, edges.head, column, WIDTH)
            else:
                terms = keys_of(inputs, edges, column, WIDTH)
                terms *= features(inputs.query, edges.target, column, WIDTH)
            logit += tl.sum(terms, 2, keep_dims=True)
        if inputs.key is not None:
            logit *= inputs.dot_scale
    return tl.where(edges.live, logit, float("-inf"))


@triton.jit
def statistics(stats: tl.tensor, work: Work, HEADS: tl.constexpr) -> tl.tuple:
    """Pointers to a target's peak (its largest logit) and scale (1 / the softmax's denominator)."""
    peak = stats + work.row.to(tl.int64) * (2 * HEADS) + work.head
    return peak, peak + HEADS


@triton.jit
def _mix(x: tl.tensor) -> tl.tensor:
    x = (x ^ (x >> 16)) * _MIX_A
    x = (x ^ (x >> 15)) * _MIX_B
    return x ^ (x >> 16)


@triton.jit
def dropped(inputs: Inputs, edges: Edges, values: tl.tensor) -> tl.tensor:
    """Applies dropout to `values`: dropped edges get 0, and the others are scaled up."""
    if inputs.seed is not None:
        bits = _mix(edges.id.to(tl.uint32) ^ tl.load(inputs.seed).to(tl.uint32))
        bits += tl.load(inputs.seed + 1).to(tl.uint32) + edges.head.to(tl.uint32) * _HEAD_STRIDE
        kept = (_mix(bits) >> 8).to(tl.float32) >= inputs.threshold
        values *= tl.where(kept, inputs.boost, 0.0)
    return values


@triton.jit
def as_returned(inputs: Inputs, edges: Edges, values: tl.tensor) -> tl.tensor:
    """Applies dropout to `values` for GAT and GATv2, which return their weights after dropout."""
    if inputs.key is None:
        values = dropped(inputs, edges, values)
    return values
