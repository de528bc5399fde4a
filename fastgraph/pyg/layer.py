"""The `forward` of an accelerated layer."""

import inspect
import itertools
from typing import Any

import torch
from torch import Tensor

from ..dispatch.placeholders import has_compiled_part, is_compiled, may_defer
from ..graph import Graph
from ..graph.prepare import edge_list, size_error
from ..ops.messages import Log
from . import propagate, whole
from .method import Method
from .softmax import LayerScope


class Forward(Method):
    """Runs fastgraph's equivalent layer if possible, or else the layer's own code with fusion.

    With `fuses` false, it only converts `Graph` arguments before calling the layer's own code.
    """

    name = "forward"

    def __init__(self, layer: Any, fuses: bool) -> None:
        super().__init__(layer)
        parameters = inspect.signature(self.original()).parameters.values()
        self.positional = [p.name for p in parameters if p.kind == p.POSITIONAL_OR_KEYWORD]
        self.names = [p.name for p in parameters]
        self.fuses = fuses
        self.adapter = whole.adapter_for(layer) if fuses and self.replaced is None else None
        self.latest: Log | str = "not called yet"  # for `fusion_report`

    def _note(self, outcome: Log | str) -> None:
        if not torch.compiler.is_compiling():  # compiled code should not modify the layer
            self.latest = outcome

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        given = dict(zip(self.positional, args, strict=False)) | kwargs
        if self.adapter is not None and len(given) == len(args) + len(kwargs):
            out = self.adapter.run(given)
            if out is not None:
                self._note(f"ran whole as fastgraph.nn.{type(self.layer).__name__}")
                return out
        if any(map(_holds_graph, (*args, *kwargs.values()))):
            args, kwargs = self._without_graphs(args, kwargs, given)
            given = dict(zip(self.positional, args, strict=False)) | kwargs
        edges = given.get("edge_index")
        if not (self.fuses and may_defer()):
            self._note("ran as in PyG" + ", under a tracer or transform" * self.fuses)
        elif isinstance(edges, Tensor) and not propagate.is_worthwhile(edges):
            self._note("ran as in PyG: a sparse matrix, or too few edges to gain")
        elif has_compiled_part(self.layer) or is_compiled(self.layer.message):
            self._note("ran as in PyG: a part of it is compiled or scripted")
        else:
            tensors = (x for x in given.values() if isinstance(x, Tensor))
            first = next(itertools.chain(tensors, self.layer.parameters()), None)
            device = "cpu" if first is None or first.is_meta else first.device.type
            with LayerScope(device, self.layer, edges) as scope:
                self._note(scope.log)
                return self.plain(*args, **kwargs)
        return self.plain(*args, **kwargs)

    def _without_graphs(self, args: Any, kwargs: Any, given: dict[str, Any]) -> tuple[Any, Any]:
        """Replaces each `Graph` by its `edge_index`, and passes on its weights and size."""
        graphs = [x for x in (*args, *kwargs.values()) if isinstance(x, Graph)]
        args = [_as_edge_lists(x) for x in args]
        kwargs = {name: _as_edge_lists(x) for name, x in kwargs.items()}
        if len(graphs) != 1:
            return args, kwargs
        graph, x = graphs[0], given.get("x")
        if isinstance(x, Tensor) and graph.size[0] not in x.shape[: max(x.dim() - 1, 1)]:
            nodes = x.shape[max(x.dim() - 2, 0)]
            raise size_error(type(self.layer).__name__, "the graph", (nodes, nodes), graph.size)
        size = graph.size if isinstance(x, (tuple, list)) else None
        for name, value in (("edge_weight", graph.weight), ("size", size)):
            if value is not None and name in self.names and given.get(name) is None:
                if name in self.positional[: len(args)]:
                    args[self.positional.index(name)] = value
                else:
                    kwargs[name] = value
        return args, kwargs


def _as_edge_lists(value: Any) -> Any:
    if isinstance(value, Graph):
        return edge_list(value)
    return {key: _as_edge_lists(x) for key, x in value.items()} if _holds_graph(value) else value


def _holds_graph(value: Any) -> bool:
    if isinstance(value, dict):
        return any(isinstance(item, Graph) for item in value.values())
    return isinstance(value, Graph)
