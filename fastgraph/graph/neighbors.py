"""Builds a `Graph` from the result of a neighbour search, without waiting for a GPU.

A query "chooses" the neighbours that the search found for it, and is one of their "choosers".
`NeighborGraphArgs` in `csrc/graph/graph.h` gives the order of the edges.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..checks import check_count
from ..dispatch import SHAPES_ONLY, contiguous, primitive, stable_sort
from ..dispatch.modes import outside_inference_mode
from .graph import Graph
from .pattern import Csr, note_longest_rows, sort_into_rows


class ScoredGraph(NamedTuple):
    graph: Graph  # padded, and without weights
    score: Tensor  # [capacity]: the score of each edge's pair, and 0 in a dead slot
    # [capacity]: ½ for a symmetric edge that only one end chose, 0 in a dead slot, and otherwise 1
    share: Tensor


def _inverse(order: Tensor) -> Tensor:
    return order.scatter(0, order, torch.arange(order.shape[0], device=order.device))


def _first_equal(key: Tensor) -> Tensor:
    """For each key, the position of its first occurrence, if it occurs at most twice."""
    keys, order = stable_sort(key)
    place = torch.arange(key.shape[0], device=key.device)
    previous = (place - 1).clamp_min(0)
    first = torch.where(keys.index_select(0, previous) == keys, previous, place)
    return order.scatter(0, order, order.index_select(0, first))


def _plain(
    index: Tensor, score: Tensor | None, cols: int, symmetric: bool, most_choosers: int
) -> tuple[Tensor, ...]:
    rows = index.shape[0]
    col = index.flatten()
    row = torch.arange(rows, device=index.device)[:, None].expand_as(index).flatten()
    live, value = col >= 0, None if score is None else score.flatten()
    entry = torch.arange(col.shape[0], device=col.device)
    whole = live
    if symmetric:  # list each edge in both directions, and drop the second of any duplicates
        opposite = torch.cat([entry + col.shape[0], entry])
        row, col, live = torch.cat([row, col]), torch.cat([col, row]), torch.cat([live, live])
        value = None if value is None else torch.cat([value, value])
        entry = torch.arange(col.shape[0], device=col.device)
        first = _first_equal(torch.where(live, row * rows + col, -1))
        live, reverse = live & (first == entry), first.index_select(0, opposite)
        whole = live & (reverse != opposite)

    ptr, col, origin = sort_into_rows(row, col, live, rows)
    origin, edge = origin.long(), entry.int()
    if symmetric:
        reverse = torch.where(live, reverse, entry).index_select(0, origin)
        transposed = ptr.clone(), col.clone(), _inverse(origin).index_select(0, reverse).int()
    else:
        transposed = Csr(ptr, col, edge, cols).t()[:3]
    if value is None:
        return ptr, col, edge, *transposed, *_no_scores(index)
    share = (live.to(value.dtype) + whole.to(value.dtype)) / 2
    values = (x.index_select(0, origin) for x in (torch.where(live, value, 0), share))
    return ptr, col, edge, *transposed, *values


def _no_scores(like: Tensor) -> tuple[Tensor, Tensor]:
    return like.new_empty(0, dtype=torch.float32), like.new_empty(0, dtype=torch.float32)


@primitive(_plain)
def _neighbor_graph(
    kernels: Any,
    index: Tensor,
    score: Tensor | None,
    cols: int,
    symmetric: bool,
    most_choosers: int,
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor]:
    """The arrays of a CSR and of its transpose, then each slot's score and share."""
    capacity = (2 if symmetric else 1) * index.numel()
    lengths = (index.shape[0] + 1, capacity, capacity, cols + 1, capacity, capacity)
    out: Any = [index.new_empty(length, dtype=torch.int32) for length in lengths]
    out += _no_scores(index) if score is None else [score.new_empty(capacity) for _ in range(2)]
    kernels.neighbor_graph(*contiguous(index, score), symmetric, *out)
    if kernels is not SHAPES_ONLY:
        in_row = most_choosers if symmetric else index.shape[1]
        note_longest_rows(out[0], in_row, most_choosers)
        note_longest_rows(out[3], most_choosers, in_row)
    return tuple(out)


def scored_graph(
    index: Tensor,
    score: Tensor | None,
    sources: int,
    symmetric: bool = False,
    most_choosers: int | None = None,
) -> ScoredGraph:
    """As `neighbor_graph`, with the search's `score` [Q, k] moved to the graph's slots.

    If `symmetric`, which needs Q sources, each edge has its reverse too, exactly once. The
    transpose then has the same slots, and its `edge` is the slot of each edge's reverse.

    `most_choosers` is the number of queries that could have chosen any one source, which in a batch
    of point clouds is fewer than Q. It lets a GPU skip the search for very long rows.
    """
    most_choosers = index.shape[0] if most_choosers is None else most_choosers
    check_count("Graph", "the number of edges", (2 if symmetric else 1) * index.numel())
    with outside_inference_mode():
        out = _neighbor_graph(index, score, sources, symmetric, most_choosers)
    incoming = Csr(out[0], out[1], out[2], sources)
    outgoing = Csr(out[3], out[4], out[5], index.shape[0])
    return ScoredGraph(Graph.from_csr(incoming, outgoing, padded=True), out[6], out[7])


def neighbor_graph(index: Tensor, sources: int) -> Graph:
    """The graph with an edge from each source in `index[i]` to target i, in that order.

    Args:
        index: [Q, k] int64, not checked. Each row has distinct sources, padded at its end with -1.
        sources: The number of sources.
    """
    return scored_graph(index, None, sources).graph
