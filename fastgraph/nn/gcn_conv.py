"""The graph convolution of Kipf and Welling."""

from typing import Any

import torch
from torch import Tensor

from ..backends import exporting, use_reference
from ..checks import is_eager
from ..graph import Graph, GraphLike, as_graph
from ..graph.graph import reusable_copy
from ..linear import linear
from ..sparse import Operator
from ..sparse.degree import degrees, inverse_power
from ..sparse.layout import node_features
from .aggregate import adjacency_of, aggregate
from .few_edges import few_edges
from .layer import Layer, add_to, edge_weights
from .linear import projection, weight_of


def _may_have_loops(graph: Graph) -> bool:
    """Looks only where that is free: a GPU would have to be waited for."""
    if not (graph.incoming.col.is_cpu and is_eager()) or use_reference(graph.incoming.col):
        return True
    edges = graph.slots()
    return bool((edges.row == edges.col).any())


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
        # Under PyG's name, because its users clear the cache by setting this to None.
        self._cached_edge_index: tuple[Graph, tuple[Any, ...]] | None = None

    def _normalize(self, x: Tensor, graph: Graph, weight: Tensor | None, sparse: bool) -> Operator:
        """PyG's loops: on a sparse matrix they add to its own. On weighted edges a node keeps its
        last loop, if it has one. Without weights every node gets one of weight 1, even if improved.
        """
        loops: Tensor | int = 0
        if self.add_self_loops:
            loops = 2 if self.improved and weight is not None else 1
            if weight is not None and not sparse and _may_have_loops(graph):
                weight, missing = _keep_last_loops(graph, weight)
                loops = missing * loops
        adjacency = adjacency_of(graph, x, weight)
        if self.add_self_loops and weight is None:
            adjacency = Operator(*adjacency[:2], skip_loops=True)
        totals = degrees(adjacency, x) + loops
        scale = totals.rsqrt() if adjacency.skip_loops else inverse_power(totals, 0.5)
        diagonal = scale * scale if self.add_self_loops else None
        if diagonal is not None and weight is not None:
            diagonal = diagonal * loops
        return adjacency.with_factors(adjacency.weight, scale, scale, diagonal)

    def _matrix(self, x: Tensor, edge_index: GraphLike, edge_weight: Tensor | None) -> Operator:
        op = "GCNConv"
        if self._cached_edge_index is not None:
            graph, factors = self._cached_edge_index
            graph = as_graph(op, graph, (x.shape[-2], x.shape[-2]), x)
            return Operator(*graph.patterns(x), *factors)
        inputs = self._read(op, x, edge_index)
        graph = inputs.graph
        weight = graph.weights(op, edge_weights(op, inputs.values, edge_weight))
        if not self.normalize:
            return adjacency_of(graph, x, weight)
        matrix = self._normalize(x, graph, weight, sparse=inputs.values is not None)
        if self.cached and not (exporting() or torch._C._are_functorch_transforms_active()):
            copies = [f if f is None else reusable_copy(f) for f in matrix.factors]
            self._cached_edge_index = graph.snapshot(), (matrix.skip_loops, *copies)
        return matrix

    def _apply(self, *args: Any, **kwargs: Any) -> "GCNConv":
        self._cached_edge_index = None  # it would stay on the old device, in the old type
        return super()._apply(*args, **kwargs)

    def forward(
        self, x: Tensor, edge_index: GraphLike, edge_weight: Tensor | None = None
    ) -> Tensor:
        if isinstance(x, (tuple, list)):
            raise ValueError("GCNConv: x must be one tensor, got a pair (SAGEConv takes those)")
        plain = self.add_self_loops and self.normalize and not self.cached and edge_weight is None
        unweighted = getattr(edge_index, "slot_weight", None) is None
        if (
            plain
            and unweighted
            and (few := few_edges("GCNConv", x, edge_index, self.reverse, True))
        ):
            return linear(few.aggregate(x, "gcn"), weight_of("GCNConv", self.lin, x), self.bias)
        nodes = node_features("GCNConv", x, edge_index)
        weight = weight_of("GCNConv", self.lin, nodes)
        narrower = weight.shape[0] < weight.shape[1]  # the narrower rows travel along the edges
        sent = linear(nodes, weight) if narrower else nodes
        out = aggregate(self._matrix(sent, edge_index, edge_weight), sent)
        out = add_to(out, self.bias) if narrower else linear(out, weight, self.bias)
        if out.dtype != weight.dtype:
            out = out.to(weight.dtype)  # PyG's type under autocast
        return out if nodes is x else out.unflatten(0, x.shape[:2])

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.in_channels}, {self.out_channels})"
