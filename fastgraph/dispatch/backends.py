"""Loads the back ends, and picks the one that runs a call.

A back end is an object with one function for each primitive that it has a kernel for. The headers
in `csrc/` specify what those functions compute.
"""

import ctypes
import functools
import importlib
import os
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from . import sources

CPU_BACKENDS = ("avx512", "avx2", "sse2", "neon")  # best first
GPU_BACKENDS = ("cuda", "triton")
BACKENDS = (*CPU_BACKENDS, *GPU_BACKENDS, "reference")
# The primitives whose CPU kernels read bfloat16.
BFLOAT16_ON_CPU: tuple[str, ...] = (
    *("step", "recurrence", "row_max", "row_max_backward", "edge_dot", "edge_add"),
    *("activation_sum", "activation_sum_backward"),
)


class BackendError(RuntimeError):
    """A back end cannot run here. The message says why, and what to do."""


class StaleExtension(BackendError):
    """The extension was built from sources that have changed since.

    No other back end is tried after this error, because that would hide the outdated build.
    """


def _extension(name: str) -> ModuleType:
    fix = "run `pip install .` in the fastgraph checkout"
    try:
        module = importlib.import_module(name)
    except ImportError as error:
        raise BackendError(f"the extension {name} cannot be imported ({error}): {fix}") from error
    in_checkout = (sources.CSRC / "common" / "bind.h").is_file()
    if in_checkout and module.fingerprint != sources.fingerprint(name):
        # An extension built in place shadows an installed one, so it must be rebuilt in place.
        if Path(module.__file__ or "").parent == sources.CSRC.parent:
            fix = "run `pip install -e .` in the fastgraph checkout"
        raise StaleExtension(f"the extension {name} was built from other sources: {fix}")
    return module


def _load_cpu(name: str) -> Any:
    module = _extension("_fastgraph_cpu")
    if name not in module.instruction_sets():
        raise BackendError(f"this processor cannot run the {name} kernels")
    suffix = "dylib" if sys.platform == "darwin" else "so"
    library = ctypes.CDLL(str(Path(torch.__file__).parent / "lib" / f"libtorch_cpu.{suffix}"))
    pool = (library.torch_parallel_for, library.torch_get_num_threads)
    return module.Kernels(name, *(ctypes.cast(f, ctypes.c_void_p).value for f in pool))


def _load_cuda() -> Any:
    from . import cuda

    if reason := cuda.why_unusable(lambda: _extension(cuda.MODULE)):
        raise BackendError(reason)
    return _extension(cuda.MODULE).Kernels(cuda.Runtime())


def _load_triton() -> Any:
    fix = "run `pip install 'triton>=3.6'`"
    try:
        triton = importlib.import_module("triton")
    except ImportError as error:
        raise BackendError(f"triton is not installed ({error}): {fix}") from error
    if tuple(int(part) for part in triton.__version__.split(".")[:2]) < (3, 6):
        raise BackendError(f"triton {triton.__version__} is too old: {fix}")
    if not (torch.cuda.is_available() or triton.knobs.runtime.interpret):
        raise BackendError("torch sees no GPU (TRITON_INTERPRET=1 runs the kernels on the CPU)")
    return importlib.import_module(".triton_backend", __package__)


@functools.cache
def load(name: str) -> Any:
    """Returns the kernels of a back end. Raises `BackendError` if it cannot run here."""
    if name in CPU_BACKENDS:
        return _load_cpu(name)
    return _load_cuda() if name == "cuda" else _load_triton()


def why_missing(name: str) -> str | None:
    """The reason that a back end cannot run here, or None if it can."""
    try:
        if name != "reference":
            load(name)
    except BackendError as error:
        return str(error)
    return None


@functools.cache
def _best(device_type: str) -> str:
    if device_type == "cpu":
        return _extension("_fastgraph_cpu").instruction_sets()[0]
    reasons = []
    for name in GPU_BACKENDS:
        try:
            load(name)
            return name
        except StaleExtension:
            raise
        except BackendError as error:
            reasons.append(f"{name}: {error}")
    raise BackendError(f"no GPU back end can run ({'; '.join(reasons)})")


def forced() -> str:
    """The back end that the user has asked for, or an empty string."""
    return os.environ.get("FASTGRAPH_BACKEND", "")


def _is_emulated(choice: str) -> bool:
    """Whether a forced GPU back end runs on CPU tensors, which it does only if there is no GPU."""
    return choice in GPU_BACKENDS and not torch.cuda.is_available()


def _name(device_type: str, choice: str) -> str:
    if choice and choice not in BACKENDS:
        raise ValueError(f"FASTGRAPH_BACKEND must be one of {', '.join(BACKENDS)}, got {choice!r}")
    if choice == "reference" or device_type not in ("cpu", "cuda"):
        return "reference"
    if not choice or (device_type == "cuda" and choice in CPU_BACKENDS):
        return _best(device_type)
    load(choice)
    if device_type == "cpu" and choice in GPU_BACKENDS and not _is_emulated(choice):
        return _best("cpu")
    return choice


def backend(device: torch.device | str = "cpu") -> str:
    """The name of the back end that runs ops on tensors of this device.

    Args:
        device: A `torch.device`, or a name such as "cpu" or "cuda".

    Returns:
        "avx512", "avx2", "sse2" or "neon" for a CPU, "cuda" or "triton" for a GPU, or "reference"
        (plain torch) for any other device. The environment variable `FASTGRAPH_BACKEND` overrides
        the choice.
    """
    return _name(torch.device(device).type, forced())


@functools.cache
def _backend_with_kernel(
    primitive: str, device_type: str, dtype: torch.dtype, choice: str
) -> str | None:
    """The name of the back end with a kernel for this primitive, device and dtype, or None."""
    name = _name(device_type, choice)
    if name in GPU_BACKENDS:
        reads = dtype != torch.float64
    else:
        reads = dtype != torch.float16 and (dtype != torch.bfloat16 or primitive in BFLOAT16_ON_CPU)
    return name if name != "reference" and reads and hasattr(load(name), primitive) else None


def kernels_with(primitive: str, device_type: str, dtype: torch.dtype, choice: str) -> Any:
    """The back end's kernels if they have `primitive` for such tensors, and otherwise None."""
    name = _backend_with_kernel(primitive, device_type, dtype, choice)
    return name and load(name)


def on_gpu_kernels(x: Tensor) -> bool:
    """Whether `x` goes to CUDA or Triton, which take CPU tensors too when they are emulated."""
    return x.is_cuda or _is_emulated(forced())
