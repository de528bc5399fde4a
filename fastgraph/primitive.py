"""Registers a back end's primitive as a torch op, so that `torch.compile` can trace through it."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any, Concatenate, ParamSpec, TypeVar

import torch
from torch import Tensor

from .backends import kernels_for

P = ParamSpec("P")
R = TypeVar("R")

_LIBRARY = torch.library.Library("fastgraph", "DEF")


class _ShapesOnly:
    """The back end of fake tensors: outputs are allocated as usual, and nothing fills them."""

    def __getattr__(self, name: str) -> Callable[..., None]:
        return lambda *arguments: None


SHAPES_ONLY = _ShapesOnly()


_PLAIN = frozenset({Tensor, torch.nn.Parameter})
_SCALARS = frozenset({type(None), bool, int, float, str})


def _has_special(arguments: Sequence[Any]) -> bool:
    for argument in arguments:
        kind = type(argument)
        if kind in _PLAIN:
            # Autograd makes tensors whose sign is flipped, or which are zero, in name only.
            if argument.is_neg() or argument._is_zerotensor():
                return True
        elif kind not in _SCALARS and (kind is not list or _has_special(argument)):
            return True
    return False


def _is_watched(arguments: Sequence[Any]) -> bool:
    """Whether a transform, a mode, the profiler or a special tensor needs the dispatcher."""
    return (
        torch._C._len_torch_dispatch_stack() > 0
        or torch._C._are_functorch_transforms_active()
        or torch._C._autograd._profiler_enabled()
        or _has_special(arguments)
    )


def primitive(function: Callable[Concatenate[Any, P], R]) -> Callable[P, R]:
    """Turn `function(kernels, ...)`, which allocates outputs and has them filled, into an op.

    The op has no gradient of its own: an `autograd.Function` above it supplies one.
    """
    name = function.__name__.removeprefix("_")

    def run(*arguments: Any) -> R:
        first = arguments[0] if isinstance(arguments[0], Tensor) else arguments[0][0]
        kernels = SHAPES_ONLY if first.is_meta else kernels_for(first)
        return function(kernels, *arguments)  # type: ignore[call-arg]

    signature = inspect.signature(function)
    run.__signature__ = signature.replace(  # type: ignore[attr-defined]
        parameters=list(signature.parameters.values())[1:]
    )
    _LIBRARY.define(name + torch.library.infer_schema(run, mutates_args=()))
    _LIBRARY.impl(name, run, "CompositeExplicitAutograd")
    torch.library.register_fake(
        f"fastgraph::{name}",
        lambda *arguments: function(SHAPES_ONLY, *arguments),  # type: ignore[call-arg]
        lib=_LIBRARY,
    )
    op = getattr(torch.ops.fastgraph, name).default

    def call(*arguments: Any) -> R:
        # The dispatcher costs as much as a small graph's kernel, so go round it if nobody watches.
        if torch.compiler.is_compiling() or _is_watched(arguments):
            return op(*arguments)
        return run(*arguments)

    return call  # type: ignore[return-value]


def dense(*tensors: Tensor | None) -> list[Any]:
    """The tensors in the contiguous layout that kernels take."""
    return [t if t is None else t.contiguous() for t in tensors]


def has_gradient(*tensors: Tensor | None) -> bool:
    return torch.is_grad_enabled() and any(x is not None and x.requires_grad for x in tensors)


def distinct(*arguments: Any) -> Sequence[Any]:
    """The arguments of an `autograd.Function`, which `torch.compile` wants no tensor twice in."""
    if not torch.compiler.is_compiling():
        return arguments
    return [
        x.view_as(x) if isinstance(x, Tensor) and any(x is y for y in arguments[:i]) else x
        for i, x in enumerate(arguments)
    ]


def differentiate(
    reference: Callable[..., Sequence[Tensor | None]],
    inputs: Sequence[Tensor | None],
    grads: Sequence[Tensor | None],
) -> list[Tensor | None]:
    """The gradients of `inputs` through `reference`, in a form that can be differentiated again."""
    present = [i for i, t in enumerate(inputs) if t is not None]
    used = [i for i, g in enumerate(grads) if g is not None]

    def call(*tensors: Tensor) -> list[Tensor | None]:
        given = dict(zip(present, tensors, strict=True))
        outputs = reference(*(given.get(i) for i in range(len(inputs))))
        return [outputs[i] for i in used]

    pull = torch.func.vjp(call, *(inputs[i] for i in present))[1]
    found = dict(zip(present, pull([grads[i] for i in used]), strict=True))
    return [found.get(i) for i in range(len(inputs))]
