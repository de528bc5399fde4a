"""Input checks and `edge_index` output, for the functions that have PyG's signatures."""

from typing import Any

import torch
from torch import Tensor

from ...checks import check_count, check_option
from ...dispatch import SHAPES_ONLY, primitive
from ...dispatch.eager import from_values

_EXACT = 2**24  # float32 holds every integer up to this


def check_hints(op: str, num_workers: int, batch_size: int | None) -> None:
    """Checks PyG's two performance options, which are otherwise ignored."""
    check_count(op, "num_workers", num_workers)
    if batch_size is not None:
        check_count(op, "batch_size", batch_size)


def query_row(op: str, flow: str) -> int:
    """The row of an `edge_index` that holds the queries. The other row holds their neighbours."""
    check_option(op, "flow", flow, ("source_to_target", "target_to_source"))
    return 1 if flow == "source_to_target" else 0


def _float32_is_exact(sets: list[Tensor], metric: str) -> bool:
    """Whether float32 holds these integers exactly, and every partial sum of their scores."""
    rows = [x.flatten(0, -2) for x in sets if x.numel()]
    if not rows or any(x.shape[1] != rows[0].shape[1] or x.device != rows[0].device for x in rows):
        return True  # there is nothing to round, or the search will refuse these sets
    low, high = torch.cat([x.long() for x in rows]).aminmax(dim=0)
    size = torch.maximum(-low.double(), high.double())
    reach = {"euclidean": high.double() - low.double(), "dot": size}.get(metric, 0 * size)
    return bool((size.max() <= _EXACT) & (reach.square().sum() <= _EXACT))


def coordinates(*sets: Any, metric: str = "euclidean") -> list[Any]:
    """Sets of points as PyG takes them: integers too, and [N] for points on a line.

    Integers become float32 if that rounds no score, as in a voxel grid, and otherwise float64.
    """
    if not all(isinstance(x, Tensor) and x.dim() > 0 for x in sets):
        return list(sets)  # the search will report what is wrong
    if len(sets) == 2 and sets[0] is sets[1]:
        return coordinates(sets[0], metric=metric) * 2
    points = [x[:, None] if x.dim() == 1 else x for x in sets]
    integers = [x for x in points if not (x.is_floating_point() or x.is_complex())]
    if not integers:
        return points
    exact = from_values(integers[0], lambda: _float32_is_exact(integers, metric), False)
    dtype = torch.float32 if exact else torch.float64
    return [x if x.is_floating_point() or x.is_complex() else x.to(dtype) for x in points]


def _plain_edge_list(index: Tensor, query_row: int) -> Tensor:
    queries = torch.arange(index.shape[0], device=index.device).unsqueeze(1).expand_as(index)
    edges = torch.stack([index, queries] if query_row else [queries, index]).flatten(1)
    return edges.index_select(1, (index.flatten() >= 0).nonzero().squeeze(1))


@primitive(_plain_edge_list)
def edge_list(kernels: Any, index: Tensor, query_row: int) -> Tensor:
    """A search's `index` [Q, k] as [2, E], without the padding, and with the queries in one row."""
    if kernels is SHAPES_ONLY:
        return index.new_empty(2, torch.library.get_ctx().new_dynamic_size())
    index = index.contiguous()
    edges = index.new_empty(2, kernels.edge_list(index, None, None))
    kernels.edge_list(index, edges[query_row], edges[1 - query_row])
    return edges
