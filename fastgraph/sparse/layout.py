"""Features with leading batch axes, [..., N, F], laid out as the [N, width] that kernels take."""

import math

from torch import Tensor

from ..backends import stored
from ..checks import check_floats
from ..graph import Graph, GraphLike


def node_features(op: str, x: Tensor, graph: GraphLike) -> Tensor:
    """`x`, checked. If it is [B, N, F] and the graph spans all B N nodes, it becomes [B N, F]."""
    check_floats(op, "x", x)
    if x.dim() < 2:
        raise ValueError(f"{op}: x must have shape [..., N, F], got {list(x.shape)}")
    if x.dim() == 3 and isinstance(graph, Graph) and graph.size[0] == x.shape[0] * x.shape[1]:
        return x.flatten(0, 1)
    return x


def fold(x: Tensor) -> Tensor:
    """[..., N, F] as [N, width], in a type that the back end reads."""
    if x.dim() > 2:
        x = x.movedim(-2, 0).reshape(x.shape[-2], math.prod(x.shape[:-2]) * x.shape[-1])
    return stored(x)


def unfold(y: Tensor, like: Tensor) -> Tensor:
    """Undoes `fold(like)`, for a result that may have another number of nodes."""
    if like.dim() > 2:
        y = y.reshape(y.shape[0], *like.shape[:-2], like.shape[-1]).movedim(0, -2)
    return y if y.dtype == like.dtype else y.to(like.dtype)
