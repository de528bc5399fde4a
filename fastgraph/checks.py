"""Checks of users' input. Every message names the op, the rule and the value."""

import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .backends import exporting, on_gpu_kernels, use_reference
from .primitive import SHAPES_ONLY, primitive

MAX_SIZE = 2**31 - 1024  # nodes, edges and k: indices are 32 bits wide, with room to round up

_FLOATS = (torch.float32, torch.float64, torch.float16, torch.bfloat16)
_INTEGERS = (torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8)


def _holds(condition: Any) -> bool:
    """`condition` on sizes. Where a compiler cannot know them, the compiled code asserts it."""
    if not torch.compiler.is_compiling():
        return condition
    from torch.fx.experimental.symbolic_shapes import guard_or_true  # slow, and loaded by now

    if not guard_or_true(condition):
        return False
    torch._check(condition)
    return True


def is_known(size: int) -> bool:
    """Whether code may branch on `size`. A compiler cannot know one that depends on the data."""
    if not torch.compiler.is_compiling():
        return True
    from torch.fx.experimental.symbolic_shapes import guard_or_false

    return guard_or_false(size > 1) or guard_or_false(size <= 1)


def smaller(a: Any, b: Any) -> Any:
    """The smaller of two sizes. They are symbols when compiled, and tensors when traced."""
    if torch.jit.is_tracing():
        return torch.minimum(torch.as_tensor(a), torch.as_tensor(b))
    return torch.sym_min(a, b) if torch.compiler.is_compiling() else min(a, b)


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


def _check_shape(op: str, name: str, x: Tensor, shape: Sequence[int | str] | None) -> None:
    if shape is None:
        return
    sizes = x.shape
    fits = len(sizes) == len(shape)
    for want, got in zip(shape, sizes, strict=False):
        fits = fits and (isinstance(want, str) or _holds(want == got))
    if not fits:
        wanted = ", ".join(str(size) for size in shape)
        raise ValueError(f"{op}: {name} must have shape [{wanted}], got {list(x.shape)}")


def check_floats(
    op: str, name: str, x: Any, shape: Sequence[int | str] | None = None, like: Tensor | None = None
) -> None:
    """`x` is a float tensor of this shape (a letter stands for any size), on `like`'s device."""
    _check_tensor(op, name, x, "a floating-point", _FLOATS, like)
    _check_shape(op, name, x, shape)


def check_integers(
    op: str, name: str, x: Any, shape: Sequence[int | str], like: Tensor | None = None
) -> None:
    """`x` is an integer tensor of this shape, on `like`'s device."""
    _check_tensor(op, name, x, "an integer", _INTEGERS, like)
    _check_shape(op, name, x, shape)


def check_count(op: str, name: str, value: Any, least: int = 0) -> int:
    """`value` as an integer, which must lie between `least` and the size limit."""
    if not torch.compiler.is_compiling() and type(value) is int and least <= value <= MAX_SIZE:
        return value
    if not isinstance(value, (int, torch.SymInt)) and not (exporting() and torch.is_tensor(value)):
        try:
            value = operator.index(value)
        except TypeError:
            raise ValueError(f"{op}: {name} must be an integer, got {value!r}") from None
    if exporting():  # export keeps sizes unbounded
        return value
    if not _holds((least <= value) & (value <= MAX_SIZE)):
        raise ValueError(f"{op}: {name} must be between {least} and {MAX_SIZE}, got {value}")
    return value


def check_option(op: str, name: str, value: Any, options: Sequence[Any]) -> None:
    if value not in options:
        listed = ", ".join(repr(option) for option in options)
        raise ValueError(f"{op}: {name} must be one of {listed}, got {value!r}")


def is_eager() -> bool:
    """Whether this call is only run, not recorded, so that it may branch on values and sizes."""
    return not (torch.compiler.is_compiling() or exporting())


def on_cpu_kernels(x: Tensor) -> bool:
    """Whether a shortcut that only the CPU back ends have may serve `x`. A compiler has its own."""
    return is_eager() and not (use_reference(x) or on_gpu_kernels(x))


def can_wait(x: Tensor) -> bool:
    """Whether the host may read `x`: not while a CUDA graph is being captured."""
    return not (x.is_cuda and torch.cuda.is_current_stream_capturing())


@primitive
def _require_positive(kernels: Any, x: Tensor, what: str) -> Tensor:
    if kernels is not SHAPES_ONLY:
        good = (x > 0) & x.isfinite()
        if not can_wait(x):
            torch._assert_async(good.all(), f"{what} must be positive and finite")
        elif not good.all():
            raise ValueError(f"{what} must be positive and finite, got {x[~good][0].item()}")
    return x.new_ones(())


def checked_positive(op: str, name: str, x: Tensor) -> Tensor:
    """`x`, if all of it is positive. Use the result: a compiler deletes a check that is unused."""
    return x if exporting() else x * _require_positive(x.detach(), f"{op}: {name}")
