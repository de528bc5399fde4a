"""The context manager that intercepts the torch calls in a user's message function."""

import threading
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from ...dispatch.modes import is_recorded
from ...dispatch.placeholders import no_torch_function, torch_state
from ..aggregate import aggregate_edges
from . import calls, deferred, shortcuts
from .deferred import Deferred, Record, Step, is_deferred
from .edges import Edges, Log
from .forms import Affine, Form, Lookup, MovedAxis, Sum, Total, reduced
from .intercepted import Call, memory_of, tensors_in

_threads = threading.local()


def current_scope() -> "Scope | None":
    return getattr(_threads, "scope", None)


class _Interceptor(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func in calls.METADATA or is_recorded() or (scope := current_scope()) is None:
            return func(*args, **kwargs)
        _threads.scope = None  # torch disables this mode while it runs, so hide the scope too
        try:
            return scope.handle(func, args, kwargs)
        finally:
            _threads.scope = scope


class Scope:
    """Intercepts torch calls. Inside it, `gather` makes deferred tensors and `reduce` reduces them.

    On exit, every deferred tensor that is still alive is built. Enter a scope only if
    `may_defer()`, and call its methods only inside `no_torch_function()`.
    """

    def __init__(self, device: str) -> None:
        self.record, self.log = Record(device), Log()
        self.edges: Edges | None = None  # the edges of the current round of message passing
        self.copies: dict[int, tuple[Tensor, Tensor]] = {}  # (original, copy) of gathered tensors
        self.interceptor = _Interceptor()

    def __enter__(self) -> "Scope":
        self.outer, _threads.scope = current_scope(), self
        if self.outer is None:
            self.interceptor.__enter__()
        return self

    def __exit__(self, kind: Any, *error: Any) -> None:
        _threads.scope = self.outer
        self.begin(None)
        if self.outer is None:
            self.interceptor.__exit__(kind, *error)
        if kind is None:  # after an exception, leftover tensors are built only if they are read
            with no_torch_function():
                self.record.close()

    def settings_unchanged(self) -> bool:
        """Whether grad mode, autocast and the like are unchanged since entry, as rules assume."""
        same = torch_state() == self.record.state
        self.record.some_unfused |= not same
        return same

    def begin(self, edges: Edges | None) -> None:
        """Starts a round of message passing on `edges`. With None, the round is not fused."""
        self.edges, self.copies = edges, {}
        if edges is not None:
            edges.log, edges.recording = self.log, self.record.state[0]

    def gather(
        self, x: Tensor, side: int, axis: int, plain: Callable[[Tensor], Tensor], share: bool
    ) -> Tensor:
        """Returns a deferred x_j (for SOURCE) or x_i (for TARGET), with the nodes along `axis`.

        `plain(x)` is the unfused gather, used if the graph turns out to be invalid. `share` means
        that `x` is unchanged since any earlier gather in this round, so its copy can be reused.
        """
        edges = self.edges
        assert edges is not None
        # The copy lets users change x at any time, as they may after an ordinary gather.
        copy = self.copies[id(x)][1] if share and id(x) in self.copies else x.clone()
        if share:
            self.copies[id(x)] = x, copy

        def run(x: Tensor) -> Tensor:
            if edges.checked is None:
                return plain(x)
            return edges.gather(x.movedim(axis, 0), side).movedim(0, axis).contiguous()

        def find_form() -> Form:
            with torch.set_grad_enabled(edges.recording):
                if edges.checked is None:
                    form = Sum(edges, edge=plain(copy).movedim(axis, 0))
                else:
                    rows = edges.replace_isolated(copy.movedim(axis, 0) if axis else copy, side)
                    form = Sum(edges, *((None, rows) if side else (rows, None)))
            return MovedAxis(form, axis) if axis else form

        shape = (*x.shape[:axis], edges.count, *x.shape[axis + 1 :])
        step = Step(self.record, edges, find_form, run, [copy])
        step.is_gather = True
        return deferred.defer(step, shape, x.dtype, [copy])

    def adopt(self, fresh: Tensor) -> Tensor:
        """Wraps `fresh` [E, ...] as a deferred tensor. Nothing else may refer to `fresh`."""
        assert self.edges is not None
        step = Step(self.record, self.edges, Sum(self.edges, edge=fresh), torch.clone, [fresh])
        return deferred.defer(step, fresh.shape, fresh.dtype, [fresh])

    def look_up(self, table: Tensor, edge_type: Tensor) -> Tensor:
        """Returns a deferred table[edge_type], for valid indices `edge_type` [E]."""
        assert self.edges is not None
        table, index = table.clone(), edge_type.clone()
        form = Lookup(self.edges, table, index)
        step = Step(self.record, self.edges, form, lambda x: x.index_select(0, index), [table])
        return deferred.defer(step, form.shape, form.dtype, [table])

    def finish_messages(
        self, messages: object, attributes: Iterable[object], may_return: bool
    ) -> None:
        """Builds the deferred tensors that the user has kept. Call it just before the reduction.

        The user may ask for the gradient of a kept tensor, so the fused reduction must not skip it.
        A tensor counts as kept if it is still alive and is not `messages`, x_i or x_j, or if it is
        among the layer's `attributes`. `may_return` means that the user's own `aggregate`
        gets `messages`, and may return them as well.
        """
        alive = list(self.record.alive())
        if not (self.record.state[0] and alive and self.settings_unchanged()):
            return
        results = [x for x in tensors_in([messages], []) if is_deferred(x)]
        expected = {id(x) for result in results for x in result.with_bases()}
        in_attributes = {id(x) for x in attributes}
        kept = [
            x
            for x in alive
            if x.requires_grad
            and (id(x) in in_attributes or not (id(x) in expected or x.root().step.is_gather))
            and (x.root().step.used or id(x) in in_attributes)
        ]
        deferred.release_kept(self.record, kept)
        for x in results if may_return else ():
            if is_deferred(x) and isinstance(x.step.form, Affine | Total):
                deferred.release(x, "the layer's own aggregate")

    def values(self, x: Tensor, op: str) -> Tensor:
        """Returns the real values of `x`, which may be deferred, for an `op` that only reads it."""
        if isinstance(x, Deferred) and is_deferred(x):
            self.log.op = op
            if x.root().step.used and x.step.record is self.record:
                return deferred.read(x)
            deferred.release(x, op)
        return x

    def reduce(self, messages: Tensor, reduce: str, axis: int) -> Tensor | None:
        """Reduces `messages` along `axis` to the targets. Returns None to leave that to torch."""
        edges = self.edges
        if edges is None or messages.shape[axis] != edges.count or not messages.numel():
            return None
        if not self.settings_unchanged() or edges.checked is None:
            return None
        graph, self.log.op = edges.graph, "the aggregation"

        def run(values: Tensor) -> Tensor:
            return aggregate_edges(values.movedim(axis, 0), graph, reduce).movedim(0, axis)

        if isinstance(messages, Deferred) and is_deferred(messages):
            step = messages.step
            if step.edges is edges and step.form.axis == axis and step.form.built is None:
                fused = reduced(deferred.use(messages), reduce).contiguous()
                return deferred.result(messages, fused, run)
        messages = self.values(messages, self.log.op)
        if type(messages) is not Tensor or not shortcuts.is_float(messages):
            return None
        self.log.fused.append("aggregate_edges")
        return run(messages).contiguous()

    def handle(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        """Runs one intercepted torch call, and returns its result."""
        shortcut = shortcuts.SHORTCUTS.get(func)
        if shortcut and (out := shortcut(self, *args, **kwargs)) is not None:
            return out
        if self.edges is None and self.outer is None and not self.record.steps:
            return func(*args, **kwargs)
        tensors = tensors_in(kwargs.values(), tensors_in(args, []))
        if any(map(is_deferred, tensors)):
            return Call(self, func, args, kwargs, tensors).result()
        if self.edges and (func in calls.EXPOSING or calls.writes(func, kwargs)):
            self.copies.clear()
            for x in tensors_in([kwargs.get("out")], tensors[:1]):
                if not x.is_floating_point() and memory_of(x):
                    self.edges.forget_indices_in(x)
        if self.record.steps and not self.record.some_unfused:
            self.settings_unchanged()  # records if this call is inside a custom `autograd.Function`
        return func(*args, **kwargs)
