"""What GATConv and GATv2Conv share: their options, edge features, and the joining of heads."""

from numbers import Real
from typing import Any

import torch
from torch import Tensor

from ..checks import check_count, check_floats, check_option, smaller
from ..gat import Options, Scores, attend
from ..graph import Graph, GraphLike
from ..graph.convert import to_torch
from ..linear import linear
from .aggregate import AGGREGATIONS, reduce_edges
from .layer import Inputs, Layer, add_to
from .linear import Linear, glorot_, projection, weight_of

Attended = Tensor | tuple[Tensor, tuple[Tensor, Tensor]]


class AttentionLayer(Layer):
    bias: Tensor | None
    lin_edge: Linear | None
    res: Linear | None

    def __init__(
        self,
        in_channels: int | tuple[int, int],
        out_channels: int,
        heads: int,
        concat: bool,
        negative_slope: float,
        dropout: float,
        add_self_loops: bool,
        edge_dim: int | None,
        fill_value: float | Tensor | str | None,
        residual: bool,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        op = type(self).__name__
        if not 0 <= dropout <= 1:
            raise ValueError(f"{op}: dropout must be between 0 and 1, got {dropout}")
        if not (fill_value is None or isinstance(fill_value, (Real, Tensor))):
            check_option(op, "fill_value", fill_value, (*AGGREGATIONS, "mul"))
        self.in_channels = in_channels
        self.out_channels = check_count(op, "out_channels", out_channels, least=1)
        self.heads, self.concat = check_count(op, "heads", heads, least=1), concat
        self.negative_slope, self.dropout = negative_slope, dropout
        self.add_self_loops, self.edge_dim, self.fill_value = add_self_loops, edge_dim, fill_value
        self.residual = residual

    def _projection(self, inputs: int, bias: bool = False) -> Linear:
        return projection(type(self).__name__, inputs, self.heads * self.out_channels, bias)

    def _attention_vector(self) -> torch.nn.Parameter:
        return torch.nn.Parameter(torch.empty(1, self.heads, self.out_channels))

    def _add_residual_and_bias(self, inputs: int, bias: bool) -> None:
        width = self.out_channels * (self.heads if self.concat else 1)
        self.res = projection(type(self).__name__, inputs, width, False) if self.residual else None
        self._add_bias(bias, width)

    def reset_parameters(self) -> None:
        super().reset_parameters()
        for name, parameter in self.named_parameters(recurse=False):
            if name.startswith("att"):
                glorot_(parameter)

    def _read_nodes(self, op: str, x: Any, edge_index: GraphLike, size: Any = None) -> Inputs:
        inputs = self._read(op, x, edge_index, size)
        if inputs.senders.dim() != 2:
            raise ValueError(f"{op}: x must have shape [N, F], got {list(inputs.senders.shape)}")
        return inputs

    def _loops(self, graph: Graph) -> int:
        return smaller(*graph.size) if self.add_self_loops else 0

    def _edge_features(self, op: str, inputs: Inputs, edge_attr: Tensor) -> Tensor:
        """[capacity + loops, D]: the edges' features, then those of the added loops."""
        graph = inputs.graph
        check_floats(op, "edge_attr", edge_attr)
        width = self.edge_dim if self.edge_dim is not None and self.edge_dim > 0 else "D"
        edge_attr = edge_attr[:, None] if edge_attr.dim() == 1 else edge_attr
        check_floats(op, "edge_attr", edge_attr, ("E", width))
        features = graph.to_slots(op, "edge_attr", edge_attr)
        if not self.add_self_loops:
            return features
        return torch.cat([features, self._loop_features(op, graph, features)])

    def _loop_features(self, op: str, graph: Graph, features: Tensor) -> Tensor:
        fill, shape = self.fill_value, (self._loops(graph), features.shape[1])
        if isinstance(fill, Tensor):
            if fill.dim() > 2 or any(
                a not in (1, b) for a, b in zip(fill.shape[::-1], shape[::-1], strict=False)
            ):
                raise ValueError(
                    f"{op}: fill_value must broadcast to {list(shape)}, got {list(fill.shape)}"
                )
            return fill.to(features).expand(shape)
        if not isinstance(fill, str):
            return features.new_full(shape, 1 if fill is None else fill)
        edges = graph.slots()
        node = edges.col if self.reverse else edges.row  # edge_index[1], whatever the flow
        dead = (edges.row == edges.col) | (edges.row == edges.rows)
        return reduce_edges(features, node.masked_fill(dead, -1), shape[0], fill)

    def _attend(
        self,
        op: str,
        inputs: Inputs,
        value: Tensor,
        scores: Scores,
        slope: float,
        edge_index: GraphLike,
        return_weights: bool | None,
    ) -> Attended:
        dropout = self.dropout if self.training else 0.0
        options = Options(slope, self.add_self_loops, dropout, bool(return_weights))
        result = attend(op, value, scores, inputs.graph, options)
        if isinstance(result, Tensor):
            return self._join_heads(inputs, result)
        out, (edges, weights) = result
        if inputs.values is not None:
            assert isinstance(edge_index, Tensor)
            size = inputs.graph.size[::-1]
            edges = to_torch(edges.flip(0), weights, size, edge_index.layout)
            weights = edges.values()
        return self._join_heads(inputs, out), (edges.flip(0) if self.reverse else edges, weights)

    def _join_heads(self, inputs: Inputs, out: Tensor) -> Tensor:
        addend = self.bias
        if self.res is not None and (root := inputs.receivers) is not None:
            addend = linear(root, weight_of(type(self).__name__, self.res, root), addend)
        if not self.concat and self.heads > 1:
            return inputs.restore(add_to(out.mean(1), addend))
        if addend is not None:  # before flattening, because a view changed in place costs a copy
            out = add_to(out, addend.view(*addend.shape[:-1], self.heads, self.out_channels))
        return inputs.restore(out.flatten(1))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.in_channels}, {self.out_channels}, heads={self.heads})"


def edge_attributes(inputs: Inputs, edge_attr: Tensor | None) -> Tensor | None:
    """`edge_attr`, or else the values of a sparse matrix that holds a vector in each entry."""
    if edge_attr is None and inputs.values is not None and inputs.values.dim() > 1:
        return inputs.values
    return edge_attr


def head_blocks(att: Tensor) -> Tensor:
    """[H S, H C], for `att` [S, H, C]: the weight that multiplies each head by its own vectors."""
    identity = torch.eye(att.shape[1], dtype=att.dtype, device=att.device)
    return (att * identity[:, None, :, None]).flatten(2).flatten(0, 1)
