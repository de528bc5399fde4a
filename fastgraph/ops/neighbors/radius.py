"""The points within a distance, with the signatures of PyG's `radius` and `radius_graph`.

A radius search is a top-k search with a limit on the distance. Where the number of neighbours is
not bounded, or only loosely, k starts small and grows for the queries that fill it.
"""

import numbers
from typing import Any

import torch
from torch import Tensor

from ...checks import check_count, check_floats
from ...dispatch import accumulator
from ...dispatch.eager import from_values
from ...dispatch.sizes import MAX_SIZE
from .edges import check_hints, coordinates, edge_list, query_row
from .op import Sets, check_slots, checked_sets, useful_k
from .search import METRICS, search

_FIRST_K, _GROWTH = 64, 4
_EUCLIDEAN = METRICS.index("euclidean")


def _squared(op: str, r: Any, dtype: torch.dtype) -> float:
    """Checks r and returns r². A positive r gives a square that is positive in the scores' type."""
    r = r.item() if isinstance(r, Tensor) and r.numel() == 1 else r
    if not (isinstance(r, (int, float, numbers.Real)) and float(r) >= 0):
        raise ValueError(f"{op}: r must be a number that is not negative, got {r!r}")
    return max(float(r) * float(r), torch.finfo(accumulator(dtype)).tiny) if r else 0.0


def _search_again(sets: Sets, rows: Tensor, k: int, limit: float, skip_self: bool) -> Tensor:
    """[rows, k]: repeats the search for some of the queries.

    The kernels cannot skip a query's own row here, so this finds one more and removes that row.
    """
    base, base_batch = sets.candidates
    batch = None if sets.query_batch is None else sets.query_batch[rows]
    options = (1, k + skip_self, _EUCLIDEAN, False, limit)
    index = search(sets.query[rows], base, batch, base_batch, *options)[0]
    if not skip_self:
        return index
    past_self = (index[:, :k] == rows[:, None]).cummax(1).values
    return torch.where(past_self, index[:, 1:], index[:, :k])


def _join(parts: list[Tensor], queries: int, row: int) -> Tensor:
    """Merges edge lists that have no query in common into one, in the order of the queries."""
    degrees = [torch.bincount(part[row], minlength=queries) for part in parts]
    ends = torch.stack(degrees).sum(0).cumsum(0)
    edges = ends.new_empty(2, sum(part.shape[1] for part in parts))
    for part, degree in zip(parts, degrees, strict=True):
        shift = (ends - degree.cumsum(0))[part[row]]
        edges[:, shift + torch.arange(part.shape[1], device=part.device)] = part
    return edges


def _within(op: str, sets: Sets, r: Any, most: int | None, skip_self: bool, row: int) -> Tensor:
    """The `edge_index` of each query's `most` nearest within `r`, with the queries in `row`."""
    limit, queries = _squared(op, r, sets.query.dtype), sets.query.shape[0]
    most = MAX_SIZE if most is None else check_count(op, "max_num_neighbors", most)
    most = useful_k(sets, most, skip_self)
    k = from_values(sets.query, lambda: min(most, _FIRST_K), most)
    check_slots(op, queries, k)
    index = search(*sets, k, _EUCLIDEAN, skip_self, limit)[0]
    if k == most:
        return edge_list(index, row)

    rows = torch.arange(queries, device=index.device)
    parts: list[Tensor] = []
    while True:
        full = (index[:, -1] >= 0).nonzero().squeeze(1) if k < most else rows[:0]
        edges = edge_list(index.index_fill_(0, full, -1), row)
        if parts:
            edges[row] = rows[edges[row]]
        parts.append(edges)
        if len(full) == 0:
            return edges if len(parts) == 1 else _join(parts, queries, row)
        rows, k = rows[full], min(_GROWTH * k, most)
        check_slots(op, len(rows), k + skip_self)
        index = _search_again(sets, rows, k, limit, skip_self)


def radius(
    x: Tensor,
    y: Tensor,
    r: float,
    batch_x: Tensor | None = None,
    batch_y: Tensor | None = None,
    max_num_neighbors: int | None = 32,
    num_workers: int = 1,
    batch_size: int | None = None,
) -> Tensor:
    """For each row of `y` [M, D], the rows of `x` [N, D] that are closer than `r`, exactly.

    Args:
        x, y: The candidates and the queries. They may be integers, or [N] for points on a line.
        r: The radius. A point at exactly this distance is left out, as in PyG.
        batch_x, batch_y: [N] and [M], each point's graph, in any order.
        max_num_neighbors: A query keeps its nearest this many, or all of them for None.
        num_workers, batch_size: Accepted as in PyG, and ignored. The search uses torch's threads.

    Returns:
        [2, E] int64: indices into `y`, then into `x`. Nearest first, with ties to the lower index.
    """
    op = "radius"
    check_hints(op, num_workers, batch_size)
    x, y = coordinates(x, y)
    check_floats(op, "x", x, ("N", "D"))
    check_floats(op, "y", y, ("M", x.shape[1]), like=x)
    if x is y and batch_x is batch_y:
        sets = checked_sets(op, x.detach(), None, "euclidean", batch_x, None)
    else:
        sets = checked_sets(op, y.detach(), x.detach(), "euclidean", batch_y, batch_x)
    return _within(op, sets, r, max_num_neighbors, False, 0)


def radius_graph(
    x: Tensor,
    r: float,
    batch: Tensor | None = None,
    loop: bool = False,
    max_num_neighbors: int | None = 32,
    flow: str = "source_to_target",
    num_workers: int = 1,
    batch_size: int | None = None,
) -> Tensor:
    """Connects each point i to the points j with ‖x[i] - x[j]‖ < r, exactly.

    Args:
        x: [N, D] points. They may be integers, or [N] for points on a line.
        r: The radius. A point at exactly this distance is left out, as in PyG.
        batch: [N], each point's graph, in any order. A point searches only its own graph.
        loop: Whether a point is its own neighbour.
        max_num_neighbors: A point keeps its nearest this many, or all of them for None.
        flow: "source_to_target" puts the neighbours in row 0, and "target_to_source" in row 1.
        num_workers, batch_size: Accepted as in PyG, and ignored. The search uses torch's threads.

    Returns:
        An `edge_index` [2, E] of int64. Each point's edges are nearest first, with ties to the
        lower index.
    """
    op = "radius_graph"
    check_hints(op, num_workers, batch_size)
    row, (x,) = query_row(op, flow), coordinates(x)
    check_floats(op, "x", x, ("N", "D"))
    batch = batch.to(x.device) if isinstance(batch, Tensor) else batch
    sets = checked_sets(op, x.detach(), None, "euclidean", batch, None)
    return _within(op, sets, r, max_num_neighbors, not loop, row)
