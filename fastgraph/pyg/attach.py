"""Installs our methods on a module, and reinstalls them when it is copied or unpickled."""

import inspect
from typing import Any

from torch import Tensor

from ..dispatch.placeholders import may_defer
from ..nn.linear import has_plain_forward
from ..ops.messages import current_scope
from ..ops.messages.shortcuts import cpu_linear
from . import internals, propagate
from .layer import Forward
from .method import Method


class DenseForward(Method):
    """The `forward` of a linear layer outside the graph layers, which uses our CPU matmul."""

    name = "forward"

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        layer = self.layer
        if len(args) == 1 and not kwargs and _is_worthwhile(args[0]) and has_plain_forward(layer):
            out = cpu_linear(args[0], layer.weight, layer.bias)
            if out is not None:
                return out
        return self.plain(*args, **kwargs)


def _is_worthwhile(x: Any) -> bool:
    """Whether `x` is large enough to gain. False inside a scope, which replaces `linear` itself."""
    return type(x) is Tensor and may_defer() and current_scope() is None and x.numel() > 2**14


def _detached(state: dict[str, Any]) -> dict[str, Any]:
    """A layer's attributes without our methods, which are bound to that one layer."""
    own = {name: x.replaced if isinstance(x, Method) else x for name, x in state.items()}
    return {name: x for name, x in own.items() if x is not None or state[name] is None}


class _Reduce(Method):
    """Copies and pickles the layer without our methods. `new_layer` restores them."""

    name = "__reduce_ex__"

    def __call__(self, protocol: int) -> Any:
        make, arguments, state, *rest = self.plain(protocol)
        if type(state) is not dict:
            return make, arguments, state, *rest
        return new_layer, (make, arguments), _detached(state), *rest


class _Replicate(Method):
    """Gives each `DataParallel` replica methods that are bound to that replica."""

    name = "_replicate_for_data_parallel"

    def __call__(self) -> Any:
        replica = self.plain()
        replica.__dict__ = _detached(replica.__dict__)
        attach(replica)
        return replica


class _SetState(Method):
    """Attaches our methods to a copied or unpickled layer, once it has its attributes."""

    name = "__setstate__"

    def __call__(self, state: Any) -> None:
        del self.layer.__dict__[self.name]
        self.plain(state)
        attach(self.layer)


def new_layer(make: Any, arguments: Any) -> Any:
    """Creates the empty object for a copy or an unpickled layer.

    Pickles refer to this function by name, so it must not be renamed or moved.
    """
    layer = make(*arguments)
    layer.__dict__[_SetState.name] = _SetState(layer)
    return layer


def _reads_edges_itself(module: Any) -> bool:
    """Whether `module` is a PyG layer that takes `edge_index` but is not a `MessagePassing`.

    Such a layer needs a `Graph` converted for it. Wrappers that forward `**kwargs` do not count.
    """
    if not type(module).__module__.startswith("torch_geometric.nn.conv."):
        return False
    parameters = inspect.signature(module.forward).parameters
    return "edge_index" in parameters and "kwargs" not in parameters


def attach(module: Any) -> str | None:
    """Accelerates `module` if it is a PyG or linear layer. If that fails, returns the reason."""
    internals.register_modules()
    base, state = internals.message_passing(module), vars(module)
    if base is None and has_plain_forward(module) and "forward" not in state:
        state.update({kind.name: kind(module) for kind in (DenseForward, _Reduce, _Replicate)})
    if isinstance(state.get("forward"), Forward) or not (base or _reads_edges_itself(module)):
        return None
    reason = None if base is None else internals.find_incompatibility(module, base)
    fuses = base is not None and reason is None
    state["forward"] = Forward(module, fuses)
    for kind in (_Reduce, _Replicate, *(propagate.METHODS if fuses else ())):
        if not isinstance(state.get(kind.name), kind):
            state[kind.name] = kind(module)
    return reason
