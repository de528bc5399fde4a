"""Nearest neighbours as an `edge_index`, with the signatures of PyG's functions."""

from typing import Any

import torch
from torch import Tensor

from ...checks import check_floats, check_option
from ...dispatch import require
from ...graph import Graph
from ...graph.neighbors import neighbor_graph
from .edges import check_hints, coordinates, edge_list, query_row
from .op import find_neighbors


def _nearest(
    op: str,
    x: Tensor,
    y: Any,
    k: int,
    batch_x: Tensor | None,
    batch_y: Tensor | None,
    metric: str,
    skip_self: bool = False,
) -> Tensor:
    """[queries, at most k]: the rows of `x` nearest to each row of `y`, padded with -1."""
    check_floats(op, "x", x)
    check_floats(op, "the queries", y, like=x)
    if x is y and batch_x is batch_y:
        return find_neighbors(
            op, x.detach(), None, k, metric, batch_x, None, skip_self, trim=True
        ).index
    return find_neighbors(op, y.detach(), x.detach(), k, metric, batch_y, batch_x, trim=True).index


def _metric(op: str, cosine: bool, metric: str | None) -> str:
    if cosine:
        check_option(op, "metric, with cosine=True,", metric, (None, "cosine"))
    return "cosine" if cosine else metric or "euclidean"


def nearest_graph(
    x: Tensor,
    y: Tensor,
    k: int,
    batch_x: Tensor | None = None,
    batch_y: Tensor | None = None,
    *,
    metric: str = "euclidean",
    op: str = "nearest_graph",
) -> Graph:
    """`knn`'s edges as a `Graph` without weights. Unlike `knn`, it does not wait for a GPU.

    Args:
        x, y: The candidates [N, D] and the queries [M, D], or B clouds of each, as [B, N, D] and
            [B, M, D].
        k: Neighbours per query. A query with fewer candidates gets fewer edges.
        batch_x, batch_y: [N] and [M], each point's graph, in any order.
        metric: "euclidean", "cosine" or "dot".
        op: The name that error messages start with.

    Returns:
        A `Graph` with an edge to each point of `y` from each of its k nearest points of `x`.
    """
    index = _nearest(op, x, y, k, batch_x, batch_y, metric)
    return neighbor_graph(index, x.flatten(0, -2).shape[0])


def knn(
    x: Tensor,
    y: Tensor,
    k: int,
    batch_x: Tensor | None = None,
    batch_y: Tensor | None = None,
    cosine: bool = False,
    num_workers: int = 1,
    batch_size: int | None = None,
    *,
    metric: str | None = None,
) -> Tensor:
    """For each row of `y` [M, D], the k nearest rows of `x` [N, D], exactly.

    Args:
        x, y: The candidates and the queries. They may be integers, or [N] for points on a line.
        k: Neighbours per query. A query with fewer candidates gets fewer edges.
        batch_x, batch_y: [N] and [M], each point's graph, in any order.
        cosine: Short for `metric="cosine"`.
        num_workers, batch_size: Accepted as in PyG, and ignored. The search uses torch's threads.
        metric: "euclidean", the default, "cosine" or "dot".

    Returns:
        [2, E] int64: indices into `y`, then into `x`. Best first, with ties to the lower index.
    """
    check_hints("knn", num_workers, batch_size)
    metric = _metric("knn", cosine, metric)
    x, y = coordinates(x, y, metric=metric)
    return edge_list(_nearest("knn", x, y, k, batch_x, batch_y, metric), 0)


def knn_graph(
    x: Tensor,
    k: int,
    batch: Tensor | None = None,
    loop: bool = False,
    flow: str = "source_to_target",
    cosine: bool = False,
    num_workers: int = 1,
    batch_size: int | None = None,
    *,
    metric: str | None = None,
) -> Tensor:
    """Connects each point to its k nearest points, exactly.

    Args:
        x: [N, D] points. They may be integers, or [N] for points on a line.
        k: Neighbours per point. A point with fewer candidates gets fewer edges.
        batch: [N], each point's graph, in any order. A point searches only its own graph.
        loop: Whether a point is a candidate for itself.
        flow: "source_to_target" puts the neighbours in row 0, and "target_to_source" in row 1.
        cosine: Short for `metric="cosine"`.
        num_workers, batch_size: Accepted as in PyG, and ignored. The search uses torch's threads.
        metric: "euclidean", the default, "cosine" or "dot".

    Returns:
        An `edge_index` [2, E] of int64. Each point's edges are best first, with ties to the lower
        index.
    """
    op = "knn_graph"
    check_hints(op, num_workers, batch_size)
    row, metric = query_row(op, flow), _metric(op, cosine, metric)
    (x,) = coordinates(x, metric=metric)
    if isinstance(batch, Tensor) and isinstance(x, Tensor):
        batch = batch.to(x.device)
    return edge_list(_nearest(op, x, x, k, batch, batch, metric, skip_self=not loop), row)


def nearest(
    x: Tensor, y: Tensor, batch_x: Tensor | None = None, batch_y: Tensor | None = None
) -> Tensor:
    """For each point, the nearest point of a second set: out[i] = argmin_j ‖x[i] - y[j]‖.

    Args:
        x, y: [N, D] and [M, D]. They may be integers, or [N] and [M] for points on a line.
        batch_x, batch_y: [N] and [M], each point's graph, in any order.

    Returns:
        [N] int64, rows of `y`, with ties to the lower index. It raises `ValueError` if a point of
        `x` is not finite, or its graph has no finite point in `y`.
    """
    x, y = coordinates(x, y)
    check_floats("nearest", "x", x, ("N", "D"))
    check_floats("nearest", "y", y, ("M", x.shape[1]), like=x)
    index = _nearest("nearest", y, x, 1, batch_y, batch_x, "euclidean")[:, 0]
    rule = "nearest: no row of x may be NaN or infinite, or lack a finite row of y in its graph"
    row = torch.arange(index.shape[0], device=index.device)
    # Adding this zero makes the result depend on the check, so that a compiler keeps the check.
    return index + (require(row, index >= 0, "ValueError", rule) - row)
