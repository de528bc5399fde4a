"""The layer of the graph isomorphism network."""

from typing import Any

import torch
from torch import Tensor

from ..checks import check_floats
from ..graph import GraphLike
from ..ops.aggregate import Scaling, aggregate, aggregate_linear
from .layer import AGGREGATIONS, SUMS, Features, Layer, Size
from .network import Network, first_linear, reset, stages_of


class IsomorphismLayer(Layer):
    """What `GINConv` and `GINEConv` share: a network, and the weight 1 + ε of a node's own row."""

    aggregations = AGGREGATIONS
    eps: Tensor

    def __init__(self, nn: Network, eps: float, train_eps: bool, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.nn, self.initial_eps = nn, eps
        if train_eps:
            self.eps = torch.nn.Parameter(torch.empty(1))
        else:
            self.register_buffer("eps", torch.empty(1))

    def reset_parameters(self) -> None:
        reset(self.nn)
        torch.nn.init.constant_(self.eps, self.initial_eps)

    def __repr__(self) -> str:
        return f"{type(self).__name__}(nn={self.nn})"


class GINConv(IsomorphismLayer):
    """The layer of the graph isomorphism network of Xu et al.

        out[i] = nn((1 + ε) x[i] + Σ x[j]),   over the edges j -> i

    Args:
        nn: Any network from [..., in] to [..., out].
        eps: The initial value of ε.
        train_eps: Whether ε is learnt.
        **kwargs: `aggr` ("sum", "mean", "max" or "min"), `flow` and `node_dim`, as for `Layer`.

    Shapes:
        x [..., N, in], or a pair of sources and targets, and edge_index [2, E] or a `Graph`, give
        [..., N, out]. `size` is the numbers of sources and targets.
    """

    def __init__(
        self, nn: Network, eps: float = 0.0, train_eps: bool = False, **kwargs: Any
    ) -> None:
        super().__init__(nn, eps, train_eps, **kwargs)
        self.reset_parameters()

    def forward(self, x: Features, edge_index: GraphLike, size: Size = None) -> Tensor:
        inputs = self.read(x, edge_index, size)
        x, root, graph, network = inputs.senders, inputs.receivers, inputs.graph, self.nn
        if root is not x or self.aggr not in SUMS:
            if root is not None:
                check_floats("GINConv", "x[1]", root, (*root.shape[:-1], x.shape[-1]))
            own = None if root is None else (self.eps + 1.0) * root
            return network(inputs.restore(aggregate(x, graph, self.aggr, node_dim=-2, plus=own)))
        scaling, stages = Scaling(own=self.eps + 1.0), stages_of(network)
        if (first := first_linear(stages)) is None:
            out = aggregate(x, graph, self.aggr, node_dim=-2, scaling=scaling)
            return network(inputs.restore(out))
        out = aggregate_linear(
            x, graph, first.weight, first.bias, self.aggr, scaling=scaling, save_copy=True
        )
        out = inputs.restore(out)
        for stage in stages[1:]:
            out = stage(out)
        return out
