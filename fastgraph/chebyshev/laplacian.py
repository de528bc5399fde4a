"""The scaled Laplacian 2L/λ - I, as an `Operator`."""

import math
from numbers import Real

import torch
from torch import Tensor

from ..backends import accumulator
from ..checks import checked_positive
from ..sparse import Operator
from ..sparse.degree import degrees, inverse_power
from ..sparse.groups import spread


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


def scaled_laplacian(
    op: str,
    adjacency: Operator,
    like: Tensor,
    normalization: str | None,
    degree: str,
    lambda_max: Tensor | float | None,
    batch: Tensor | None,
) -> Operator:
    """PyG's rules: "rw" divides an edge by its source's degree, and λ is the source's too."""
    totals = degrees(adjacency.t(), like)
    if degree == "mean":
        totals = (totals + degrees(adjacency, like)) / 2
    scale = None if lambda_max is None else _scale(op, lambda_max, batch, like)
    row_scale = diagonal = None
    if normalization is None:  # L = D - A, whose eigenvalues are at most twice the largest degree
        if scale is None:
            scale = inverse_power(torch.cat([totals, totals.new_zeros(1)]).max(), 1)
        col_scale, diagonal = torch.full_like(totals, -1) * scale, totals * scale - 1
    else:  # L = I - D^-½ A D^-½, or I - A D^-1. With λ = 2 the diagonal cancels.
        inverse = inverse_power(totals, 0.5 if normalization == "sym" else 1)
        row_scale, col_scale = inverse if normalization == "sym" else None, -inverse
        if scale is not None:
            col_scale, diagonal = col_scale * scale, torch.ones_like(totals) * scale - 1
    return adjacency.with_factors(adjacency.weight, row_scale, col_scale, diagonal)
