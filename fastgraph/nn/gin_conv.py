"""The layer of the graph isomorphism network."""

from typing import Any

import torch
from torch import Tensor

from ..backends import accumulator
from ..checks import check_floats
from ..graph import GraphLike
from ..linear import linear
from .aggregate import AGGREGATIONS, LINEAR, aggregate, neighborhoods
from .layer import Features, Layer, Size, add_to
from .network import Network, after_first_linear, first_linear, reset


class GINConv(Layer):
    """nn((1 + ε) x[i] + Σ x[j]), for x [..., N, F]. The arguments are those of PyG's `GINConv`."""

    aggregations = AGGREGATIONS
    eps: Tensor

    def __init__(
        self, nn: Network, eps: float = 0.0, train_eps: bool = False, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.nn, self.initial_eps = nn, eps
        if train_eps:
            self.eps = torch.nn.Parameter(torch.empty(1))
        else:
            self.register_buffer("eps", torch.empty(1))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        reset(self.nn)
        torch.nn.init.constant_(self.eps, self.initial_eps)

    def forward(self, x: Features, edge_index: GraphLike, size: Size = None) -> Tensor:
        op = "GINConv"
        inputs = self._read(op, x, edge_index, size)
        senders, root = inputs.senders, inputs.receivers
        adjacency = neighborhoods(op, inputs.graph, senders, inputs.values, self.aggr)
        if root is not senders or self.aggr not in LINEAR:
            if root is not None:
                check_floats(op, "x[1]", root, (*root.shape[:-1], senders.shape[-1]))
            own = None if root is None else (1 + self.eps) * root
            return inputs.restore(self.nn(aggregate(adjacency, senders, self.aggr, own)))
        diagonal = (1 + self.eps.to(accumulator(senders.dtype))).expand(senders.shape[-2])
        matrix = adjacency.with_factors(adjacency.weight, adjacency.row_scale, None, diagonal)
        first = first_linear(self.nn)
        if first is None or first.out_features >= first.in_features:
            return inputs.restore(self.nn(aggregate(matrix, senders)))
        # The narrower rows travel along the edges.
        out = aggregate(matrix, linear(senders, first.weight))
        out = add_to(out, None if first.bias is None else first.bias.to(out.dtype))
        return inputs.restore(after_first_linear(self.nn, out))

    def __repr__(self) -> str:
        return f"{type(self).__name__}(nn={self.nn})"
