"""Wrappers for the three steps of PyG's `propagate` that fusion needs.

`_check_input` starts a round of message passing, `_index_select` returns deferred x_i and x_j, and
`aggregate` reduces the messages with fused ops.
"""

from typing import Any

import torch
from torch import Tensor

from ..dispatch.placeholders import no_torch_function
from ..graph import Graph, as_graph
from ..graph.convert import plain_indices
from ..graph.prepare import derived_graph
from ..ops.messages import TARGET, Edges, Scope, current_scope, op
from ..ops.messages.shortcuts import is_float
from . import internals
from .method import Method
from .softmax import LayerScope


def is_worthwhile(edge_index: Tensor) -> bool:
    return edge_index.layout == torch.strided and edge_index.numel() > 2 * op.FEW_EDGES


def _scope_of(layer: Any) -> LayerScope | None:
    """The scope opened by the current call of `layer`, or None. Compiled code has no scope."""
    scope = None if torch.compiler.is_compiling() else current_scope()
    return scope if isinstance(scope, LayerScope) and scope.owner is layer else None


def _edges(scope: LayerScope, edge_index: Any, size: list[int | None]) -> Edges | None:
    """The `Edges` for this `edge_index`, or None if its messages should not be fused.

    `size` is PyG's own list. PyG fills it in later from the node tensors, before `prepare` runs.
    """
    layer, origin, given = scope.owner, scope.edge_index, edge_index
    edge_index = plain_indices(edge_index)
    if not (type(edge_index) is Tensor and is_worthwhile(edge_index)):
        return None
    if not (edge_index.is_cpu or edge_index.is_cuda):  # no other device has our kernels
        return None
    if layer.decomposed_layers != 1 or edge_index.dtype not in (torch.int64, torch.int32):
        return None
    reverse = layer.flow != "source_to_target"

    def prepare() -> Graph | None:
        first, second = (size[k] if size[k] is not None else size[1 - k] for k in (0, 1))
        if first is None or second is None:
            return None
        try:
            if origin is None or origin is given:
                graph = op.live_edges(as_graph(given, (first, second)))
            else:
                graph = op.live_edges(derived_graph(given, (first, second), origin))
        except IndexError:  # let PyG raise its own error, if it ever uses the bad indices
            return None
        return graph.t() if reverse else graph

    indices = edge_index.unbind()
    return Edges(edge_index.shape[1], prepare, indices[::-1] if reverse else indices)


class _CheckInput(Method):
    name = "_check_input"

    def __call__(self, edge_index: Any, size: Any) -> Any:
        scope = _scope_of(self.layer)
        if scope is None:
            return self.plain(edge_index, size)
        with no_torch_function():
            size = self.plain(edge_index, size)
            fusable = scope.settings_unchanged() and isinstance(size, list)
            scope.begin(_edges(scope, edge_index, size) if fusable else None)
        return size


class _IndexSelect(Method):
    name = "_index_select"

    def __call__(self, src: Tensor, index: Tensor) -> Tensor:
        scope = _scope_of(self.layer)
        if scope is None or scope.edges is None or not self.wraps_pyg_method():
            return self.plain(src, index)
        with no_torch_function():
            side, axis = scope.edges.side_of(plain_indices(index)), self.layer.node_dim
            fits = is_float(src) and src.device == index.device and -src.dim() <= axis < src.dim()
            if side is not None and fits and src.dim() > 1 and scope.settings_unchanged():
                axis %= src.dim()
                return scope.gather(src, side, axis, lambda x: self.plain(x, index), share=True)
        return self.plain(src, index)


class _Aggregate(Method):
    name = "aggregate"

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        layer, scope = self.layer, _scope_of(self.layer)
        if scope is None or scope.edges is None or len(args) != 1:
            return self.plain(*args, **kwargs)
        with no_torch_function():
            is_default = self.wraps_pyg_method()
            may_return = not (is_default or internals.is_from_pyg(type(layer)))
            scope.finish_messages(args[0], vars(layer).values(), may_return)
            out = self._fused(scope, *args, **kwargs) if is_default else None
        out = self.plain(*args, **kwargs) if out is None else out
        scope.begin(None)  # the edges may change before the next round
        return out

    def _fused(
        self, scope: Scope, inputs: Any, index: Any = None, ptr: Any = None, dim_size: Any = None
    ) -> Tensor | None:
        edges, reduce, axis = scope.edges, internals.reduction(self.layer), self.layer.node_dim
        if edges is None or reduce is None or not isinstance(inputs, Tensor):
            return None
        if not -inputs.dim() <= axis < inputs.dim() or inputs.dim() < 2:
            return None
        if edges.side_of(plain_indices(index)) != TARGET or edges.checked is None:
            return None
        if dim_size != edges.graph.size[TARGET] or inputs.device != edges.graph.device:
            return None
        return scope.reduce(inputs, reduce, axis % inputs.dim())


METHODS = (_CheckInput, _IndexSelect, _Aggregate)
