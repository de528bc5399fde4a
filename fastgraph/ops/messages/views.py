"""The rules for ops that reshape or slice each row, whose results share their input's memory."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .forms import Cat, Form, Shape

_ALL = slice(None)


def _shape_after(func: Callable[..., Tensor], x: Form, *args: Any, **kwargs: Any) -> Shape:
    empty = torch.empty((), dtype=x.dtype, device="cpu").expand(x.shape)
    return tuple(func(empty, *args, **kwargs).shape)


def reshape(func: Callable[..., Tensor], x: Form, *args: Any, **kwargs: Any) -> Form | None:
    """The rule for `view`, `flatten`, `squeeze` and the like, if they leave the edge axis alone."""
    if not isinstance(x, Form) or any(
        isinstance(arg, torch.dtype | Tensor | Form) for arg in (*args, *kwargs.values())
    ):
        return None
    shape = _shape_after(func, x, *args, **kwargs)
    if shape[:1] != x.shape[:1]:
        return None
    return x.reshaped(lambda rows: rows.reshape(rows.shape[0], *shape[1:]), shape[1:])


def index(x: Form, key: Any) -> Form | None:
    """The rule for indexing that keeps all edges, such as x[:, :4] or x[..., None]."""
    if not (isinstance(x, Form) and type(key) is tuple and key):
        return None
    if not all(item is None or item is ... or type(item) is int or _is_slice(item) for item in key):
        return None
    axes = sum(item is not None and item is not ... for item in key)
    if not (key[0] == _ALL or (key[0] is ... and axes < len(x.shape))):
        return None
    row = _shape_after(Tensor.__getitem__, x, key)[1:]
    if 0 in row:
        return None
    if isinstance(x, Cat) and key[0] == _ALL and ... not in key and axes < len(x.shape):
        return Cat(*(index(part, key) for part in x.parts))  # type: ignore[arg-type]
    return x.reshaped(lambda rows: rows[key], row)


def _is_slice(item: Any) -> bool:
    parts = (item.start, item.stop, item.step) if type(item) is slice else (item,)
    return type(item) is slice and all(part is None or type(part) is int for part in parts)


def pieces(func: Callable[..., Any], x: Form, sizes: Any, dim: Any = 0) -> list[Any] | None:
    """Expresses a `chunk` or `split` as a list of indexing keys, one for each part."""
    dims = len(x.shape)
    if not isinstance(dim, int) or dim == 0 or not -dims < dim < dims:
        return None
    keys, start = [], 0
    for part in func(torch.empty(x.shape[dim], device="cpu"), sizes):
        keys.append((*[_ALL] * (dim % dims), slice(start, start := start + len(part))))
    return keys
