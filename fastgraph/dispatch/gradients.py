"""Connects kernels to autograd."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from .precision import is_autocast
from .primitive import Primitive, requires_grad


def has_gradient(*tensors: Tensor | None) -> bool:
    """Whether autograd will record an op on these tensors."""
    # `torch.jit.trace` checks its trace against a second one, which it makes without gradients.
    return (torch.is_grad_enabled() and requires_grad(tensors)) or torch.jit.is_tracing()


class _NoBackward:
    """A dummy `ctx`, for calling an `autograd.Function`'s `forward` as an ordinary function."""

    def __init__(self, arguments: int) -> None:
        self.needs_input_grad = (False,) * arguments

    def save_for_backward(self, *tensors: Tensor | None) -> None:
        pass

    def mark_non_differentiable(self, *tensors: Tensor) -> None:
        pass


def _without_repeats(arguments: Sequence[Any]) -> list[Any]:
    """Replaces each repeat of a tensor by a view of it.

    `torch.compile` refuses an `autograd.Function` that is given the same tensor twice.
    """
    return [
        x.view_as(x) if isinstance(x, Tensor) and any(x is y for y in arguments[:i]) else x
        for i, x in enumerate(arguments)
    ]


def differentiable(
    function: Any,
    kernel: Primitive,
    plain: Callable[..., Any] | None = None,
    autocasts: bool = False,
) -> Callable[..., Any]:
    """Wraps an `autograd.Function` whose `forward` and `backward` call primitives.

    The function needs no separate plain-torch version. When `kernel` would run as its plain-torch
    default, `forward` is called as an ordinary function, and autograd differentiates its ops.
    Under `create_graph=True`, the primitives in `backward` run as their defaults, which gives
    second derivatives. For those to be right, every tensor that `backward` uses must be a saved
    input or output.

    Args:
        function: The `autograd.Function`. Its first argument must be a tensor.
        kernel: The main primitive that `forward` calls.
        plain: An optional plain-torch function to call in place of `forward` when there is no
            kernel, for ops where that is faster.
        autocasts: Also call `plain` under autocast, so that autocast chooses the result's dtype.
    """

    def call(*arguments: Any) -> Any:
        x = arguments[0]
        if plain is not None and (not kernel.has_kernel(x) or (autocasts and is_autocast(x))):
            return plain(*arguments)
        if torch.is_grad_enabled() and requires_grad(arguments) and kernel.has_kernel(x):
            compiling = torch.compiler.is_dynamo_compiling()
            return function.apply(*(_without_repeats(arguments) if compiling else arguments))
        return function.forward(_NoBackward(len(arguments)), *arguments)

    return call


def differentiate(
    reference: Callable[..., Sequence[Tensor | None]],
    inputs: Sequence[Tensor | None],
    grads: Sequence[Tensor | None],
) -> list[Tensor | None]:
    """Backpropagates `grads` through `reference(*inputs)`, and returns the inputs' gradients.

    The result is itself differentiable. None is allowed among the inputs and among the gradients.
    """
    present = [i for i, t in enumerate(inputs) if t is not None]
    used = [i for i, g in enumerate(grads) if g is not None]

    def call(*tensors: Tensor) -> list[Tensor | None]:
        given = dict(zip(present, tensors, strict=True))
        outputs = reference(*(given.get(i) for i in range(len(inputs))))
        return [outputs[i] for i in used]

    backward = torch.func.vjp(call, *(inputs[i] for i in present))[1]
    found = dict(zip(present, backward([grads[i] for i in used]), strict=True))
    return [found.get(i) for i in range(len(inputs))]
