"""What GATConv and GATv2Conv share: their options, edge features, and the joining of heads."""

from collections.abc import Callable
from numbers import Real
from typing import Any

import torch
from torch import Tensor

from ..checks import check_count, check_floats, check_option
from ..dispatch import smaller
from ..dispatch.modes import warn
from ..graph.convert import to_torch
from ..ops.aggregate import scatter
from ..ops.attention.op import Attended as Attended
from .layer import AGGREGATIONS, Inputs, Layer
from .linear import Linear, add_bias, glorot_, is_plain_linear, projection


class AttentionLayer(Layer):
    """The base of `GATConv`, which describes the arguments, and of `GATv2Conv`."""

    bias: Tensor | None
    lin_edge: Any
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

    def _edge_attr(self, inputs: Inputs, edge_attr: Tensor | None) -> Tensor | None:
        """[E, D]: `edge_attr`, or else the vectors in a sparse matrix's entries, or None."""
        op = type(self).__name__
        edge_attr = inputs.edge_features(edge_attr)
        if edge_attr is None:
            return None
        if self.lin_edge is None:
            warn(f"{op}: edge_attr is ignored, because edge_dim is None", stacklevel=5)
            return None
        check_floats(op, "edge_attr", edge_attr)
        edge_attr = edge_attr[:, None] if edge_attr.dim() == 1 else edge_attr
        width = self.edge_dim if self.edge_dim is not None and self.edge_dim > 0 else "D"
        check_floats(op, "edge_attr", edge_attr, (inputs.graph.num_edges, width), inputs.senders)
        return edge_attr

    def _loop_attr(self, inputs: Inputs, edge_attr: Tensor) -> Tensor:
        """The features of the added loops: [loops, D]."""
        fill, shape = self.fill_value, (smaller(*inputs.graph.size), edge_attr.shape[1])
        if isinstance(fill, Tensor):
            sizes = zip(fill.shape[::-1], shape[::-1], strict=False)
            if fill.dim() > 2 or any(given not in (1, wanted) for given, wanted in sizes):
                rule = f"{type(self).__name__}: fill_value must broadcast to {list(shape)}"
                raise ValueError(f"{rule}, got {list(fill.shape)}")
            return fill.to(edge_attr).expand(shape)
        if not isinstance(fill, str):
            return edge_attr.new_full(shape, 1 if fill is None else fill)
        # As in PyG, a node's loop reduces the edges with that node in edge_index[1], whatever the
        # flow. An extra group, which is dropped, takes the graph's own loops and the edges of nodes
        # that get no loop.
        source, target = inputs.graph.edge_index.unbind()
        node = source if self.reverse else target
        node = torch.where((source == target) | (node >= shape[0]), shape[0], node)
        return scatter(edge_attr, node, shape[0] + 1, fill)[:-1]

    def _on_edges(self, inputs: Inputs, edge_attr: Tensor, project: Callable) -> Tensor:
        """Projects the features of the edges and of the added loops: [E + loops, heads, ...]."""
        if self.add_self_loops:
            edge_attr = torch.cat([edge_attr, self._loop_attr(inputs, edge_attr)])
        if not self.add_self_loops or is_plain_linear(self.lin_edge):
            return self._by_head(project(edge_attr), inputs)
        # A hooked or replaced projection must get PyG's rows, which omit the graph's own loops.
        source, target = inputs.graph.edge_index.unbind()
        added = source.new_ones(edge_attr.shape[0] - source.shape[0], dtype=torch.bool)
        seen = torch.cat([source != target, added]).nonzero().squeeze(1)
        rows = project(edge_attr.index_select(0, seen))
        rows = rows.new_zeros(edge_attr.shape[0], rows.shape[1]).index_copy(0, seen, rows)
        return self._by_head(rows, inputs)

    def _by_head(self, x: Tensor, inputs: Inputs) -> Tensor:
        """[..., N, H C] as [N, heads, C]. The items of a batch on one graph count as more heads."""
        lead, heads = inputs.senders.shape[:-2], self.heads
        x = x.view(*x.shape[:-1], heads, x.shape[-1] // heads)
        return x.expand(*lead, *x.shape[-3:]).movedim(-3, 0).flatten(1, -2) if lead else x

    def _options(self, inputs: Inputs, return_weights: bool | None) -> dict[str, Any]:
        """The keyword arguments of the attention op, which also adds the residual and the bias."""
        plus = None if self.bias is None else self.bias[None]
        if self.res is not None and inputs.receivers is not None:
            plus = add_bias(self.res(inputs.receivers), plus)
        if plus is not None:  # without concat, adding it to each head adds it to their mean
            plus = self._by_head(plus if self.concat else plus.tile(self.heads), inputs)
        return {
            "negative_slope": self.negative_slope,
            "self_loops": self.add_self_loops,
            "dropout": self.dropout if self.training else 0.0,
            "return_weights": bool(return_weights),
            "plus": plus,
        }

    def _finish(self, inputs: Inputs, result: Attended, edge_index: Any) -> Attended:
        """Joins the heads of an attention op's result, and returns any weights as PyG does."""
        out, heads = result if isinstance(result, Tensor) else result[0], self.heads
        if lead := inputs.senders.shape[:-2]:
            out = out.unflatten(1, (*lead, heads)).movedim(0, -3)
        out = inputs.restore(out.flatten(-2) if self.concat or heads == 1 else out.mean(-2))
        if isinstance(result, Tensor):
            return out
        edges, weights = result[1][0], result[1][1].unflatten(1, (*lead, heads))
        if inputs.values is not None:
            edges = to_torch(edges.flip(0), weights, inputs.graph.size[::-1], edge_index.layout)
            weights = edges.values()
        return out, (edges.flip(0) if self.reverse else edges, weights.movedim(0, -2))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.in_channels}, {self.out_channels}, heads={self.heads})"
