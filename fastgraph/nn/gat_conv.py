"""The graph attention layer."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from ..graph import GraphLike
from ..ops.attention import gat_attention, head_scores, project_heads
from .attention import Attended, AttentionLayer
from .layer import Features, Inputs, Size, both_sides
from .linear import fusable_weights


def _project(lin: Any, att: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
    """lin(x), and its dot product with `att` for each head."""
    if (weights := fusable_weights("GATConv", x, lin)) is not None:
        return project_heads(x, att, weights[0])
    value = lin(x)
    return value, head_scores(value, att)


def _score(lin: Any, att: Any, x: Tensor) -> Tensor:
    """Only the dot products of `_project`, which need not compute lin(x)."""
    weights = fusable_weights("GATConv", x, lin)
    return head_scores(lin(x), att) if weights is None else head_scores(x, att, weights[0])


class GATConv(AttentionLayer):
    """The graph attention layer of Veličković et al. For each head, over the edges j -> i:

        weight[j, i] = softmaxⱼ leaky_relu(<a_src, W x[j]> + <a_dst, W x[i]> + <a_edge, Wₑ e[j, i]>)
        out[i] = Σ weight[j, i] W x[j] + b

    Args:
        in_channels: Features per node, a pair for sources and targets, or -1 to take them from the
            first call.
        out_channels: Features per head.
        heads: The number of heads H.
        concat: Concatenate the heads, or else average them.
        negative_slope: The slope of the leaky ReLU below zero.
        dropout: The chance that a weight is dropped in training.
        add_self_loops: Replace the graph's loops by one for each node.
        edge_dim: The width D of the edge features e, if there are any.
        fill_value: The added loops' features: a number, a tensor, or a reduction of the node's
            edges ("sum", "mean", "max", "min" or "mul").
        bias: Whether to add b.
        residual: Also add a projection of x[i].
        **kwargs: `flow`, as for `Layer`.

    Shapes:
        x [..., N, in], or a pair of sources and targets, edge_index [2, E] or a `Graph`, and
        edge_attr [E, D] give [..., N, H out], or [..., N, out] without `concat`. `size` is the
        numbers of sources and targets. With `return_attention_weights`, the result is a pair, whose
        second item is the edges [2, E'], with added loops last, and their weights [..., E', H].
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
        self.lin = self.lin_src = self.lin_dst = None
        if isinstance(in_channels, (tuple, list)):
            self.lin_src, self.lin_dst = self._projection(first), self._projection(second)
        else:
            self.lin = self._projection(first)
        self.att_src, self.att_dst = self._attention_vector(), self._attention_vector()
        self.lin_edge = None if edge_dim is None else self._projection(edge_dim)
        self.att_edge = None if edge_dim is None else self._attention_vector()
        self._add_residual_and_bias(second, bias)
        self.reset_parameters()

    def _score_nodes(self, inputs: Inputs, is_pair: bool) -> tuple[Tensor, ...]:
        """The senders' values [..., N, H C] and scores [..., N, H], and the receivers' scores."""
        senders, receivers, lin = inputs.senders, inputs.receivers, self.lin
        if lin is not None and not is_pair:
            value, scores = _project(lin, torch.cat([self.att_src, self.att_dst]), senders)
            return value, *scores.view(*scores.shape[:-1], self.heads, 2).unbind(-1)
        value, source = _project(self.lin_src if lin is None else lin, self.att_src, senders)
        if receivers is None:
            return value, source, source.new_zeros(inputs.graph.size[1], self.heads)
        return value, source, _score(self.lin_dst if lin is None else lin, self.att_dst, receivers)

    def forward(
        self,
        x: Features,
        edge_index: GraphLike,
        edge_attr: Tensor | None = None,
        size: Size = None,
        return_attention_weights: bool | None = None,
    ) -> Attended:
        inputs = self.read(x, edge_index, size)
        options = self._options(inputs, return_attention_weights)
        value, *scores = self._score_nodes(inputs, not isinstance(x, Tensor))
        if inputs.senders.dim() > 2:
            scores = [self._by_head(score, inputs).squeeze(2) for score in scores]
        if (edge_attr := self._edge_attr(inputs, edge_attr)) is not None:
            both = self._on_edges(inputs, edge_attr, partial(_score, self.lin_edge, self.att_edge))
            edges = edge_attr.shape[0]
            parts = both.squeeze(2).split([edges, both.shape[0] - edges])
            options |= {"edge_score": parts[0], "loop_score": parts[1]}
        value = self._by_head(value, inputs)
        result = gat_attention(value, scores[0], scores[1], inputs.graph, **options)
        return self._finish(inputs, result, edge_index)
