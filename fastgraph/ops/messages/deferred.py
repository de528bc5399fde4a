"""Deferred tensors, which stand for forms in the user's code, and their gradients.

Autograd records two routes from the inputs to the result: the fused ops, and the original ops that
the user wrote. Normally the gradient takes the fused route, and the other costs nothing. There are
two exceptions, in which the backward pass recomputes the original ops on real values:

- A custom `autograd.Function` or a scripted function took a deferred tensor. The gradient that it
  returns goes through the original ops.
- The user may observe the gradient of an intermediate tensor that the fused ops skipped, for
  example with a hook. Then all gradients go through the original ops.
"""

import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from ...dispatch.placeholders import Placeholder, torch_state
from .edges import Edges
from .forms import Form


class Record:
    """The steps that were deferred during one call, and the torch settings that they ran under."""

    def __init__(self, device: str) -> None:
        self.state, self.device = torch_state(), device
        self.autocast = torch.is_autocast_enabled(device), torch.get_autocast_dtype(device)
        self.steps: list[weakref.ref[Step]] = []
        self.all_unfused = False  # whether all gradients must go through the original ops
        self.some_unfused = False  # whether some gradients may go through them

    def alive(self) -> Iterator["Deferred"]:
        """The tensors that are still deferred, oldest first."""
        for reference in self.steps:
            step = reference()
            if step is not None and (tensor := step.tensor()) is not None:
                yield tensor

    def close(self) -> None:
        """Builds tensors that outlive the call, and frees the steps unless backward needs them."""
        for tensor in self.alive():
            release(tensor, "a tensor that outlives the call")
        if not (self.all_unfused or self.some_unfused):
            for reference in self.steps:
                if (step := reference()) is not None:
                    vars(step).clear()


def _nothing() -> None:
    return None


class Step:
    """One original op, `run(*inputs)`, and the form of its result.

    Each input is a real tensor or an earlier step. `form` may be a function, to compute it lazily.
    """

    def __init__(
        self,
        record: Record,
        edges: Edges,
        form: Form | Callable[[], Form],
        run: Callable[..., Tensor],
        inputs: Sequence["Step | Tensor"],
    ) -> None:
        self.record, self.edges, self._form = record, edges, form
        self.run, self.inputs = run, inputs
        self.tensor: Callable[[], Deferred | None] = _nothing  # a weak reference to the result
        self.used = False  # whether another form or a real tensor was computed from this form
        self.bypassed = False  # whether a real tensor depends on this step through the fused route
        self.is_gather = False  # whether this is an x_i or x_j that the message function was given
        self.views: list[weakref.ref[Step]] = []
        # For each fused result that was computed from this step, the original op that it replaces.
        self.results: list[Any] = []
        record.steps.append(weakref.ref(self))

    @property
    def form(self) -> Form:
        if not isinstance(self._form, Form):
            self._form = self._form()
        return self._form

    def bypass(self) -> None:
        """Marks this step, and all that it was computed from, as skipped by a fused result."""
        if not self.bypassed:
            self.bypassed = True
            for earlier in self.inputs:
                if isinstance(earlier, Step):
                    earlier.bypass()


def _gradients(
    record: Record, run: Callable[..., Tensor], inputs: Sequence[Any], grad: Tensor, needed: Any
) -> list[Tensor | None]:
    """Recomputes `run(*inputs)` on real values and backpropagates `grad` to the `needed` inputs."""
    create_graph = torch.is_grad_enabled()
    with torch.autocast(record.device, enabled=False):
        values = [x.form.build().contiguous() if isinstance(x, Step) else x for x in inputs]
    enabled, dtype = record.autocast
    with torch.enable_grad(), torch.autocast(record.device, dtype, enabled, cache_enabled=False):
        values = [
            x.view_as(x) if create_graph and x.requires_grad else x.detach().requires_grad_(need)
            for x, need in zip(values, needed, strict=True)
        ]
        out = run(*values)
    wanted = [x for x, need in zip(values, needed, strict=True) if need]
    found = iter(
        torch.autograd.grad(out, wanted, grad, create_graph=create_graph, allow_unused=True)
    )
    return [next(found) if need else None for need in needed]


class _OriginalOp(torch.autograd.Function):
    """The autograd node of one original op. Its forward computes nothing."""

    @staticmethod
    def forward(ctx: Any, step: Step, empty: Callable[[], Tensor], *inputs: Tensor) -> Tensor:
        ctx.step = step
        ctx.set_materialize_grads(False)
        return empty()

    @staticmethod
    def backward(ctx: Any, grad: Tensor | None) -> Any:
        step, needed = ctx.step, ctx.needs_input_grad[2:]
        if grad is None:
            return (None,) * (2 + len(needed))
        if not vars(step):
            raise RuntimeError(
                "fastgraph: a custom autograd.Function returned a gradient for a message tensor "
                "that it never read; pass it tensor.contiguous()"
            )
        return None, None, *_gradients(step.record, step.run, step.inputs, grad, needed)


class _FusedResult(torch.autograd.Function):
    """Returns a fused result, and sends its gradient to the fused ops or to the original ones."""

    @staticmethod
    def forward(ctx: Any, fused: Tensor, tensor: "Deferred", run: Any) -> Tensor:
        ctx.step, ctx.record, ctx.number = tensor.step, tensor.step.record, len(tensor.step.results)
        tensor.step.results.append(run)
        ctx.set_materialize_grads(False)
        return fused.detach()

    @staticmethod
    def backward(ctx: Any, grad: Tensor | None) -> Any:
        if grad is None or not ctx.record.all_unfused:
            return grad, None, None
        if (run := ctx.step.results[ctx.number]) is not None:
            (grad,) = _gradients(ctx.record, run, [ctx.step], grad, [True])
        return None, grad, None


class Deferred(Placeholder):
    """A tensor with a row per edge, whose values are not computed yet. `step.form` defines them."""

    step: Step
    base: "Deferred | None" = None  # the tensor that this is a view of
    is_filled = False

    def resolve(self) -> None:
        release(self, "code outside Python", recorded=False)

    def with_bases(self) -> list["Deferred"]:
        """This tensor, its base if it is a view, the base of that, and so on."""
        return [self] if self.base is None else [self, *self.base.with_bases()]

    def root(self) -> "Deferred":
        return self if self.base is None else self.base.root()


def is_deferred(x: Any) -> bool:
    return type(x) is Deferred and not x.is_filled


def defer(
    step: Step, shape: Sequence[int], dtype: torch.dtype, inputs: Sequence[Tensor]
) -> Deferred:
    """Makes the deferred result of `step`. `inputs` are the tensors that the user passed to it."""

    def empty() -> Deferred:
        return Deferred(shape, dtype, inputs[0].device)

    recorded = step.edges.recording and any(x.requires_grad for x in inputs)
    tensor = _OriginalOp.apply(step, empty, *inputs) if recorded else empty()
    tensor.step, step.tensor = step, weakref.ref(tensor)
    return tensor


def as_view(view: Deferred, base: Deferred) -> Deferred:
    """Records that `view` shares the memory of `base`, so that the two are built together."""
    view.base = base
    base.step.views.append(weakref.ref(view.step))
    return view


def use(tensor: Deferred) -> Form:
    """Returns the form of `tensor`, and marks it as used by a later computation."""
    tensor.root().step.used = True
    return tensor.step.form


def result(tensor: Deferred, fused: Tensor, run: Callable[[Tensor], Tensor] | None) -> Tensor:
    """Connects `fused`, which was computed from the form of `tensor`, to both gradient routes.

    `fused` must equal `run(tensor)`, or `tensor` itself if `run` is None.
    """
    tensor.step.bypass()
    if not tensor.requires_grad:
        return fused.detach()
    return _FusedResult.apply(fused, tensor, run)


def read(tensor: Deferred) -> Tensor:
    """Builds the values of `tensor` for an op that only reads them. `tensor` stays deferred."""
    return result(tensor, use(tensor).build().contiguous(), None)


def replace(tensor: Deferred, other: Tensor) -> bool:
    """Swaps `other` into the object `tensor`, and returns whether that was possible.

    Nothing else may refer to `other`.
    """
    step = tensor.step
    step.tensor = _nothing
    if isinstance(other, Deferred):
        later = other.step
        later.tensor = _nothing
    if not tensor.can_become():
        step.tensor = weakref.ref(tensor)
        return False
    for name in ("step", "base"):
        vars(tensor).pop(name, None)
    tensor.become(other)
    if isinstance(tensor, Deferred):
        later.tensor = weakref.ref(tensor)
    return True


def live_views(tensor: Deferred) -> list[Deferred]:
    """The views of `tensor` that the user's code still holds, and that are still deferred."""
    steps = (reference() for reference in tensor.step.views)
    return [view for step in steps if step is not None and (view := step.tensor()) is not None]


def release(tensor: Deferred, op: str, recorded: bool = True, writes: bool = False) -> None:
    """Builds `tensor` and all its views permanently, so that they are no longer deferred.

    If possible, the object is swapped for an ordinary tensor. That is not possible if other forms
    were computed from it and need its gradient, or if autograd cannot record now. It then gets its
    values but keeps its autograd node, which belongs to the original ops.

    Args:
        tensor: Nothing happens unless it is deferred.
        op: What needs the values, for `fusion_report`.
        recorded: Whether autograd can record the ops that build it.
        writes: Whether the caller may modify the values next.
    """
    if not is_deferred(tensor):
        return
    tensor = tensor.root()
    step, views = tensor.step, live_views(tensor)
    record, step.edges.log.op = step.record, op
    recorded = recorded and torch_state() == record.state
    keeps_node = step.used and tensor.requires_grad

    def values() -> Tensor:  # cloned if other forms may share the cached tensor
        built = step.form.build()
        return (
            built.clone(memory_format=torch.contiguous_format) if step.used else built.contiguous()
        )

    if keeps_node or not recorded or not replace(tensor, result(tensor, values(), None)):
        with tensor.computing_values():
            _fill(tensor, values())
        record.all_unfused |= keeps_node
    _release_views(tensor, views, recorded and (writes or not keeps_node))


def _fill(tensor: Deferred, values: Tensor) -> None:
    """Gives `tensor` its values. It keeps its autograd node, and is no longer deferred."""
    tensor.fill(values)
    tensor.step.record.some_unfused |= tensor.requires_grad
    tensor.step.tensor, tensor.is_filled = _nothing, True
    del tensor.step
    tensor.base = None


def _release_views(base: Tensor, views: list[Deferred], may_replace: bool) -> None:
    """Makes each deferred view of `base`, which has just been built, a real view of it."""
    for view in views:
        run, inner = view.step.run, live_views(view)
        if not (may_replace and replace(view, run(base))):
            with view.computing_values():
                _fill(view, run(base.detach()))
        _release_views(view, inner, may_replace)


def release_kept(record: Record, kept: Sequence[Deferred]) -> None:
    """Builds the tensors `kept`, which will outlive the call, before a fused result skips them.

    Their gradients can then be observed. Every deferred tensor that depends on them is recomputed
    with the original ops.
    """
    roots = {tensor.root().step for tensor in kept if is_deferred(tensor)}
    roots = {step for step in roots if not step.bypassed}
    real: dict[Step, Tensor] = {}
    dependent: dict[Step, bool] = {}  # whether a step was computed from a kept tensor

    def depends(step: Any) -> bool:
        if isinstance(step, Step) and step not in dependent:
            dependent[step] = any(
                x in roots or depends(x) for x in step.inputs if isinstance(x, Step)
            )
        return isinstance(step, Step) and dependent[step]

    def value(x: Step | Tensor) -> Tensor:
        if not isinstance(x, Step):
            return x
        if x not in real:
            tensor = x.tensor()
            stays_deferred = tensor is not None and not depends(x)
            real[x] = read(tensor) if stays_deferred else x.run(*map(value, x.inputs))  # type: ignore[arg-type]
        return real[x]

    for tensor in list(record.alive()) if roots else ():
        step = tensor.step
        if step in roots or (depends(step) and not step.bypassed):
            step.edges.log.op = "a tensor that outlives the call"
            fresh = step.run(*map(value, step.inputs)) if depends(step) else _built_values(tensor)
            if replace(tensor, fresh):
                real[step] = tensor


def _built_values(tensor: Deferred) -> Tensor:
    return result(tensor, tensor.step.form.build().contiguous(), None)
