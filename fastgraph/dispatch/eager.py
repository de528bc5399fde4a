"""Optimisations that need concrete sizes or values, and so are skipped in compiled code."""

from collections.abc import Callable
from typing import TypeVar

import torch
from torch import Tensor

from .modes import can_inspect, is_recorded

R = TypeVar("R")


def min_if_eager(count: int, size: Callable[[], int]) -> int:
    """min(count, size()) in eager mode. Otherwise `count`, because the size may be symbolic."""
    return count if is_recorded() else min(count, size())


def from_values(x: Tensor, compute: Callable[[], R], otherwise: R) -> R:
    """Returns `compute()` if the values of `x` can be read, and `otherwise` if they cannot.

    `compute` reads those values, so on a GPU it synchronises with the device.
    """
    return compute() if can_inspect(x) else otherwise


def in_chunks(compute: Callable[[slice], Tensor], size: int, each: int, dim: int) -> Tensor:
    """Calls `compute` on consecutive slices of `size` rows, and concatenates along `dim`.

    This bounds temporary memory, given that one row needs `each` elements.
    """
    if is_recorded():  # a Python loop would specialise the compiled code to this size
        return compute(slice(None))
    rows = max((1 << 24) // max(each, 1), 1)
    return torch.cat([compute(slice(i, i + rows)) for i in range(0, size or 1, rows)], dim)


def fill_rows(x: Tensor, mask: Tensor, row: Tensor) -> None:
    """Sets x[mask] = row in place, for `mask` [N] and `row` [1, ...], without waiting for a GPU."""
    if mask.is_cpu:  # writes only the selected rows
        x[mask] = row
    else:
        torch.where(mask.view(-1, *[1] * (x.dim() - 1)), row, x, out=x)
