"""Checks on tensor values that also work under compile, export, `vmap` and CUDA graph capture."""

from typing import Any

import torch
from torch import Tensor

from .modes import can_inspect, can_wait, exporting
from .primitive import LIBRARY

_ERRORS = {"IndexError": IndexError, "ValueError": ValueError}


def _require(good: Tensor, values: Tensor, error: str, rule: str, limit: int) -> Tensor:
    rule = rule.replace("{limit}", str(limit))
    if not can_wait(good):
        torch._assert_async(good.all(), rule)
    elif not good.all():
        raise _ERRORS[error](f"{rule}, got {values[~good][0].item()}")
    return values.new_zeros(())


def _require_of_batch(_: Any, dims: Any, good: Tensor, values: Tensor, *rest: Any) -> Any:
    return _OP(good.movedim(dims[0], 0), values.movedim(dims[1], 0), *rest), None


LIBRARY.define("require" + torch.library.infer_schema(_require, mutates_args=()))
LIBRARY.impl("require", _require, "CompositeExplicitAutograd")
torch.library.register_fake(
    "fastgraph::require", lambda _, values, *rest: values.new_zeros(()), lib=LIBRARY
)
torch.library.register_vmap("fastgraph::require", _require_of_batch, lib=LIBRARY)
_OP = torch.ops.fastgraph.require.default


def require(values: Tensor, good: Tensor, error: str, rule: str, limit: int = 0) -> Tensor:
    """Returns `values` if every element of the mask `good` is true, and raises an error otherwise.

    Use the returned tensor: `torch.compile` removes a check whose result is unused.

    Args:
        values: The tensor that is being checked.
        good: A boolean mask of the same shape.
        error: "IndexError" or "ValueError".
        rule: The message, to which the first bad value is appended.
        limit: Replaces "{limit}" in the message. It may be a symbolic size.
    """
    if exporting():  # an exported program cannot raise our errors, so fail by a bad index instead
        failures = (~good).long().sum().clamp_max(1).view(1)
        return values + values.new_zeros(1).index_select(0, failures)[0]
    if can_inspect(good):
        _require(good, values, error, rule, limit)
        return values
    return values + _OP(good, values.detach(), error, rule, limit)
