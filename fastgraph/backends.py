"""Finds the back ends, and picks the one that serves a call.

A back end is an object with one function per primitive: `topk`, `step`, `edge_dot`, `row_max`,
`row_max_backward`, `attention` and `attention_backward`. The headers in `csrc/` are their
contracts. The CPU back ends add those of `csrc/graph`, `linear` and `norm`, which torch does well
enough elsewhere.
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
from torch.autograd import forward_ad

from . import sources

CPU_BACKENDS = ("avx512", "avx2", "sse2", "neon")  # best first
GPU_BACKENDS = ("cuda", "triton")
BACKENDS = (*CPU_BACKENDS, *GPU_BACKENDS, "reference")


class BackendError(RuntimeError):
    """A back end cannot run here. The message says why, and what to do."""


class StaleExtension(BackendError):
    """No other back end stands in for this one: whoever changed its sources wants to run them."""


def _extension(name: str) -> ModuleType:
    fix = "run `pip install .` in the fastgraph checkout"
    try:
        module = importlib.import_module(name)
    except ImportError as error:
        raise BackendError(f"the extension {name} cannot be imported ({error}): {fix}") from error
    in_checkout = (sources.CSRC / "common" / "bind.h").is_file()
    if in_checkout and module.fingerprint != sources.fingerprint(name):
        if Path(module.__file__ or "").parent == sources.CSRC.parent:  # it hides an installed one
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
    """The kernels of a back end, or a `BackendError`."""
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


def _forced() -> str:
    # A layer asks this many times, and `os.environ` takes a microsecond to find a name missing.
    if b"FASTGRAPH_BACKEND" not in os.environb._data:  # type: ignore[attr-defined]
        return ""
    name = os.environ["FASTGRAPH_BACKEND"]
    if name and name not in BACKENDS:
        raise ValueError(f"FASTGRAPH_BACKEND must be one of {', '.join(BACKENDS)}, got {name!r}")
    return name


def backend(device: torch.device | str = "cpu") -> str:
    """The name of the back end that serves tensors on `device`, such as "avx512" or "cuda".

    The environment variable `FASTGRAPH_BACKEND` forces one.
    """
    kind = torch.device(device).type
    name = _forced()
    if name == "reference" or kind not in ("cpu", "cuda"):
        return "reference"
    if not name or (kind == "cuda" and name in CPU_BACKENDS):
        return _best(kind)
    load(name)
    return name


def kernels_for(x: Tensor) -> Any:
    """The kernels that serve `x`, or None where only the reference does."""
    name = _best("cpu") if x.is_cpu and not _forced() else backend(x.device)
    return None if name == "reference" else load(name)


def on_gpu_kernels(x: Tensor) -> bool:
    """Whether `x` goes to CUDA or Triton, which take CPU tensors too when they are emulated."""
    return x.is_cuda or _forced() in GPU_BACKENDS


def exporting() -> bool:
    """Whether the call is being recorded for a runtime that has none of our kernels."""
    return torch.compiler.is_exporting() or torch.jit.is_tracing()


def use_reference(x: Tensor) -> bool:
    """Whether an op on `x` runs as plain torch. Every op asks this, and only this."""
    return (
        _forced() == "reference"
        or not (x.is_cpu or x.is_cuda)
        or (x.dtype == torch.float64 and on_gpu_kernels(x))
        or exporting()
        or torch._C._are_functorch_transforms_active()
        or forward_ad._current_level >= 0
    )


def backward_by_reference(grad: Tensor) -> bool:
    """Whether a backward must be plain torch: under `create_graph`, it is differentiated too."""
    return torch.is_grad_enabled() or use_reference(grad) or _grads_are_batched()


def _grads_are_batched() -> bool:
    """Whether `is_grads_batched` is at work, as in a vectorised Jacobian. It has its own vmap."""
    return not torch.compiler.is_compiling() and torch._C._dispatch_tls_is_dispatch_key_included(
        "VmapMode"
    )


def accumulator(dtype: torch.dtype) -> torch.dtype:
    """The type of sums, scores and edge weights that go with features of type `dtype`."""
    return torch.float64 if dtype == torch.float64 else torch.float32


def stored(x: Tensor) -> Tensor:
    """`x` in a type that its back end reads: only the GPU kernels read half precision."""
    if x.element_size() == 2 and (use_reference(x) or not on_gpu_kernels(x)):
        return x.float()
    return x
