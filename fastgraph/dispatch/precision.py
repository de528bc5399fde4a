"""Chooses the floating-point types in which each back end reads, multiplies and accumulates."""

import torch
from torch import Tensor

from .backends import on_gpu_kernels
from .modes import exporting, needs_plain_torch

_FAST_BFLOAT16 = torch.backends.cpu.get_cpu_capability() == "AVX512"


def accumulator(dtype: torch.dtype) -> torch.dtype:
    """The type of sums, scores and edge weights that go with features of type `dtype`."""
    return torch.float64 if dtype == torch.float64 else torch.float32


def to_kernel_dtype(x: Tensor, bfloat16: bool = False) -> Tensor:
    """Returns `x`, converted to float32 if it is in half precision and its kernels cannot read it.

    All GPU kernels read float16 and bfloat16. Pass `bfloat16=True` if this op's CPU kernels read
    bfloat16 too.
    """
    if x.element_size() > 2:
        return x
    reads = on_gpu_kernels(x) or (bfloat16 and x.dtype == torch.bfloat16)
    return x if reads and not needs_plain_torch() else x.float()


def is_autocast(x: Tensor) -> bool:
    """Whether autocast is enabled on `x`'s device."""
    return not x.is_meta and torch.is_autocast_enabled(x.device.type)


def product_type(x: Tensor) -> torch.dtype:
    """The type in which to multiply `x` by a matrix.

    On a CPU, torch's half-precision products can be twenty times slower than float32's.
    """
    if x.element_size() > 2 or not x.is_cpu or is_autocast(x) or exporting():
        return x.dtype
    return x.dtype if x.dtype == torch.bfloat16 and _FAST_BFLOAT16 else torch.float32


def double_if_supported(x: Tensor) -> Tensor:
    """Returns `x` in float64 where possible, so that long sequential sums stay accurate."""
    has_double = (x.is_cpu or x.is_cuda) and not exporting()
    return x.double() if has_double and x.is_floating_point() else x
