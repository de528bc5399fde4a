"""The attention layer of GATv2, in which each target can rank its neighbours differently."""

from typing import Any

from torch import Tensor

from ..graph import GraphLike
from ..ops.attention import gatv2_attention
from .attention import Attended, AttentionLayer
from .layer import Features, both_sides


class GATv2Conv(AttentionLayer):
    """The attention layer of Brody et al. For each head, over the edges j -> i:

        weight[j, i] = softmaxⱼ <a, leaky_relu(Wₗ x[j] + Wᵣ x[i] + Wₑ e[j, i])>
        out[i] = Σ weight[j, i] Wₗ x[j] + b

    Args:
        in_channels, out_channels, heads, concat, negative_slope, dropout: As for `GATConv`.
        add_self_loops, edge_dim, fill_value, residual, **kwargs: Likewise.
        bias: Whether to add b, and biases to Wₗ and Wᵣ.
        share_weights: Use one matrix as both Wₗ and Wᵣ.

    Shapes:
        x [..., N, in], or a pair of sources and targets, edge_index [2, E] or a `Graph`, and
        edge_attr [E, D] give [..., N, H out], or [..., N, out] without `concat`.
        With `return_attention_weights`, the result is a pair, whose second item is the edges
        [2, E'], with added loops last, and their weights [..., E', H].
    """

    def __init__(
        self,
        in_channels: int | tuple[int, int],
        out_channels: int,
        heads: int = 1,
        concat: bool = True,
        negative_slope: float = 0.2,
        dropout: float = 0.0,
        add_self_loops: bool = True,
        edge_dim: int | None = None,
        fill_value: float | Tensor | str = "mean",
        bias: bool = True,
        share_weights: bool = False,
        residual: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(
            in_channels,
            out_channels,
            heads,
            concat,
            negative_slope,
            dropout,
            add_self_loops,
            edge_dim,
            fill_value,
            residual,
            **kwargs,
        )
        first, second = both_sides(in_channels)
        self.share_weights = share_weights
        self.lin_l = self._projection(first, bias)
        self.lin_r = self.lin_l if share_weights else self._projection(second, bias)
        self.att = self._attention_vector()
        self.lin_edge = None if edge_dim is None else self._projection(edge_dim)
        self._add_residual_and_bias(second, bias)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        if self.share_weights:  # PyG draws the shared weights twice
            self.lin_l.reset_parameters()
        super().reset_parameters()

    def forward(
        self,
        x: Features,
        edge_index: GraphLike,
        edge_attr: Tensor | None = None,
        return_attention_weights: bool | None = None,
    ) -> Attended:
        inputs = self.read(x, edge_index)
        if inputs.receivers is None:
            raise ValueError("GATv2Conv: x[1] must be a tensor, got None")
        if edge_attr is not None and self.lin_edge is None:
            raise ValueError("GATv2Conv: edge_attr needs a layer made with edge_dim, got None")
        options = self._options(inputs, return_attention_weights)
        value = query = self._by_head(self.lin_l(inputs.senders), inputs)
        if not (self.share_weights and isinstance(x, Tensor)):
            query = self._by_head(self.lin_r(inputs.receivers), inputs)
        if (edge_attr := self._edge_attr(inputs, edge_attr)) is not None:
            options["edge_key"] = self._on_edges(inputs, edge_attr, self.lin_edge)
        att = self._by_head(self.att.flatten(1), inputs).squeeze(0)
        result = gatv2_attention(value, query, att, inputs.graph, **options)
        return self._finish(inputs, result, edge_index)
