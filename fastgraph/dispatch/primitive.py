"""A primitive: a plain-torch function that a back end may replace with a kernel."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar

import torch
from torch import Tensor
from torch.utils._python_dispatch import _get_current_dispatch_mode_stack

from .backends import forced, kernels_with
from .modes import is_plain_eager, needs_plain_torch

P = ParamSpec("P")
R = TypeVar("R")

LIBRARY = torch.library.Library("fastgraph", "DEF")


class _ShapesOnly:
    """A back end whose kernels do nothing. Launchers use it to give fake tensors their shapes."""

    def __getattr__(self, name: str) -> Callable[..., None]:
        return lambda *arguments: None


SHAPES_ONLY = _ShapesOnly()

_profiler_enabled = torch._C._autograd._profiler_enabled
_ORDINARY = frozenset({Tensor, torch.nn.Parameter})
_SCALARS = frozenset({type(None), bool, int, float, str})


def _are_ordinary(arguments: Sequence[Any], recording: bool) -> bool:
    """Whether a kernel can take these arguments directly, without torch's dispatcher.

    That needs regular tensors whose memory holds their values, and no gradient to record.
    """
    for argument in arguments:
        kind = type(argument)
        if kind in _SCALARS:
            continue
        if kind in _ORDINARY:
            # Autograd sometimes makes lazily negated tensors, and zero tensors with no memory.
            if (
                argument.is_neg()
                or argument._is_zerotensor()
                or (recording and argument.requires_grad)
            ):
                return False
        elif kind is not list or not _are_ordinary(argument, recording):
            return False
    return True


def requires_grad(arguments: Sequence[Any]) -> bool:
    """Whether any tensor among `arguments`, or in a list among them, requires a gradient."""
    for argument in arguments:
        if isinstance(argument, Tensor):
            if argument.requires_grad:
                return True
        elif type(argument) is list and requires_grad(argument):
            return True
    return False


def _has_kernel(name: str, device: str, dtype: torch.dtype, choice: str) -> bool:
    return kernels_with(name, device, dtype, choice) is not None


# What `torch.compiler.assume_constant_result` does, without importing the compiler.
_has_kernel._dynamo_marked_constant = True  # type: ignore[attr-defined]


def _device_type(x: Tensor) -> str:
    return "cpu" if x.is_cpu else "cuda" if x.is_cuda else "other"


class Primitive(Generic[P, R]):
    """A kernel launcher paired with its plain-torch default. Create one with `primitive`."""

    def __init__(self, launch: Any, default: Any, flops: Callable[..., int] | None) -> None:
        self.name = name = launch.__name__.removeprefix("_")
        self.launch, self.default, self.flops = launch, default, flops

        def run(*arguments: Any) -> R:
            first = arguments[0] if isinstance(arguments[0], Tensor) else arguments[0][0]
            kernels = kernels_with(name, _device_type(first), first.dtype, forced())
            return default(*arguments) if kernels is None else launch(kernels, *arguments)

        signature = inspect.signature(launch)
        run.__signature__ = signature.replace(  # type: ignore[attr-defined]
            parameters=list(signature.parameters.values())[1:]
        )
        LIBRARY.define(name + torch.library.infer_schema(run, mutates_args=()))
        LIBRARY.impl(name, run, "CompositeExplicitAutograd")
        torch.library.register_fake(
            f"fastgraph::{name}", lambda *arguments: launch(SHAPES_ONLY, *arguments), lib=LIBRARY
        )
        self.run, self.op = run, getattr(torch.ops.fastgraph, name).default

    def has_kernel(self, x: Tensor) -> bool:
        """Whether a call whose first tensor is `x` runs on a kernel, and not as the default."""
        if not is_plain_eager() and needs_plain_torch():
            return False
        return _has_kernel(self.name, _device_type(x), x.dtype, forced())

    def beats_torch(self, x: Tensor, large: bool) -> bool:
        """Whether to call a kernel whose only benefit is to fuse a few torch ops.

        It pays off only on `large` inputs, and not under `torch.compile`, which fuses them itself.
        """
        return not torch.compiler.is_compiling() and large and self.has_kernel(x)

    def __call__(self, *arguments: P.args, **_: P.kwargs) -> R:
        """Runs the kernel or the default. This is the only place that chooses between them."""
        recording = torch.is_grad_enabled()
        # torch's dispatcher takes as long as a kernel on a small graph, so it is bypassed unless a
        # compiler, a dispatch mode, the profiler or a tensor subclass needs it.
        if is_plain_eager() and not _profiler_enabled() and _are_ordinary(arguments, recording):
            return self.run(*arguments)
        first: Any = arguments[0]
        has_kernel = self.has_kernel(first if isinstance(first, Tensor) else first[0])
        if not has_kernel or (recording and requires_grad(arguments)):
            return self.default(*arguments)
        if not torch.compiler.is_compiling():
            self._register_flop_formula()
        return self.op(*arguments)

    def _register_flop_formula(self) -> None:
        """Adds this op's formula to each active `FlopCounterMode`.

        Registering it globally would import `torch.utils.flop_counter`, which imports Triton.
        """
        for mode in _get_current_dispatch_mode_stack() if self.flops else ():
            formulas = getattr(getattr(mode, "counter", None), "flop_registry", None)
            if formulas is not None:
                formulas.setdefault(self.op.overloadpacket, self._count_flops)

    def _count_flops(self, *arguments: Any, out_val: Any) -> int:
        assert self.flops is not None
        return int(self.flops(*arguments))


def primitive(
    default: Callable[..., Any], flops: Callable[..., int] | None = None
) -> Callable[[Callable[Concatenate[Any, P], R]], Primitive[P, R]]:
    """A decorator that turns a launcher, `launch(kernels, *arguments)`, into a `Primitive`.

    The launcher allocates the outputs, calls the kernel of its own name to fill them, and returns
    them. The primitive takes the same arguments, by position, without `kernels`. It has no gradient
    of its own: see `differentiable`.

    Args:
        default: The same function in plain, differentiable torch, which specifies the result. It
            runs if the back end has no kernel for the device and dtype of the first tensor, and
            whenever autograd, a function transform or an exporter has to record each step.
        flops: Counts the floating-point operations of a call, for torch's `FlopCounterMode`.
    """
    return lambda launch: Primitive(launch, default, flops)


def contiguous(*tensors: Tensor | None) -> list[Any]:
    """Makes each tensor contiguous, as the kernels require. None is passed through."""
    return [t if t is None else t.contiguous() for t in tensors]
