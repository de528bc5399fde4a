"""Detects torch's execution mode (eager, compile, export, `torch.func`), and adapts steps to it."""

import contextlib
import warnings
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

_is_key_included = torch._C._dispatch_tls_is_dispatch_key_included
_PRE_DISPATCH = torch._C.DispatchKey.PreDispatch
_BATCHED_GRADIENTS: Any = torch._C._parse_dispatch_key("VmapMode")  # as in a vectorised Jacobian
_NO_CONTEXT = contextlib.nullcontext()


def exporting() -> bool:
    """Whether the call is being exported or traced, so that it must not use our kernels."""
    if torch.compiler.is_compiling():
        # Not `is_exporting()`, which torch 2.11 replaces by True in every compiled function.
        return torch.compiler._is_exporting_flag
    return torch._C._is_tracing() or _is_key_included(_PRE_DISPATCH)


def needs_plain_torch() -> bool:
    """Whether export, `torch.func`, forward AD or batched gradients require plain torch ops."""
    return (
        exporting()
        or torch._C._are_functorch_transforms_active()
        or forward_ad._current_level >= 0
        or (not torch.compiler.is_compiling() and _is_key_included(_BATCHED_GRADIENTS))
    )


def is_recorded() -> bool:
    """Whether this call is being compiled or exported, so that its sizes may be symbolic."""
    return torch.compiler.is_compiling() or exporting()


def is_plain_eager() -> bool:
    """Whether this is an ordinary eager call: no compiler, tracer, transform or dispatch mode.

    Every op calls this first, so the checks above are inlined here for speed.
    """
    return not (
        torch.compiler.is_dynamo_compiling()
        or torch.compiler._is_compiling_flag
        or torch._C._len_torch_dispatch_stack()
        or torch._C._are_functorch_transforms_active()
        or forward_ad._current_level >= 0
        or torch._C._is_tracing()
        or _is_key_included(_PRE_DISPATCH)
        or _is_key_included(_BATCHED_GRADIENTS)
    )


def can_wait(x: Tensor) -> bool:
    """Whether the host may synchronise with `x`'s device. It may not during CUDA graph capture."""
    return not (x.is_cuda and torch.cuda.is_current_stream_capturing())


def can_inspect(x: Tensor) -> bool:
    """Whether Python code may read the values of `x`, branch on them, and cache the outcome."""
    return is_plain_eager() and type(x) is Tensor and not x.is_meta and can_wait(x)


def may_be_any(condition: Tensor) -> bool:
    """False if no element of `condition` is true, and that can be checked without a GPU wait."""
    return not (condition.is_cpu and can_inspect(condition)) or bool(condition.any())


def stream_of(x: Tensor) -> int:
    """The current CUDA stream of `x`'s device, or 0 if `x` is not on a GPU."""
    return torch._C._cuda_getCurrentRawStream(x.get_device()) if x.is_cuda else 0


def add_to(out: Tensor, addend: Tensor | None) -> Tensor:
    """Returns `out + addend`, in place if that is safe. The caller must own `out` exclusively."""
    if addend is None:
        return out
    if is_plain_eager() and out.dtype == addend.dtype and not out._is_view():
        return out.add_(addend)
    return out + addend


def outside_inference_mode() -> Any:
    """A context that leaves inference mode, so that autograd can later save tensors made in it."""
    if torch.compiler.is_dynamo_compiling() or not torch.is_inference_mode_enabled():
        return _NO_CONTEXT
    return torch.inference_mode(False)


def cacheable(x: Tensor, copy: bool = False) -> Tensor:
    """Returns `x` in a form that can be cached, and saved by autograd in a later call.

    Autograd cannot save an inference tensor, so one of those is cloned. `copy` always clones.
    """
    if torch.compiler.is_compiling():
        return x.clone() if copy else x
    if not (copy or x.is_inference()):
        return x
    recording = torch.is_grad_enabled()
    with outside_inference_mode(), torch.set_grad_enabled(recording):
        return x.clone()


def stable_sort(x: Tensor, dim: int = 0) -> tuple[Tensor, Tensor]:
    """The sorted values and their indices. Equal values keep their original order."""
    # ONNX export rejects `stable=True`, but ONNX's sort breaks ties by position anyway.
    if exporting() and torch.onnx.is_in_onnx_export():
        return x.sort(dim)
    return x.sort(dim=dim, stable=True)


def equal_ranges(keys: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
    """For each of `values`, the begin and end of the equal elements in the sorted `keys`."""
    if exporting() and torch.onnx.is_in_onnx_export():  # ONNX has no binary search
        return (keys < values[:, None]).sum(1), (keys <= values[:, None]).sum(1)
    return torch.searchsorted(keys, values), torch.searchsorted(keys, values, right=True)


def warn(message: str, stacklevel: int) -> None:
    """Issues a warning, except under `torch.compile`, where it would cause a graph break."""
    if not torch.compiler.is_compiling():
        warnings.warn(message, stacklevel=stacklevel + 1)
