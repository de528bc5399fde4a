"""The graph convolution of Kipf and Welling."""

from typing import Any

import torch
from torch import Tensor

from ..backends import exporting
from ..chebyshev.laplacian import inverse_power
from ..graph import Graph, GraphLike, as_graph
from ..linear import linear
from ..sparse import Operator, make_operator
from ..sparse.layout import node_features
from .aggregate import aggregate, weighted_degrees
from .layer import Layer, add_to, edge_weights
from .linear import projection, weight_of


def _keep_last_loops(graph: Graph, weight: Tensor) -> tuple[Tensor, Tensor]:
    """The weights with all but each node's last loop zeroed, and [N] whether it has no loop."""
    edges = graph.slots()
    slot = torch.arange(graph.capacity, device=graph.device)
    loop = edges.row == edges.col
    last = slot.new_full((edges.rows + 1,), -1)
    last = last.scatter_reduce(0, edges.row, torch.where(loop, slot, -1), "amax")
    return weight.masked_fill(loop & (last.gather(0, edges.row) != slot), 0), last[:-1] < 0


class GCNConv(Layer):
    """D^-½ (A + I) D^-½ x W: [..., N, in] to [..., N, out], with the arguments of PyG's `GCNConv`.

    Degrees sum the absolute weights of each node's incoming edges.
    """

    bias: Tensor | None

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        improved: bool = False,
        cached: bool = False,
        add_self_loops: bool | None = None,
        normalize: bool = True,
        bias: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if add_self_loops and not normalize:
            raise ValueError("GCNConv: add_self_loops=True needs normalize=True, got False")
        self.in_channels, self.out_channels = in_channels, out_channels
        self.improved, self.cached, self.normalize = improved, cached, normalize
        self.add_self_loops = normalize if add_self_loops is None else add_self_loops
        self.lin = projection("GCNConv", in_channels, out_channels, bias=False)
        self._add_bias(bias, out_channels)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        super().reset_parameters()
        self._first_graph: tuple[Graph, bool] | None = None

    def _graph(
        self, x: Tensor, edge_index: GraphLike, edge_weight: Tensor | None
    ) -> tuple[Graph, Tensor | None, bool]:
        """The graph, its slots' weights, and whether it was a sparse matrix."""
        op = "GCNConv"
        if self._first_graph is not None:
            graph, sparse = self._first_graph
            graph = graph if graph.device == x.device else graph.to(x.device)
            return as_graph(op, graph, (x.shape[-2],) * 2, x), graph.slot_weight, sparse
        inputs = self._read(op, x, edge_index)
        graph, sparse = inputs.graph, inputs.values is not None
        weight = graph.weights(op, edge_weights(op, inputs.values, edge_weight))
        if self.cached and self.normalize and not exporting():
            self._first_graph = graph.snapshot(weight), sparse
        return graph, weight, sparse

    def _operator(self, x: Tensor, graph: Graph, weight: Tensor | None, sparse: bool) -> Operator:
        """PyG's loops: on a sparse matrix they add to its own. On weighted edges a node keeps its
        last loop, if it has one. Without weights every node gets one of weight 1, even if improved.
        """
        if not self.normalize:
            return make_operator(graph, x, weight)
        loops: Tensor | float = 0.0
        if self.add_self_loops:
            loops = 2.0 if self.improved and weight is not None else 1.0
            if weight is not None and not sparse:
                weight, missing = _keep_last_loops(graph, weight)
                loops = missing * loops
        adjacency = make_operator(graph, x, weight, self.add_self_loops and weight is None)
        scale = inverse_power(weighted_degrees(adjacency, x) + loops, 0.5)
        diagonal = scale * scale * loops if self.add_self_loops else None
        return adjacency.with_factors(adjacency.weight, scale, scale, diagonal)

    def forward(
        self, x: Tensor, edge_index: GraphLike, edge_weight: Tensor | None = None
    ) -> Tensor:
        if isinstance(x, (tuple, list)):
            raise ValueError("GCNConv: x must be one tensor, got a pair (SAGEConv takes those)")
        nodes = node_features("GCNConv", x, edge_index)
        matrix = self._operator(nodes, *self._graph(nodes, edge_index, edge_weight))
        weight = weight_of("GCNConv", self.lin, nodes)
        if weight.shape[0] < weight.shape[1]:  # the narrower rows travel along the edges
            out = add_to(aggregate(matrix, linear(nodes, weight)), self.bias)
        else:
            out = linear(aggregate(matrix, nodes), weight, self.bias)
        out = out.to(weight.dtype)  # PyG's type under autocast
        return out if nodes is x else out.unflatten(0, x.shape[:2])

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.in_channels}, {self.out_channels})"
