"""The scaled Laplacian 2L/λ - I, as an `Operator`."""

import math
from numbers import Real

import torch
from torch import Tensor

from ...checks import checked_positive
from ...dispatch import accumulator, may_be_any
from ..aggregate.degree import degrees, inverse_power, weighted_degree_scale
from ..aggregate.edges import dot_ends
from ..aggregate.groups import spread
from ..aggregate.operator import Operator


def _scale(
    op: str, lambda_max: Tensor | float, batch: Tensor | None, like: Tensor
) -> Tensor | float:
    """2/λ: a number, a scalar tensor, or one value per node."""
    if isinstance(lambda_max, Real):
        if not 0 < float(lambda_max) < math.inf:
            raise ValueError(f"{op}: lambda_max must be positive and finite, got {lambda_max}")
        return 2 / float(lambda_max)
    values = torch.as_tensor(lambda_max).to(like.device, accumulator(like.dtype)).flatten()
    scale = 2 / checked_positive(op, "lambda_max", values)
    if scale.shape[0] == 1:
        return scale[0]
    if batch is None:
        raise ValueError(f"{op}: {scale.shape[0]} values of lambda_max need a batch vector")
    return spread(f"{op}: batch, which indexes lambda_max", scale, batch)


def _largest(*entries: Tensor) -> Tensor:
    """The largest of all `entries`, and at least 0."""
    return torch.cat([*entries, entries[0].new_zeros(1)]).max()


def _off_diagonal(adjacency: Operator, row_scale: Tensor | None, col_scale: Tensor) -> Tensor:
    """[capacity]: the Laplacian's entry for each edge."""
    rows = torch.ones_like(col_scale) if row_scale is None else row_scale
    scales = dot_ends(rows[:, None], col_scale[:, None], adjacency.with_factors())
    return scales * adjacency.weight


def _degrees(adjacency: Operator, dtype: torch.dtype, kind: str, absolute: bool) -> Tensor:
    """[N]: the out-degrees, or if `kind` is "mean", the mean of the in- and out-degrees."""
    outgoing = degrees(adjacency.t(), dtype, absolute)
    return outgoing if kind == "out" else (outgoing + degrees(adjacency, dtype, absolute)) / 2


def scaled_laplacian(
    op: str,
    adjacency: Operator,
    like: Tensor,
    normalization: str | None,
    degree: str,
    lambda_max: Tensor | float | None,
    batch: Tensor | None,
    absolute_degrees: bool,
) -> Operator:
    """2L/λ - I, where L is the Laplacian of `adjacency`, for features such as `like`.

    The rules are PyG's. A node's degree counts its outgoing edges, "rw" divides an edge by the
    degree of its source, an edge takes the λ of its source's graph, and the default λ is twice the
    largest entry of L. The other arguments are as for `chebyshev_basis`.
    """
    dtype, weight = accumulator(like.dtype), adjacency.weight
    row_scale: Tensor | None = None
    if normalization == "sym" and degree == "out" and weight is not None:  # L = I - D^-½ A D^-½
        row_scale, col_scale = weighted_degree_scale(adjacency.t(), absolute_degrees)
    elif normalization == "sym":
        row_scale = inverse_power(_degrees(adjacency, dtype, degree, absolute_degrees), 0.5)
        col_scale = -row_scale
    elif normalization == "rw":  # L = I - A D^-1
        col_scale = -inverse_power(_degrees(adjacency, dtype, degree, absolute_degrees), 1)
    else:  # L = D - A
        diagonal = _degrees(adjacency, dtype, degree, absolute_degrees)
        col_scale = torch.full_like(diagonal, -1)

    # Only a negative weight can put the largest entry off the diagonal.
    signed = weight is not None and not absolute_degrees and may_be_any(weight < 0)
    if lambda_max is None and normalization is not None and not signed:
        return adjacency.with_factors(weight, row_scale, col_scale)  # with λ = 2 the diagonal is 0
    if normalization is not None:
        diagonal = torch.ones_like(col_scale)
    if lambda_max is not None:
        scale = _scale(op, lambda_max, batch, like)
    else:
        others = [_off_diagonal(adjacency, row_scale, col_scale)] if signed else []
        largest = _largest(diagonal, *others)
        scale = 1 / largest.masked_fill(largest == 0, torch.inf)
    return adjacency.with_factors(weight, row_scale, col_scale * scale, diagonal * scale - 1)
