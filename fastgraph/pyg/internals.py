"""The PyG internals that `accelerate` relies on, and checks that they are unchanged."""

import inspect
import sys
from typing import Any

from ..dispatch import is_plain
from ..dispatch.modules import remember_forwards
from ..nn.linear import trust_linear

# The methods of `MessagePassing` that we wrap, with their expected arguments.
WRAPPED_METHODS = {
    "_check_input": ["self", "edge_index", "size"],
    "_index_select": ["self", "src", "index"],
    "aggregate": ["self", "inputs", "index", "ptr", "dim_size"],
}
_ATTRIBUTES = ("flow", "node_dim", "aggr_module", "decomposed_layers", "explain")
_REDUCTIONS = {f"{name.title()}Aggregation": name for name in ("sum", "mean", "max", "min")}

_originals: dict[tuple[type, str], Any] = {}  # PyG's own methods, as first seen
_aggregations: dict[type, str] = {}


def is_from_pyg(kind: type) -> bool:
    return kind.__module__.startswith("torch_geometric.")


def message_passing(layer: Any) -> type | None:
    """Returns PyG's class `MessagePassing` if `layer` is an instance of it, and otherwise None."""
    found = (k for k in type(layer).__mro__ if is_from_pyg(k) and k.__name__ == "MessagePassing")
    return next(found, None)


def is_known_version() -> bool:
    """Whether this is the PyG version that our layers and `edge_softmax` are tested against."""
    return sys.modules["torch_geometric"].__version__.startswith("2.8.")


def remember(kind: type, name: str) -> None:
    """Records a method of the class `kind` for `is_original`, if it is defined in PyG."""
    method = getattr(kind, name, None)
    if getattr(method, "__globals__", {}).get("__name__", "").startswith("torch_geometric."):
        _originals[kind, name] = method


def is_original(kind: type, name: str) -> bool:
    """Whether a method is still PyG's own, or absent: neither overridden nor patched."""
    return getattr(kind, name, None) is _originals.get((kind, name))


def find_incompatibility(layer: Any, base: type) -> str | None:
    """Describes how this PyG differs from what `accelerate` expects, or returns None."""
    for name, arguments in WRAPPED_METHODS.items():
        method = getattr(base, name, None)
        if not callable(method) or list(inspect.signature(method).parameters) != arguments:
            return f"this PyG has no MessagePassing.{name}({', '.join(arguments[1:])})"
        remember(base, name)
        if not is_original(base, name):
            return f"MessagePassing.{name} was patched"
        _originals[type(layer), name] = method
    missing = [name for name in _ATTRIBUTES if not hasattr(layer, name)]
    return f"in this PyG a layer has no {missing[0]}" if missing else None


def register_modules() -> None:
    """Registers PyG's `Linear` and simple aggregations as modules that fused ops may replace."""
    dense = sys.modules.get("torch_geometric.nn.dense.linear")
    if hasattr(dense, "Linear"):
        trust_linear(dense.Linear)  # type: ignore[union-attr]
    basic = sys.modules.get("torch_geometric.nn.aggr.basic")
    for name, reduce in _REDUCTIONS.items():
        if hasattr(basic, name):
            (kind,) = remember_forwards(getattr(basic, name))
            remember(kind, "reduce")
            _aggregations[kind] = reduce


def reduction(layer: Any) -> str | None:
    """The layer's aggregation if it is an unmodified sum, mean, max or min, and otherwise None."""
    module = layer.aggr_module
    kind = type(module)
    if kind not in _aggregations or not is_plain(module, (kind,)) or "reduce" in module.__dict__:
        return None
    return _aggregations[kind] if is_original(kind, "reduce") else None
