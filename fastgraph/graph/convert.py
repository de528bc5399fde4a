"""Converts edge lists to and from sparse matrices, and reads PyG's `EdgeIndex`."""

from typing import Any

import torch
from torch import Tensor


def is_sparse(x: Tensor) -> bool:
    return x.layout != torch.strided


def stated_size(edge_index: Any) -> tuple[int | None, int | None]:
    """The numbers of sources and targets if `edge_index` is a PyG `EdgeIndex` that has them."""
    is_subclass = type(edge_index) is not Tensor and hasattr(type(edge_index), "sparse_size")
    return edge_index.sparse_size() if is_subclass else (None, None)


def plain_indices(edge_index: Any) -> Any:
    """The ordinary tensor inside a PyG `EdgeIndex`, or `edge_index` itself."""
    is_subclass = type(edge_index) is not Tensor and hasattr(type(edge_index), "as_tensor")
    return edge_index.as_tensor() if is_subclass else edge_index


def read_sparse(op: str, matrix: Any) -> tuple[Tensor, Tensor, tuple[int, int]]:
    """The indices [2, E], float values [E, ...] and shape of a sparse matrix."""
    is_torch = isinstance(matrix, Tensor) and is_sparse(matrix)
    if not (is_torch or hasattr(matrix, "tocoo")):
        raise TypeError(f"{op}: expected a sparse matrix, got {type(matrix).__name__}")
    if len(matrix.shape) - (matrix.dense_dim() if is_torch else 0) != 2:
        raise ValueError(f"{op}: a sparse matrix must have 2 dimensions, got {list(matrix.shape)}")
    if is_torch:
        entries = matrix.to_sparse_coo().coalesce()
        index, values = entries.indices(), entries.values()
    else:
        entries = matrix.tocoo()
        index = torch.stack([torch.tensor(entries.row), torch.tensor(entries.col)])
        values = torch.tensor(entries.data)
    if not (values.is_floating_point() or values.is_complex()):
        values = values.to(torch.get_default_dtype())
    return index, values, (matrix.shape[0], matrix.shape[1])


def to_torch(
    edge_index: Tensor, weight: Tensor | None, size: tuple[int, int], layout: torch.layout
) -> Tensor:
    if weight is None:
        weight = torch.ones(edge_index.shape[1], device=edge_index.device)
    shape = (*size, *weight.shape[1:])
    matrix = torch.sparse_coo_tensor(edge_index, weight, shape, check_invariants=False).coalesce()
    return matrix if layout == torch.sparse_coo else matrix.to_sparse(layout=layout)


def to_scipy(edge_index: Tensor, weight: Tensor | None, size: tuple[int, int]) -> Any:
    from scipy import sparse  # here, so that importing fastgraph imports only torch

    weight = torch.ones(edge_index.shape[1]) if weight is None else weight.detach()
    weight = weight.to(torch.promote_types(weight.dtype, torch.float32))
    return sparse.csr_array((weight.cpu().numpy(), tuple(edge_index.cpu().numpy())), shape=size)
