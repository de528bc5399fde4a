"""Input validation. Every error message names the op, the broken rule and the offending value."""

import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .dispatch import require, size_condition_holds
from .dispatch.sizes import MAX_SIZE, is_size, is_within

FLOAT_TYPES = (torch.float32, torch.float64, torch.float16, torch.bfloat16)
_INTEGERS = (torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8)


def _check_tensor(
    op: str, name: str, x: Any, kind: str, dtypes: Sequence[torch.dtype], like: Tensor | None
) -> None:
    if not isinstance(x, Tensor):
        raise TypeError(f"{op}: {name} must be a tensor, got {type(x).__name__}")
    if x.layout != torch.strided:
        raise ValueError(f"{op}: {name} must be a dense tensor, got {x.layout}")
    if x.dtype not in dtypes:
        raise ValueError(f"{op}: {name} must have {kind} type, got {x.dtype}")
    if like is not None and x.device != like.device:
        raise ValueError(f"{op}: {name} must be on {like.device}, got {x.device}")


def _check_shape(op: str, name: str, x: Tensor, shape: Sequence[int | str]) -> None:
    sizes = x.shape
    fits = len(sizes) == len(shape)
    for axis, want in enumerate(shape):
        fits = fits and (type(want) is str or size_condition_holds(want == sizes[axis]))
    if not fits:
        wanted = ", ".join(str(size) for size in shape)
        raise ValueError(f"{op}: {name} must have shape [{wanted}], got {list(x.shape)}")


def check_floats(
    op: str, name: str, x: Any, shape: Sequence[int | str] | None = None, like: Tensor | None = None
) -> None:
    """Checks that `x` is a float tensor of this shape, on the same device as `like`.

    A string in `shape`, such as "N", matches any size and appears in the error message.
    """
    _check_tensor(op, name, x, "a floating-point", FLOAT_TYPES, like)
    if shape is not None:
        _check_shape(op, name, x, shape)


def check_integers(
    op: str, name: str, x: Any, shape: Sequence[int | str], like: Tensor | None = None
) -> None:
    """Checks that `x` is an integer tensor of this shape, on the same device as `like`."""
    _check_tensor(op, name, x, "an integer", _INTEGERS, like)
    _check_shape(op, name, x, shape)


def check_count(op: str, name: str, value: Any, least: int = 0) -> int:
    """Returns `value` as an integer, after checking that `least` <= value <= `MAX_SIZE`."""
    if not is_size(value):
        try:
            value = operator.index(value)
        except TypeError:
            raise ValueError(f"{op}: {name} must be an integer, got {value!r}") from None
    if not is_within(value, least):
        raise ValueError(f"{op}: {name} must be between {least} and {MAX_SIZE}, got {value}")
    return value


def check_option(op: str, name: str, value: Any, options: Sequence[Any]) -> None:
    if value not in options:
        listed = ", ".join(repr(option) for option in options)
        raise ValueError(f"{op}: {name} must be one of {listed}, got {value!r}")


def checked_positive(op: str, name: str, x: Tensor) -> Tensor:
    """Returns `x`, after checking that every element is positive and finite.

    Use the returned tensor: `torch.compile` removes a check whose result is unused.
    """
    rule = f"{op}: {name} must be positive and finite"
    return require(x, (x > 0) & x.isfinite(), "ValueError", rule)


def checked_indices(op: str, index: Tensor, size: int) -> Tensor:
    """Returns `index`, after checking that every element lies in [0, size).

    Use the returned tensor: `torch.compile` removes a check whose result is unused.
    """
    rule = op + ": node indices must be in [0, {limit})"
    return require(index, (index >= 0) & (index < size), "IndexError", rule, size)
