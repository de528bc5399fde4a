"""The GraphSAGE layer."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ..graph import GraphLike
from ..linear import linear, linear_each, linear_sum
from .aggregate import AGGREGATIONS, LINEAR, aggregate, neighborhoods
from .few_edges import few_edges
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

    def _aggregate_first(self, reduce: Callable[[str], Tensor], root: Tensor | None) -> Tensor:
        parts = [reduce(a) for a in (self.aggr if isinstance(self.aggr, list) else [self.aggr])]
        heard = parts[0] if len(parts) == 1 else torch.cat(parts, -1)
        if root is None:
            return self.lin_l(heard)
        weights = [weight_of(_OP, self.lin_l, heard), weight_of(_OP, self.lin_r, root)]
        return linear_sum([heard, root], weights, self.lin_l.bias)

    def _sent(self, x: Tensor) -> Tensor:
        return self.lin(x).relu_() if self.project else x

    def _convolve(self, inputs: Inputs) -> Tensor:
        x, root = self._sent(inputs.senders), inputs.receivers if self.root_weight else None
        if self.aggr in LINEAR and self.out_channels < x.shape[-1]:
            return self._project_first(inputs, x, root)

        def reduce(aggr: str) -> Tensor:
            return aggregate(neighborhoods(_OP, inputs.graph, x, inputs.values, aggr), x, aggr)

        return self._aggregate_first(reduce, root)

    def forward(self, x: Features, edge_index: GraphLike, size: Size = None) -> Tensor:
        sums = self.aggr in LINEAR
        if size is None and (few := few_edges(_OP, x, edge_index, self.reverse, sums)):
            reduce = partial(few.aggregate, self._sent(few.x))
            out = self._aggregate_first(reduce, few.x if self.root_weight else None)
        else:
            inputs = self._read(_OP, x, edge_index, size)
            out = inputs.restore(self._convolve(inputs))
        return torch.nn.functional.normalize(out, dim=-1) if self.normalize else out

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.in_channels}, {self.out_channels}, aggr={self.aggr})"
