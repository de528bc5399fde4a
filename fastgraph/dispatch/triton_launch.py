"""Starts a Triton kernel on its tensors' device, and on that device's current stream."""

from typing import Any

import torch
import triton
from torch import Tensor
from triton.compiler import CompiledKernel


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


def _specialization(arguments: tuple[Any, ...]) -> list[Any]:
    """For each run-time argument, all that Triton may specialise an NVIDIA kernel on."""
    traits: list[Any] = []
    for argument in arguments:
        kind = type(argument)
        if argument is None:
            traits.append(None)
        elif kind is int:  # whether it is 1, whether 16 divides it, and how many bits it needs
            traits.append((argument == 1, argument & 15 == 0, argument >> 31))
        elif isinstance(argument, Tensor):
            traits.append((argument.dtype, argument.data_ptr() & 15))
        elif kind is float:
            traits.append(float)
        elif isinstance(argument, tuple):
            traits.append((kind, *_specialization(argument)))
        else:
            traits.append(argument)
    return traits


class _CompiledVariants:
    """The compiled forms of one kernel that have been launched so far.

    For each launch Triton binds the arguments by name, and builds a string to look up the compiled
    kernel. That takes longer than a small kernel runs. This finds it by a cheaper key.
    """

    def __init__(self, kernel: Any) -> None:
        self.kernel, self.names = kernel, kernel.arg_names
        # The key needs the run-time parameters to come first, and then the constexpr ones.
        constexprs = (p.num for p in kernel.params if p.is_constexpr)
        self.run_time_count = next(constexprs, len(self.names))
        self.reusable = all(p.is_constexpr for p in kernel.params[self.run_time_count :])
        self.compiled: dict[Any, Any] = {}

    def launch(
        self, programs: int, device: int, arguments: tuple[Any, ...], keywords: dict[str, Any]
    ) -> None:
        count = self.run_time_count
        key = (device, *_specialization(arguments[:count]), arguments[count:], *keywords.items())
        if (found := self.compiled.get(key)) is not None:
            compiled, named = found
            compiled[programs, 1, 1](*arguments, *named)
            return
        compiled = self.kernel[(programs,)](*arguments, **keywords)
        # A compiled kernel takes every argument by position, so the call must have given them all.
        rest = self.names[len(arguments) :]
        complete = len(arguments) >= count and all(name in keywords for name in rest)
        if self.reusable and complete and isinstance(compiled, CompiledKernel):
            self.compiled[key] = compiled, [keywords[name] for name in rest]


_variants: dict[int, _CompiledVariants] = {}  # by id, because a kernel hashes its source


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
    device = like.get_device()
    if device >= 0 and device != torch.cuda.current_device():
        with torch.cuda.device(device):
            launch(kernel, programs, like, *arguments, **constants)
    elif torch.version.hip or type(kernel) is not triton.JITFunction:
        # On AMD Triton also specialises on a tensor's size, and its interpreter compiles nothing.
        kernel[(programs,)](*arguments, **constants)
    else:
        if id(kernel) not in _variants:
            _variants[id(kernel)] = _CompiledVariants(kernel)
        _variants[id(kernel)].launch(programs, device, arguments, constants)
