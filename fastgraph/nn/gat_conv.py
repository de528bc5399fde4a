"""The graph attention layer."""

import warnings
from typing import Any

import torch
from torch import Tensor

from ..gat import Scores
from ..graph import GraphLike
from ..linear import linear, linear_each
from .attention import Attended, AttentionLayer, edge_attributes, head_blocks
from .layer import Features, Inputs, Size, both_sides
from .linear import Linear, weight_of


def _score_weights(att: Tensor, weight: Tensor) -> Tensor:
    """[H S, in], for `att` [S, H, C]: scores straight from the input of the projection `weight`."""
    by_head = weight.view(att.shape[1], att.shape[2], weight.shape[1])
    return torch.bmm(att.transpose(0, 1), by_head).flatten(0, 1)


def _project_and_score(x: Tensor, weight: Tensor, att: Tensor) -> tuple[Tensor, Tensor]:
    """The values [N, H C], and their products [N, H S] with each vector of `att` [S, H, C]."""
    if weight.shape[1] <= min(2 * weight.shape[0], 256):
        value, scores = linear_each(x, [weight, _score_weights(att, weight)])
        return value, scores
    # x is much wider than the values, or the weight is large: read the values again instead.
    value = linear(x, weight)
    return value, linear(value, head_blocks(att))


class GATConv(AttentionLayer):
    """Graph attention: [N, in] to [N, heads * out]. The arguments are those of PyG's `GATConv`."""

    lin: Linear | None
    lin_src: Linear | None
    lin_dst: Linear | None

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
        shape = (in_channels, out_channels, heads, concat)
        edges = (add_self_loops, edge_dim, fill_value)
        super().__init__(*shape, negative_slope, dropout, *edges, residual, **kwargs)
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

    def _score_nodes(self, inputs: Inputs) -> tuple[Tensor, Tensor, Tensor]:
        """The senders' values and scores, and the receivers' scores."""
        senders, receivers, lin = inputs.senders, inputs.receivers, self.lin
        lins = (self.lin_src, self.lin_dst) if lin is None else (lin, lin)
        atts = (self.att_src, self.att_dst)
        weight = weight_of("GATConv", lins[0], senders)
        if lin is not None and senders is receivers:
            value, scores = _project_and_score(senders, weight, torch.cat(atts))
            source, target = scores.view(scores.shape[0], self.heads, 2).unbind(2)
            return value, source, target
        value, source = _project_and_score(senders, weight, atts[0])
        if receivers is None:
            return value, source, source.new_zeros(inputs.graph.size[1], self.heads)
        weight = _score_weights(atts[1], weight_of("GATConv", lins[1], receivers))
        return value, source, linear(receivers, weight)

    def forward(
        self,
        x: Features,
        edge_index: GraphLike,
        edge_attr: Tensor | None = None,
        size: Size = None,
        return_attention_weights: bool | None = None,
    ) -> Attended:
        op = "GATConv"
        inputs = self._read_nodes(op, x, edge_index, size)
        value, source, target = self._score_nodes(inputs)
        edge_attr, edge = edge_attributes(inputs, edge_attr), None
        if edge_attr is not None and self.att_edge is not None:
            features = self._edge_features(op, inputs, edge_attr)
            weight = _score_weights(self.att_edge, weight_of("GATConv", self.lin_edge, features))
            edge = linear(features, weight)
        elif edge_attr is not None and not torch.compiler.is_compiling():
            warnings.warn(f"{op}: edge_attr is ignored, because edge_dim is None", stacklevel=4)
        value = value.view(value.shape[0], self.heads, self.out_channels)
        scores, slope = Scores(source, target, edge), self.negative_slope
        return self._attend(op, inputs, value, scores, slope, edge_index, return_attention_weights)
