"""The attention layer of GATv2, whose ranking of neighbours depends on the node that asks."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import leaky_relu

from ..gat import Scores
from ..graph import Graph, GraphLike
from ..linear import linear, linear_each
from .aggregate import sum_of_ends
from .attention import Attended, AttentionLayer, edge_attributes, head_blocks
from .layer import Features, add_to, both_sides
from .linear import weight_of


class GATv2Conv(AttentionLayer):
    """[N, in] to [N, heads * out]. The arguments are those of PyG's `GATv2Conv`.

    With edge features, the logits are made from an edges x features tensor.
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
        logits = (negative_slope, dropout, add_self_loops, edge_dim, fill_value)
        super().__init__(in_channels, out_channels, heads, concat, *logits, residual, **kwargs)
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

    def _project(self, first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
        lin_l, lin_r = self.lin_l, self.lin_r
        if first is not second:
            return lin_l(first), lin_r(second)
        if self.share_weights:
            left = lin_l(first)
            return left, left
        weights = [weight_of("GATv2Conv", lin_l, first), weight_of("GATv2Conv", lin_r, first)]
        left, right = linear_each(first, weights, lin_l.bias)
        return left, add_to(right, lin_r.bias)

    def _edge_logits(self, graph: Graph, value: Tensor, query: Tensor, features: Tensor) -> Tensor:
        """[capacity + loops, H]."""
        edges, loop = graph.slots(), torch.arange(self._loops(graph), device=graph.device)
        source, target = torch.cat([edges.col, loop]), torch.cat([edges.row, loop])
        if graph.padded:
            dead = target == edges.rows
            source, target = source.masked_fill(dead, -1), target.masked_fill(dead, -1)
        projected = linear(features, weight_of("GATv2Conv", self.lin_edge, features))
        joined = leaky_relu(
            sum_of_ends(source, target, value, query, projected), self.negative_slope
        )
        return linear(joined, head_blocks(self.att))

    def forward(
        self,
        x: Features,
        edge_index: GraphLike,
        edge_attr: Tensor | None = None,
        return_attention_weights: bool | None = None,
    ) -> Attended:
        op, shape = "GATv2Conv", (self.heads, self.out_channels)
        inputs = self._read_nodes(op, x, edge_index)
        if inputs.receivers is None:
            raise ValueError(f"{op}: x[1] must be a tensor, got None")
        value, query = self._project(inputs.senders, inputs.receivers)
        edge_attr = edge_attributes(inputs, edge_attr)
        if edge_attr is None:
            scores = Scores(query=query.view(query.shape[0], *shape), att=self.att.view(shape))
            slope = self.negative_slope
        elif self.edge_dim is None:
            raise ValueError(f"{op}: edge_attr needs a layer made with edge_dim, got None")
        else:  # GAT's form with a slope of one takes the logits as they are
            features = self._edge_features(op, inputs, edge_attr)
            logits = self._edge_logits(inputs.graph, value, query, features)
            source, target = (logits.new_zeros(nodes, self.heads) for nodes in inputs.graph.size)
            scores, slope = Scores(source, target, logits), 1.0
        value = value.view(value.shape[0], *shape)
        return self._attend(op, inputs, value, scores, slope, edge_index, return_attention_weights)
