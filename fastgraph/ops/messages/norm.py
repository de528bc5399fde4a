"""Batch norm of source[j] + target[i] over all edges, computed from sums over the nodes."""

from typing import Any

import torch
from torch import Tensor

from ...dispatch import can_wait
from ..aggregate import aggregate
from .edges import SOURCE, TARGET
from .forms import Form, Sum, Total

# The variance is var(source) + var(target) + 2 cov. If it is less than this fraction of the first
# two, cancellation has made it inaccurate, and torch's batch norm runs on the edges instead.
_MIN_FRACTION = 1 / 256


def _moments(x: Sum) -> tuple[list[Tensor | None], Tensor, Tensor] | None:
    """Returns the two centred terms, and the mean [F] and variance [F] of `x` over the edges.

    Returns None if the variance would be inaccurate.
    """
    edges, centred = x.edges, []
    mean: Any = 0
    squares: Any = 0
    for side in (SOURCE, TARGET):
        term = x.terms[side]
        if term is not None:
            share = edges.degrees(side).to(x.dtype).unsqueeze(1) / edges.count
            middle = (share * term).sum(0)
            term = term - middle
            mean, squares = mean + middle, squares + (share * term * term).sum(0)
        centred.append(term)
    source, target = centred
    if source is None or target is None:
        return centred, mean, squares  # type: ignore[return-value]
    variance = squares + (target * aggregate(source, edges.graph)).sum(0) * (2 / edges.count)
    return (centred, mean, variance) if (variance >= _MIN_FRACTION * squares).all() else None  # type: ignore[return-value]


def batch_norm(
    x: Form,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Form | None:
    """The rule for `torch.nn.functional.batch_norm`. It updates the running statistics too."""
    given = [t for t in (running_mean, running_var, weight, bias) if t is not None]
    if not isinstance(x, Sum | Total) or len(x.row) != 1 or x.dtype.itemsize < 4 or eps <= 0:
        return None
    if any(isinstance(t, Form) or t.dtype != x.dtype or t.shape != x.row for t in given):
        return None
    x, edges = x.as_sum().separable(), x.edges
    tracked = running_mean is not None and running_var is not None
    if x.edge is not None or edges.count < 2 or not (training or tracked):
        return None
    if training:
        if not can_wait(edges.graph.incoming.col) or (moments := _moments(x)) is None:
            return None
        (source, target), mean, variance = moments
        offset = None
        if tracked:
            with torch.no_grad():
                running_mean.lerp_(mean, momentum)  # type: ignore[union-attr]
                running_var.lerp_(variance * (edges.count / (edges.count - 1)), momentum)  # type: ignore[union-attr]
    else:
        source, target, offset, variance = x.source, x.target, running_mean, running_var  # type: ignore[assignment]
    edges.log.fused.append("batch norm on nodes")
    scale = (variance + eps).rsqrt()
    scale = scale if weight is None else scale * edges.snapshot(weight)

    def finish(term: Tensor) -> Tensor:
        term = term if offset is None else term - offset
        return term * scale if bias is None else torch.addcmul(bias, term, scale)

    if target is None:
        return Sum(edges, finish(source))  # type: ignore[arg-type]
    return Sum(edges, None if source is None else source * scale, finish(target))
