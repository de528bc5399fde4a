"""The graph convolution of Kipf and Welling."""

from typing import Any

from torch import Tensor

from ..graph import Graph, GraphLike
from ..ops.aggregate import Scaling, aggregate, aggregate_linear, gcn_scaling
from .layer import Inputs, Layer
from .linear import add_bias, fusable_weights, projection


class GCNConv(Layer):
    """The graph convolution of Kipf and Welling, where D holds the degrees of A + I.

        out = D^-½ (A + I) D^-½ x W + b

    Args:
        in_channels: Features per node, or -1 to take them from the first call.
        out_channels: Features per node of the result.
        improved: Use A + 2I, if the edges have weights.
        cached: Keep the first call's normalised graph, and ignore every later one.
        add_self_loops: Whether to add I. By default, if `normalize` is set.
        normalize: Whether to scale by D^-½.
        bias: Whether to add b.
        **kwargs: `flow` and `node_dim`, as for `Layer`.

    Shapes:
        x [..., N, in], edge_index [2, E] or a `Graph`, and edge_weight [E] give [..., N, out].
    """

    uses_edge_weights = True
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
        # This has PyG's name, because its users clear the cache by setting this to None.
        self._cached_edge_index: tuple[Graph, Scaling] | None = None

    def _apply(self, *args: Any, **kwargs: Any) -> "GCNConv":
        self._cached_edge_index = None  # it would stay on the old device, in the old type
        return super()._apply(*args, **kwargs)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        cache = state.get("_cached_edge_index")
        if cache is not None and not isinstance(cache[1], Scaling):  # pickled by release 0.1
            skip_loops, weight, target, source, own = cache[1]
            weight = None if weight is None else weight[cache[0].live_slots_in_0_1]
            graph = cache[0].with_weight(weight)
            self._cached_edge_index = graph, Scaling(source, target, own, skip_loops)

    def _normalized(self, inputs: Inputs) -> tuple[Graph, Scaling | None]:
        if self._cached_edge_index is not None:
            return self._cached_edge_index
        if not self.normalize:
            return inputs.graph, None
        loop_weight = (2 if self.improved else 1) if self.add_self_loops else 0
        is_matrix, dtype = inputs.values is not None, inputs.senders.dtype
        graph, scaling = gcn_scaling(inputs.graph, loop_weight, add_to_loops=is_matrix, dtype=dtype)
        if self.cached:
            self._cached_edge_index = self.for_cache((graph, scaling))
        return graph, scaling

    def forward(
        self, x: Tensor, edge_index: GraphLike, edge_weight: Tensor | None = None
    ) -> Tensor:
        if isinstance(x, (tuple, list)):
            raise ValueError("GCNConv: x must be one tensor, got a pair (SAGEConv takes those)")
        if self._cached_edge_index is not None:
            edge_index, edge_weight = self._cached_edge_index[0], None
        inputs = self.read(x, edge_index, edge_weight=edge_weight)
        x, lin, (graph, scaling) = inputs.senders, self.lin, self._normalized(inputs)
        if (weights := fusable_weights("GCNConv", x, lin)) is None:
            out = aggregate(lin(x), graph, node_dim=-2, scaling=scaling)
            return inputs.restore(add_bias(out, self.bias))
        out = aggregate_linear(x, graph, weights[0], self.bias, scaling=scaling)
        return inputs.restore(out.to(dtype=weights[0].dtype))  # PyG's type under autocast

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.in_channels}, {self.out_channels})"
