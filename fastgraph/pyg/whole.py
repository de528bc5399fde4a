"""Runs a whole PyG layer as fastgraph's layer of the same name, if the result is identical."""

import inspect
from functools import cache
from typing import Any

import torch
from torch import Tensor

from .. import nn
from ..dispatch import may_be_any
from ..dispatch.modules import is_ordinary
from ..dispatch.sizes import is_below
from ..graph import Graph
from ..graph.convert import plain_indices
from ..nn.linear import has_plain_forward, is_plain_linear
from . import internals
from .method import is_untouched

# Up to this many edges, PyG's code takes no longer than sorting the edges would.
FEW_EDGES_TO_SORT = 64

# The supported layers and their default `node_dim`.
_WITH_NETWORKS = ("GINConv", "EdgeConv", "DynamicEdgeConv")  # these contain a user's network
_NODE_DIMS = {
    **dict.fromkeys(("GCNConv", "ChebConv", "SAGEConv", *_WITH_NETWORKS), -2),
    **dict.fromkeys(("GATConv", "GATv2Conv", "TransformerConv"), 0),
}
# The methods of PyG's layer that ours replaces. None of them may have been changed.
_STEPS = (
    *("forward", "message", "edge_update", "aggregate", "update", "__norm__", "propagate"),
    *("edge_updater", "_index_select", "_check_input"),
)
_HOOKS = tuple(
    f"_{step}_forward_{kind}"
    for step in ("propagate", "message", "aggregate", "edge_update")
    for kind in ("pre_hooks", "hooks")
)


class Adapter:
    """Runs the methods of a fastgraph layer on the attributes and parameters of PyG's `layer`."""

    symmetrize, degree = None, "out"  # the options that only our ChebConv has
    forward: Any

    def __init__(self, layer: Any) -> None:
        self.layer = layer

    def __getattr__(self, name: str) -> Any:
        if name == "layer" or name.startswith("__"):
            raise AttributeError(name)
        value = getattr(self.layer, name)
        is_projection = name != "nn" and has_plain_forward(value)
        return _as_ours(value) if is_projection and not torch.compiler.is_compiling() else value

    def __reduce__(self) -> Any:
        return _adapter, (type(self).__name__, self.layer)

    @property
    def aggr(self) -> str | None:
        return internals.reduction(self.layer)

    def run(self, given: dict[str, Any]) -> Tensor | None:
        """Returns the layer's result for the named arguments, or None if PyG's code has to run."""
        if not (self._supports(given) and self._is_unmodified()):
            return None
        given = self._with_copies(given) if torch.is_grad_enabled() else given
        graph = given.get("edge_index")
        if isinstance(graph, Graph) and graph.absolute_degrees:  # PyG sums the signed weights
            parts = graph.incoming, graph.outgoing, graph.slot_weight, graph.batch, graph.padded
            given = given | {"edge_index": Graph.from_csr(*parts)}
        if isinstance(graph, Graph) or "edge_index" not in given:
            return self.forward(**given)
        try:
            return self.forward(**given)
        except (ValueError, IndexError, TypeError):  # let PyG accept it, or raise its own error
            return None

    def _with_copies(self, given: dict[str, Any]) -> dict[str, Any]:
        """Copies the arguments that we save for backward and PyG does not.

        With PyG's layer, the user may modify those in place after the call.
        """
        x, name, copies = given["x"], type(self).__name__, {}
        is_pair = isinstance(x, (tuple, list))
        if not all(weight.requires_grad for weight in self.layer.parameters()):
            copies["x"] = tuple(side.clone() for side in x) if is_pair else x.clone()
        elif name == "SAGEConv" and ((is_pair and x[0] is not x[1]) or not self.root_weight):
            copies["x"] = (x[0].clone(), x[1]) if is_pair else x.clone()
        for key in ("edge_weight", "edge_attr"):
            if isinstance(given.get(key), Tensor) and name != "TransformerConv":
                copies[key] = given[key].clone()
        return given | copies

    def _is_unmodified(self) -> bool:
        """Whether the layer has no hook, explainer, cache or replaced part that we would skip."""
        layer, kind = self.layer, type(self.layer)
        name, state = kind.__name__, layer.__dict__
        if name != type(self).__name__:  # a parametrisation gives the layer another class
            return False
        if layer.explain or layer.decomposed_layers != 1 or any(state[h] for h in _HOOKS):
            return False
        if layer.node_dim != _NODE_DIMS[name]:
            return False
        if self.aggr not in self.aggregations or state.get("cached"):
            return False
        for step in _STEPS:
            # An explainer leaves PyG's own `propagate` on the layer.
            own = (
                step == "propagate" and getattr(state.get(step), "__func__", None) is kind.propagate
            )
            if not (internals.is_original(kind, step) and (own or is_untouched(layer, step))):
                return False
        return state.get("_cached_edge_index") is None and all(
            key in ("aggr_module", "nn") or child is None or _are_plain_linears(child)
            for key, child in layer._modules.items()
        )

    def _supports(self, given: dict[str, Any]) -> bool:
        """Whether our layer is known to match PyG on these arguments, or only ours accepts them."""
        name, x, edges = type(self).__name__, given.get("x"), given.get("edge_index")
        is_pair = isinstance(x, (tuple, list))
        sides: list[Any] = list(x) if is_pair else [x]  # type: ignore[arg-type]
        if not sides or not all(_is_dense(side, sides[0]) for side in sides):
            return False
        if given.get("return_attention_weights") is not None:
            return False
        if name == "DynamicEdgeConv":
            return self.flow == "source_to_target" and sides[0].dim() == 2
        if name in _WITH_NETWORKS:
            # PyG's code with fusion is as fast, but cannot apply a `Graph` of B * N nodes to
            # features [B, N, F].
            return isinstance(edges, Graph) and sides[0].dim() == 3
        if isinstance(edges, Graph):
            return True
        if name == "ChebConv" and isinstance(edges, Tensor) and edges.layout != torch.strided:
            return True
        edges = plain_indices(edges)
        if type(edges) is not Tensor or edges.layout != torch.strided or edges.dtype != torch.int64:
            return False
        if is_below(edges.numel(), 2 * FEW_EDGES_TO_SORT + 1):
            return False
        if given.get("size") is not None or (is_pair and self.flow != "source_to_target"):
            return False
        if _NODE_DIMS[name] == 0 and sides[0].dim() != 2:
            return False
        weight, features = given.get("edge_weight"), given.get("edge_attr")
        if features is not None and not (_is_dense(features, sides[0]) and self.lin_edge):
            return False
        if weight is None:
            return True
        if not _is_dense(weight, sides[0]) or weight.dim() != 1 or edges.dim() != 2:
            return False
        # Of a node's self loops, PyG uses the last weight but gives all of them a gradient.
        return not (name == "GCNConv" and weight.requires_grad and may_be_any(edges[0] == edges[1]))


def _as_ours(projection: Any) -> nn.Linear:
    """A fastgraph `Linear` that shares its attribute dictionary with PyG's `projection`."""
    ours = object.__new__(nn.Linear)
    object.__setattr__(ours, "__dict__", projection.__dict__)
    return ours


def _is_dense(x: Any, like: Any) -> bool:
    """Whether `x` is a regular dense float tensor with the dtype of `like`."""
    if not (isinstance(x, Tensor) and is_ordinary(x)):
        return False
    return x.layout == torch.strided and x.is_floating_point() and x.dtype == like.dtype


def _are_plain_linears(module: Any) -> bool:
    if type(module) is torch.nn.ModuleList:
        return all(is_plain_linear(item) for item in module)
    return is_plain_linear(module)


@cache
def _adapter_class(name: str) -> type:
    """A subclass of `Adapter` with the methods of the fastgraph layer called `name`."""
    ours = getattr(nn, name)
    members: dict[str, Any] = {}
    for kind in reversed(ours.__mro__[: ours.__mro__.index(torch.nn.Module)]):
        members |= {key: x for key, x in vars(kind).items() if not key.startswith("__")}
    return type(name, (Adapter,), members)


def _adapter(name: str, layer: Any) -> Adapter:
    return _adapter_class(name)(layer)


def adapter_for(layer: Any) -> Adapter | None:
    """An adapter for `layer` if its exact class is a supported PyG layer, and otherwise None."""
    kind = type(layer)
    name = kind.__name__
    if not (internals.is_from_pyg(kind) and name in _NODE_DIMS and hasattr(nn, name)):
        return None
    if not internals.is_known_version() or not all(h in vars(layer) for h in _HOOKS):
        return None
    arguments = [list(inspect.signature(k.forward).parameters) for k in (kind, getattr(nn, name))]
    if arguments[0] != arguments[1]:
        return None
    for step in _STEPS:
        internals.remember(kind, step)
    return _adapter(name, layer)
