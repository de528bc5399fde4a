"""Starts a Triton kernel on its tensors' device, and on that device's current stream."""

from typing import Any

import torch
import triton
from torch import Tensor


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def power_of_two(n: int) -> int:
    """The least power of two that is at least `n`."""
    return 1 << max(n - 1, 0).bit_length()


def scratch(like: Tensor, *shape: int) -> Tensor:
    """An uninitialised float32 tensor on the device of `like`, for a kernel's temporary results."""
    return like.new_empty(shape, dtype=torch.float32)


def never_spill() -> dict[str, int]:
    """Launch options for a kernel that needs many registers.

    Without an explicit limit, NVIDIA's assembler spills a few registers to fit one more warp. AMD
    has no such option.
    """
    return {} if torch.version.hip else {"maxnreg": 255}


def launch(kernel: Any, programs: int, like: Tensor, *arguments: Any, **constants: Any) -> None:
    """Launches `programs` instances of `kernel` on the device of `like`.

    The grid is one-dimensional, because CUDA limits the other two axes to 65,535.
    """
    if like.is_cpu and not triton.knobs.runtime.interpret:
        raise ValueError(
            "the triton back end takes GPU tensors, got one on the CPU: move it, unset "
            "FASTGRAPH_BACKEND, or set TRITON_INTERPRET=1"
        )
    constants.setdefault("enable_fp_fusion", True)  # set explicitly: Triton's default may change
    if not programs:
        return
    if like.is_cuda and like.get_device() != torch.cuda.current_device():
        with torch.cuda.device(like.get_device()):
            kernel[(programs,)](*arguments, **constants)
    else:
        kernel[(programs,)](*arguments, **constants)
