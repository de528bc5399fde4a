"""The dense products of `fastgraph.linear`, by a shorter way where they are tiny.

Calling our kernel and its backward from Python costs some 40 µs more than calling torch's. The
kernel wins that back only above about a million multiplications.
"""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from .. import linear as fused

_TINY = 2**19  # multiplications
_FEW_ROWS = 512  # beyond, a BLAS may split the weight gradient's sum, and its bits, by thread


def _is_tiny(x: Tensor, weight: Tensor) -> bool:
    """Also false for a mismatch, which `fastgraph.linear` reports."""
    return (
        not torch.compiler.is_compiling()  # a branch on the size would mean compiling again
        and x.dtype == weight.dtype
        and x.shape[-1:] == weight.shape[1:]
        and x.numel() * weight.shape[0] < _TINY
        and x.numel() <= _FEW_ROWS * weight.shape[1]
    )


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return (functional.linear if _is_tiny(x, weight) else fused.linear)(x, weight, bias)


def linear_each(x: Tensor, weights: Sequence[Tensor], bias: Tensor | None = None) -> list[Tensor]:
    if not _is_tiny(x, weights[0]):
        return fused.linear_each(x, weights, bias)
    return [functional.linear(x, w, None if p else bias) for p, w in enumerate(weights)]


def linear_sum(
    xs: Sequence[Tensor], weights: Sequence[Tensor], bias: Tensor | None = None
) -> Tensor:
    if not all(map(_is_tiny, xs, weights)):
        return fused.linear_sum(xs, weights, bias)
    out = functional.linear(xs[0], weights[0], bias)
    for x, weight in zip(xs[1:], weights[1:], strict=True):
        out = out + functional.linear(x, weight)
    return out
