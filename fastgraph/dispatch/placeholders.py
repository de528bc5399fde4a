"""Placeholder tensors, which have a shape and an autograd node before their values are computed.

`ops/messages` builds its deferred tensors on these.
"""

import contextlib
import copy
import weakref
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from .backends import on_gpu_kernels
from .modes import needs_plain_torch, outside_inference_mode

_TRACERS = [getattr(torch._C._TorchDispatchModeKey, key) for key in ("FAKE", "PROXY", "FUNCTIONAL")]


def may_defer() -> bool:
    """Whether placeholders can be used: no compiler, tracer or function transform is active."""
    if torch.compiler.is_compiling() or needs_plain_torch():
        return False
    return not torch._C._len_torch_dispatch_stack() or all(
        torch._C._get_dispatch_mode(key) is None for key in _TRACERS
    )


def has_compiled_part(module: torch.nn.Module) -> bool:
    """Whether a submodule is compiled or scripted. Such code cannot take placeholders."""
    return any(
        isinstance(part, torch.jit.ScriptModule)
        or "_orig_mod" in part._modules
        or part._compiled_call_impl is not None
        or is_compiled(part.forward)
        for child in module.children()
        for part in child.modules()
    )


def is_compiled(function: Any) -> bool:
    return hasattr(function, "_torchdynamo_orig_callable")


def is_on_host(x: Tensor) -> bool:
    """Whether `x` is a CPU tensor that runs on the CPU kernels, and not on an emulated GPU."""
    return x.is_cpu and not on_gpu_kernels(x)


def torch_state() -> tuple[Any, ...]:
    """A snapshot of the settings that affect an op's result or its autograd record.

    The first element is the grad mode.
    """
    return (
        torch.is_grad_enabled(),
        torch._C._is_fwd_grad_enabled(),  # off inside an `autograd.Function`, unlike in `no_grad`
        torch._C._autograd._top_saved_tensors_default_hooks(False),  # type: ignore[attr-defined]
        torch._C._is_any_autocast_enabled()
        and (torch._C._dispatch_tls_local_exclude_set().raw_repr(), *_autocast_types()),
        may_defer(),
    )


def _autocast_types() -> tuple[torch.dtype, ...]:
    return torch.get_autocast_dtype("cpu"), torch.get_autocast_dtype("cuda")


def no_torch_function() -> Any:
    """A context that disables every `TorchFunctionMode`."""
    return torch._C.DisableTorchFunction()


class Placeholder(Tensor):
    """A tensor with no memory yet.

    A `TorchFunctionMode` is expected to intercept the ops on it. If an op reaches the dispatcher
    anyway, for example from C++, `resolve` is called first to compute the values.
    """

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    @staticmethod
    def __new__(cls: Any, shape: Sequence[int], dtype: torch.dtype, device: torch.device) -> Any:
        self = Tensor._make_wrapper_subclass(cls, shape, dtype=dtype, device=device)
        torch._C._set_throw_on_mutable_data_ptr(self)  # or C++ code would get a null pointer
        return self

    def resolve(self) -> None:
        """Subclasses compute the values and pass them to `fill`, unless that is already done."""
        raise NotImplementedError

    def fill(self, values: Tensor) -> None:
        """Makes this tensor share the memory of `values`. Its autograd node does not change."""
        with torch._C._DisableTorchDispatch():
            self.data = values.detach()

    def can_become(self) -> bool:
        """Whether `become` is possible: no C++ owner and no weak reference holds this tensor."""
        return self._use_count() == 1 and not weakref.getweakrefs(self)  # type: ignore[attr-defined]

    def become(self, other: Tensor) -> None:
        """Swaps `other` into this Python object, in place. Nothing else may refer to `other`."""
        attributes = self.__dict__
        torch.utils.swap_tensors(self, other)
        self.__dict__ = attributes | self.__dict__

    @contextlib.contextmanager
    def computing_values(self) -> Iterator[None]:
        """A context for computing this tensor's values, with autograd, autocast and modes off."""
        inference = contextlib.nullcontext() if self.is_inference() else outside_inference_mode()
        no_autocast, no_transforms = torch._C._DisableAutocast, torch._C._DisableFuncTorch
        with no_torch_function(), inference, torch.no_grad(), no_autocast(), no_transforms():
            yield

    @classmethod
    def __torch_dispatch__(  # type: ignore[override]
        cls, func: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        with no_torch_function():
            for leaf in torch.utils._pytree.tree_leaves((args, kwargs)):
                if isinstance(leaf, Placeholder):
                    leaf.resolve()
            with torch._C._DisableTorchDispatch():
                return func(*args, **kwargs)

    # torch refuses the methods below on a subclass, or would read memory that does not exist yet.
    # `detach` goes through `__torch_dispatch__`, so it computes the values and gives a real tensor.

    def _ordinary(self) -> Tensor:
        return self.detach().requires_grad_(self.requires_grad)

    def data_ptr(self) -> int:
        return self._ordinary().data_ptr()

    def numpy(self, *, force: bool = False) -> Any:
        return self._ordinary().numpy(force=force)

    def tolist(self) -> Any:
        return self._ordinary().tolist()

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self._ordinary().__reduce_ex__(protocol)

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        return copy.deepcopy(self._ordinary(), memo)

    def __repr__(self, *, tensor_contents: Any = None) -> str:  # type: ignore[override]
        return repr(self._ordinary())
