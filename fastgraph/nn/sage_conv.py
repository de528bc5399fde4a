"""The GraphSAGE layer."""

from typing import Any

import torch
from torch import Tensor

from ..graph import GraphLike
from ..linear import linear, linear_each, linear_sum
from .aggregate import AGGREGATIONS, LINEAR, aggregate, neighborhoods
from .layer import Features, Inputs, Layer, Size, add_to, both_sides
from .linear import projection, weight_of

_OP = "SAGEConv"


class SAGEConv(Layer):
    """W₁ mean(x[j]) + W₂ x[i]: [..., N, in] to [..., N, out], with PyG's `SAGEConv`'s arguments.

    `aggr` is "mean", "sum", "max" or "min", or a list of these, whose results are concatenated.
    """

    aggregations = AGGREGATIONS
    concatenates_aggregations = True

    def __init__(
        self,
        in_channels: int | tuple[int, int],
        out_channels: int,
        aggr: Any = "mean",
        normalize: bool = False,
        root_weight: bool = True,
        project: bool = False,
        bias: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(aggr, **kwargs)
        first, second = both_sides(in_channels)
        self.in_channels, self.out_channels = in_channels, out_channels
        self.normalize, self.root_weight, self.project = normalize, root_weight, project
        if project:
            if first <= 0:
                raise ValueError(f"{_OP}: project=True needs positive in_channels, got {first}")
            self.lin = projection(_OP, first, first, bias=True, glorot=False)
        width = first * len(self.aggr) if isinstance(self.aggr, list) and first > 0 else first
        self.lin_l = projection(_OP, width, out_channels, bias, glorot=False)
        if root_weight:
            self.lin_r = projection(_OP, second, out_channels, bias=False, glorot=False)
        self.reset_parameters()

    def _project_first(self, inputs: Inputs, x: Tensor, root: Tensor | None) -> Tensor:
        weight, bias = weight_of(_OP, self.lin_l, x), self.lin_l.bias
        if root is None:
            own, sent = None, linear(x, weight)
        elif root is x:
            own, sent = linear_each(x, [weight_of(_OP, self.lin_r, x), weight], bias)
        else:
            own, sent = linear(root, weight_of(_OP, self.lin_r, root), bias), linear(x, weight)
        adjacency = neighborhoods(_OP, inputs.graph, sent, inputs.values, self.aggr, own)
        return add_to(aggregate(adjacency, sent, plus=own), bias if root is None else None)

    def _aggregate_first(self, inputs: Inputs, x: Tensor, root: Tensor | None) -> Tensor:
        parts = [
            aggregate(neighborhoods(_OP, inputs.graph, x, inputs.values, aggr), x, aggr)
            for aggr in (self.aggr if isinstance(self.aggr, list) else [self.aggr])
        ]
        heard = parts[0] if len(parts) == 1 else torch.cat(parts, -1)
        if root is None:
            return self.lin_l(heard)
        weights = [weight_of(_OP, self.lin_l, heard), weight_of(_OP, self.lin_r, root)]
        return linear_sum([heard, root], weights, self.lin_l.bias)

    def forward(self, x: Features, edge_index: GraphLike, size: Size = None) -> Tensor:
        inputs = self._read(_OP, x, edge_index, size)
        root = inputs.receivers if self.root_weight else None
        senders = inputs.senders
        if self.project:
            senders = self.lin(senders).relu_()
        if self.aggr in LINEAR and self.out_channels < senders.shape[-1]:
            out = self._project_first(inputs, senders, root)
        else:
            out = self._aggregate_first(inputs, senders, root)
        return inputs.restore(torch.nn.functional.normalize(out, dim=-1) if self.normalize else out)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.in_channels}, {self.out_channels}, aggr={self.aggr})"
