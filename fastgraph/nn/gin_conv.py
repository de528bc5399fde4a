"""The layer of the graph isomorphism network."""

from typing import Any

import torch
from torch import Tensor

from ..backends import accumulator
from ..checks import check_floats
from ..graph import GraphLike
from ..linear import linear
from ..primitive import has_gradient
from .aggregate import AGGREGATIONS, LINEAR, aggregate, neighborhoods
from .few_edges import few_edges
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
        network, eps, aggr = self.nn, self.eps, self.aggr
        if size is None and (few := few_edges(op, x, edge_index, self.reverse, aggr in LINEAR)):
            if has_gradient(eps):
                return network(few.aggregate(few.x, aggr, 1.0) + eps.to(few.x.dtype) * few.x)
            return network(few.aggregate(few.x, aggr, 1 + eps.item()))
        inputs = self._read(op, x, edge_index, size)
        sent, root, graph = inputs.senders, inputs.receivers, inputs.graph
        if root is not sent or aggr not in LINEAR:
            if root is not None:
                check_floats(op, "x[1]", root, (*root.shape[:-1], sent.shape[-1]))
            own = None if root is None else (1 + eps) * root
            adjacency = neighborhoods(op, graph, sent, inputs.values, aggr, own)
            return inputs.restore(network(aggregate(adjacency, sent, aggr, own)))

        first = first_linear(network)
        if first is not None and first.out_features < first.in_features:
            # The narrower rows travel along the edges. A copy is saved, so `x += conv(x)` works.
            sent = linear(sent.clone() if has_gradient(first.weight) else sent, first.weight)
        adjacency = neighborhoods(op, graph, sent, inputs.values, aggr, eps)
        diagonal = eps.new_ones(sent.shape[-2], dtype=accumulator(sent.dtype)) + eps
        out = aggregate(adjacency.with_factors(*adjacency.factors[:3], diagonal), sent)
        if first is None or sent is root:
            return inputs.restore(network(out))
        out = add_to(out, None if first.bias is None else first.bias.to(out.dtype))
        return inputs.restore(after_first_linear(network, out))

    def __repr__(self) -> str:
        return f"{type(self).__name__}(nn={self.nn})"
