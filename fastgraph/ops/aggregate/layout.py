"""Features of any shape, laid out as the [nodes, width] that kernels take."""

import math

import torch
from torch import Tensor

from ...checks import check_floats
from ...dispatch import to_kernel_dtype
from ...graph import Csr, Graph, GraphLike


def node_features(op: str, x: Tensor, graph: GraphLike) -> Tensor:
    """`x`, checked. If it is [B, N, F] and the graph spans all B N nodes, it becomes [B N, F]."""
    check_floats(op, "x", x)
    if x.dim() < 2:
        raise ValueError(f"{op}: x must have shape [..., N, F], got {list(x.shape)}")
    if x.dim() == 3 and isinstance(graph, Graph) and graph.size[0] == x.shape[0] * x.shape[1]:
        return x.flatten(0, 1)
    return x


def _is_flat(x: Tensor, axis: int) -> bool:
    return x.dim() == 2 and axis in (0, -2)


def common_type(first: Tensor, *others: Tensor | None) -> torch.dtype:
    """The type that torch would give to a sum of these tensors."""
    dtype = first.dtype
    for x in others:
        if x is not None and x.dtype != dtype:
            dtype = torch.promote_types(dtype, x.dtype)
    return dtype


def readable(x: Tensor, dtype: torch.dtype | None = None) -> Tensor:
    """`x` converted to `dtype`, or to float32 if the kernels cannot read that type."""
    return to_kernel_dtype(x if dtype is None or x.dtype == dtype else x.to(dtype), bfloat16=True)


def fold(x: Tensor, axis: int = -2, dtype: torch.dtype | None = None) -> Tensor:
    """Reshapes `x`, whose nodes lie along `axis`, to [nodes, width], in a `readable` type."""
    if not _is_flat(x, axis):
        x = x if axis == 0 else x.movedim(axis, 0)
        x = x.reshape(x.shape[0], math.prod(x.shape[1:]))
    return readable(x, dtype)


def unfold(y: Tensor, like: Tensor, axis: int = -2, dtype: torch.dtype | None = None) -> Tensor:
    """Undoes `fold(like, axis, dtype)`, for a result that may have another number of nodes."""
    if not _is_flat(like, axis):
        others = [size for d, size in enumerate(like.shape) if d != axis % like.dim()]
        y = y.reshape(y.shape[0], *others)
        y = y if axis == 0 else y.movedim(0, axis)
    dtype = like.dtype if dtype is None else dtype
    return y if y.dtype == dtype else y.to(dtype)


def without_dead_slots(graph: Graph) -> Graph:
    """The graph's edges with a capacity of exactly E, so that arrays [E, ...] need no padding.

    Nothing is copied, but for a padded graph this waits for a GPU.
    """
    if not graph.padded:
        return graph
    edges = graph.num_edges

    def live(pattern: Csr) -> Csr:
        ptr, col, edge, cols = pattern
        return Csr(ptr, col.narrow(0, 0, edges), edge.narrow(0, 0, edges), cols)

    outgoing = graph.outgoing
    return Graph.from_csr(live(graph.incoming), None if outgoing is None else live(outgoing))
