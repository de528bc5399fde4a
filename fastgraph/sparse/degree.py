"""Degrees, and the powers of them that normalise a graph."""

import torch
from torch import Tensor

from ..backends import accumulator, use_reference
from ..graph import Csr
from .operator import Operator, step
from .recurrence import propagate


def neighbor_counts(adjacency: Operator, like: Tensor) -> Tensor:
    """[rows]: the number of edges in each row, in the accumulator type of `like`."""
    dtype, pattern = accumulator(like.dtype), adjacency.pattern
    if isinstance(pattern, Csr) and not adjacency.skip_loops:
        return pattern.ptr.diff().to(dtype)
    return step(adjacency.with_factors(), like.new_ones(pattern.cols, 1, dtype=dtype)).squeeze(1)


def degrees(adjacency: Operator, like: Tensor) -> Tensor:
    """[rows]: sums of absolute weights, so that a negative weight gives no NaN."""
    weight = adjacency.weight
    if weight is None:
        return neighbor_counts(adjacency, like)
    if weight.requires_grad or use_reference(weight):
        # Unlike `abs`, this leaves a weight of zero its gradient.
        weight = torch.where(weight < 0, -weight, weight)
    else:
        weight = weight.abs()
    ones = weight.new_ones(adjacency.pattern.cols, 1)
    return propagate(adjacency.with_factors(weight), ones).squeeze(1)


def inverse_power(degree: Tensor, power: float) -> Tensor:
    """degree^-power, and 0 where the degree is 0, with a finite gradient there."""
    return degree.masked_fill(degree == 0, torch.inf).pow(-power)
