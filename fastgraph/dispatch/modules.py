"""Decides whether a fused op may replace a call to a module, such as a `Linear`."""

from collections.abc import Sequence
from typing import Any

import torch
from torch.nn.modules import module as registry

_FORWARDS: dict[type, Any] = {}


def remember_forwards(*kinds: type) -> tuple[type, ...]:
    """Records each class's original `forward`, so that `is_plain` can detect a patched one.

    A `forward` that was defined outside the modules of the class and its bases counts as patched.
    """
    for kind in kinds:
        forward = kind.forward  # type: ignore[attr-defined]
        home = getattr(forward, "__globals__", {}).get("__name__")
        _FORWARDS.setdefault(
            kind, forward if home in {k.__module__ for k in kind.__mro__} else None
        )
    return kinds


def is_patched(kind: Any) -> bool:
    """Whether the `forward` of a class given to `remember_forwards` has been replaced."""
    return kind.forward is not _FORWARDS[kind]


def is_ordinary(weight: torch.Tensor) -> bool:
    """Whether `weight` is a regular tensor, and not a subclass such as a quantised tensor."""
    return type(weight) in (torch.nn.Parameter, torch.Tensor) or torch.compiler.is_compiling()


def parameter(module: Any, name: str) -> Any:
    """Returns `getattr(module, name)`, without torch's slow `__getattr__` if it is a parameter."""
    if name in module._parameters and name not in module.__dict__:
        return module._parameters[name]
    return getattr(module, name)


def is_plain(module: Any, kinds: Sequence[type]) -> bool:
    """Whether `module` is an unmodified instance of one of `kinds`, so its call may be skipped.

    A subclass, a patched `forward` or any hook, including a global hook, makes this false. The
    classes must have been given to `remember_forwards`.
    """
    return type(module) in kinds and not (
        is_patched(type(module))
        or "forward" in module.__dict__
        or module._forward_pre_hooks
        or module._forward_hooks
        or module._backward_pre_hooks
        or module._backward_hooks
        or registry._global_forward_pre_hooks
        or registry._global_forward_hooks
        or registry._global_backward_pre_hooks
        or registry._global_backward_hooks
    )
