"""Runs one intercepted torch call that has deferred tensors among its arguments."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch.nn import Parameter, functional

from . import calls, deferred, rules, views
from .deferred import Deferred, Step, is_deferred

if TYPE_CHECKING:
    from .scope import Scope


class _Slot:
    """Marks the position of a tensor among a call's arguments."""


def tensors_in(arguments: Any, found: list[Any]) -> list[Any]:
    """Appends the tensors in `arguments`, including nested ones, to `found`, and returns it."""
    for item in arguments:
        if isinstance(item, Tensor):
            found.append(item)
        elif isinstance(item, (list, tuple)):
            tensors_in(item, found)
        elif isinstance(item, dict):
            tensors_in(item.values(), found)
    return found


def _mapped(function: Callable[[Any], Any], item: Any) -> Any:
    """`item` with `function` applied to each tensor in it, in the order of `tensors_in`."""
    if isinstance(item, (Tensor, _Slot)):
        return function(item)
    if isinstance(item, (list, tuple)) and type(item) is not torch.Size:
        parts = [_mapped(function, part) for part in item]
        return parts if isinstance(item, list) else tuple(parts)
    return {k: _mapped(function, v) for k, v in item.items()} if isinstance(item, dict) else item


def _as_function(func: Any, args: Any, kwargs: Any) -> Callable[..., Tensor]:
    """Turns a call into a function of its tensor arguments, without keeping those alive."""
    empty = _mapped(lambda _: _Slot(), (args, kwargs))

    def run(*tensors: Tensor) -> Tensor:
        given = iter(tensors)
        args, kwargs = _mapped(lambda _: next(given), empty)
        return func(*args, **kwargs)

    return run


def memory_of(x: Tensor) -> int:
    """The address of an ordinary tensor's storage, or 0 for any other tensor."""
    return x.untyped_storage().data_ptr() if type(x) is Tensor and x.layout == torch.strided else 0


class Call:
    """The call `func(*args, **kwargs)`.

    `tensors` lists all its tensor arguments, and `deferred` those of them that are not built yet.
    """

    def __init__(
        self, scope: "Scope", func: Any, args: Any, kwargs: Any, tensors: list[Any]
    ) -> None:
        self.scope, self.func, self.args, self.kwargs = scope, func, args, kwargs
        self.tensors, self.deferred = tensors, [x for x in tensors if is_deferred(x)]
        self.name = getattr(func, "__name__", "an op").strip("_")

    def result(self) -> Any:
        """Applies a rule if one matches. Otherwise builds the arguments and lets torch run."""
        scope, func, args, kwargs = self.scope, self.func, self.args, self.kwargs
        first = self.deferred[0]
        if func in calls.CONSTRUCTORS and args[0] is first:
            like = torch.empty(0, dtype=first.dtype, device=first.device)
            return scope.handle(func, (like, *args[1:]), kwargs)
        if func is Tensor.expand_as and len(args) == 2 and args[0] is not first:
            return args[0].expand(first.shape)
        scope.log.op = self.name
        # Tensors from an earlier round, such as PyG's `edge_update`, cannot join this one's forms.
        earlier = [x for x in self.deferred if x.step.edges is not scope.edges]
        if 0 < len(earlier) < len(self.deferred):
            for x in earlier:
                deferred.release(x, self.name, writes=calls.writes(func, kwargs))
            return scope.handle(func, args, kwargs)
        if scope.settings_unchanged() and all(x.step.record is scope.record for x in self.deferred):
            if self._can_use_rules() and (out := self._by_rule()) is not None:
                return out
            if calls.only_reads(func, kwargs):
                return self._on_built_values()
        return self._on_released(calls.writes(func, kwargs))

    def _can_use_rules(self) -> bool:
        edges, device = self.deferred[0].step.edges, self.deferred[0].device
        for x in self.tensors:
            if is_deferred(x):
                fits = x.step.edges is edges
            else:
                ordinary = type(x) in (Tensor, Parameter) and x.layout == torch.strided
                fits = ordinary and x.device == device and x.numel() > 0 and not x.is_complex()
            if not fits:
                return False
        return bool(self.args) and "out" not in self.kwargs and edges.checked is not None

    def _by_rule(self) -> Any:
        func, args, kwargs, x = self.func, self.args, self.kwargs, self.deferred[0]
        if func is functional.dropout and (kwargs["p"] == 0 or not kwargs["training"]):
            return x if 0 <= kwargs["p"] <= 1 else None
        if any(each.step.form.axis for each in self.deferred):
            is_product = func in calls.PRODUCTS and len(args) == 2 and not kwargs
            return self._apply([rules.multiply_moved] if is_product else [])
        if func in calls.SPLITS and len(args) > 1 and len(self.tensors) == 1:
            keys = views.pieces(func, x.step.form, *args[1:], **kwargs)
            return keys and tuple(self.scope.handle(Tensor.__getitem__, (x, k), {}) for k in keys)
        if func in calls.VIEWS:
            view = self._apply([calls.VIEWS[func]], uses=False)
            return None if view is None else deferred.as_view(view, x)
        options = {name: value for name, value in kwargs.items() if name != "inplace"}
        if not (kwargs.get("inplace") or func in calls.OUT_OF_PLACE):
            self.kwargs = options
            return self._apply(calls.RULES.get(func, ()))
        # An in-place op: swap the new form into the same object, unless views share its memory.
        if args[0] is not x or x.base is not None or deferred.live_views(x):
            return None
        func, was_used = calls.OUT_OF_PLACE.get(func, func), x.step.used
        out = Call(self.scope, func, args, options, self.tensors)._apply(calls.RULES.get(func, ()))
        fits = out is not None and (out.shape, out.dtype) == (x.shape, x.dtype)
        if out is not None and fits and deferred.replace(x, out):
            return x
        x.step.used = was_used
        return None

    def _apply(self, found: Sequence[calls.Rule], uses: bool = True) -> Deferred | None:
        """Returns the deferred result of the first matching rule in `found`, or None."""
        if not found:
            return None
        edges, given = self.deferred[0].step.edges, (self.args, self.kwargs)
        forms, options = _mapped(lambda x: x.step.form if is_deferred(x) else x, given)
        try:
            form = next((f for rule in found if (f := rule(*forms, **options)) is not None), None)
            if form is None:
                return None
            tensors = [
                x if is_deferred(x) or not edges.recording else edges.snapshot(x)
                for x in self.tensors
            ]
        finally:
            edges.copies.clear()
        for x in self.deferred if uses else ():
            deferred.use(x)
        inputs = [x.step if is_deferred(x) else x for x in tensors] if edges.recording else []
        step = Step(self.scope.record, edges, form, _as_function(self.func, *given), inputs)
        return deferred.defer(step, form.shape, form.dtype, tensors)

    def _on_released(self, writes: bool) -> Any:
        """Builds every deferred argument permanently, and then lets torch run the call."""
        for x in self.deferred:
            deferred.release(x, self.name, writes=writes)
        return self.func(*self.args, **self.kwargs)

    def _on_built_values(self) -> Any:
        """Lets torch run a call that only reads its arguments.

        An argument that other forms depend on stays deferred, and the call gets its built values.
        """
        for x in self.deferred:
            if is_deferred(x) and not x.root().step.used:
                deferred.release(x, self.name)
        built = {id(x): deferred.read(x) for x in self.deferred if is_deferred(x)}
        args, kwargs = _mapped(lambda x: built.get(id(x), x), (self.args, self.kwargs))
        out = self.func(*args, **kwargs)
        memory = {memory_of(x) for x in built.values()}
        if memory and any(memory_of(x) in memory for x in tensors_in([out], [])):
            return self._on_released(writes=True)  # `out` is a view, which the user may write to
        edges = self.scope.edges
        if self.func in calls.DEFERRED_AGAIN and edges and type(out) is Tensor and out.dim() > 1:
            is_new = all(out is not x for x in self.tensors)
            return self.scope.adopt(out) if is_new and out.shape[0] == edges.count else out
        return out
