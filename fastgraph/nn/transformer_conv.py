"""The graph transformer layer."""

from typing import Any

import torch
from torch import Tensor

from ..graph import GraphLike
from ..ops.attention import dot_attention
from .layer import Layer, both_sides
from .linear import projection

_OP = "TransformerConv"


class TransformerConv(Layer):
    """The graph transformer layer of Shi et al. For each head, over the edges j -> i:

        weight[j, i] = softmaxⱼ <W_query x[i], W_key x[j] + Wₑ e[j, i]> / √out
        m[i] = Σ weight[j, i] (W_value x[j] + Wₑ e[j, i])

    With the heads joined, and r = W_skip x[i], the result is m + r. With `beta` it is
    β r + (1 - β) m, where β = sigmoid(<w, [m, r, m - r]>).

    Args:
        in_channels: Features per node, a pair for sources and targets, or -1 to take them from the
            first call.
        out_channels: Features per head.
        heads: The number of heads H.
        concat: Concatenate the heads, or else average them.
        beta: Whether a learned gate mixes m and r.
        dropout: The chance that a weight is dropped in training.
        edge_dim: The width D of the edge features e, if there are any.
        bias: Whether the projections of x have biases.
        root_weight: Whether r counts.
        **kwargs: `flow`, as for `Layer`.

    Shapes:
        x [N, in], or a pair of sources and targets, edge_index [2, E] or a `Graph`, and edge_attr
        [E, D] give [N, H out], or [N, out] without `concat`. As in PyG, unless
        `return_attention_weights` is None the result is a pair, whose second item is the edges
        [2, E] and their weights [E, H] before dropout.
    """

    def __init__(
        self,
        in_channels: int | tuple[int, int],
        out_channels: int,
        heads: int = 1,
        concat: bool = True,
        beta: bool = False,
        dropout: float = 0.0,
        edge_dim: int | None = None,
        bias: bool = True,
        root_weight: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.in_channels, self.out_channels, self.heads = in_channels, out_channels, heads
        self.concat, self.dropout, self.edge_dim = concat, dropout, edge_dim
        self.beta, self.root_weight = beta and root_weight, root_weight
        sizes = both_sides(in_channels)
        width, joined = heads * out_channels, out_channels * (heads if concat else 1)
        self.lin_key = projection(_OP, sizes[0], width, bias, glorot=False)
        self.lin_query = projection(_OP, sizes[1], width, bias, glorot=False)
        self.lin_value = projection(_OP, sizes[0], width, bias, glorot=False)
        self.lin_edge = projection(_OP, edge_dim, width, False, glorot=False) if edge_dim else None
        self.lin_skip = projection(_OP, sizes[1], joined, bias, glorot=False)
        self.lin_beta = projection(_OP, 3 * joined, 1, False, glorot=False) if self.beta else None
        self.reset_parameters()

    def forward(
        self,
        x: Tensor | tuple[Tensor, Tensor],
        edge_index: GraphLike,
        edge_attr: Tensor | None = None,
        return_attention_weights: bool | None = None,
    ) -> Any:
        inputs, heads = self.read(x, edge_index), (self.heads, self.out_channels)
        edge_attr = inputs.edge_features(edge_attr)
        if inputs.receivers is None:
            raise ValueError(f"{_OP}: x[1] must be a tensor, got None")
        if (edge_attr is None) != (self.lin_edge is None):
            raise ValueError(f"{_OP}: edge_attr must be given if and only if edge_dim was")
        query = self.lin_query(inputs.receivers).unflatten(-1, heads)
        key = self.lin_key(inputs.senders).unflatten(-1, heads)
        value = self.lin_value(inputs.senders).unflatten(-1, heads)
        edge = None if self.lin_edge is None else self.lin_edge(edge_attr).view(-1, *heads)
        root: Any = self.lin_skip(inputs.receivers) if self.root_weight else None
        # Where the skip connection is a plain sum, the attention op adds it in its own pass.
        adds = root is not None and self.concat and self.lin_beta is None
        result: Any = dot_attention(
            query,
            key,
            value,
            inputs.graph,
            edge_key=edge,
            edge_value=edge,
            dropout=self.dropout if self.training else 0.0,
            return_weights=return_attention_weights is not None,
            plus=root.unflatten(-1, heads) if adds else None,
        )
        out, found = (result, None) if return_attention_weights is None else result
        out = out.flatten(1) if self.concat else out.mean(1)
        if self.lin_beta is not None:
            beta = self.lin_beta(torch.cat([out, root, out - root], -1)).sigmoid()
            out = beta * root + (1 - beta) * out
        elif root is not None and not adds:
            out = out + root
        if found is None:
            return inputs.restore(out)
        edges = edge_index if isinstance(edge_index, Tensor) else edge_index.edge_index
        return inputs.restore(out), (edges, found[1])

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.in_channels}, {self.out_channels}, heads={self.heads})"
