"""The graph isomorphism layer with edge features."""

from typing import Any

import torch
from torch import Tensor

from ..graph import GraphLike
from ..ops.aggregate import aggregate_activation, aggregate_edges, edge_add
from .gin_conv import IsomorphismLayer
from .layer import Features, Size
from .linear import projection


class GINEConv(IsomorphismLayer):
    """The graph isomorphism layer with edge features, of Hu et al.

        out[i] = nn((1 + ε) x[i] + Σ ReLU(x[j] + lin(edge_attr[e]))),   over the edges e = j -> i

    Args:
        nn: Any network from [..., in] to [..., out].
        eps: The initial value of ε.
        train_eps: Whether ε is learnt.
        edge_dim: The features per edge, which `lin` projects to `in`. With None there is no `lin`,
            and edges have as many features as nodes.
        **kwargs: `aggr` ("sum", "mean", "max" or "min"), `flow` and `node_dim`, as for `Layer`.

    Shapes:
        x [..., N, in], or a pair of sources and targets, edge_index [2, E] or a `Graph`, and
        edge_attr [E, edge_dim] or [..., E, edge_dim], give [..., N, out]. `size` is the numbers of
        sources and targets.
    """

    def __init__(
        self,
        nn: Any,
        eps: float = 0.0,
        train_eps: bool = False,
        edge_dim: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(nn, eps, train_eps, **kwargs)
        self.lin = None
        if edge_dim is not None:
            first = nn[0] if isinstance(nn, torch.nn.Sequential) else nn
            width = getattr(first, "in_features", getattr(first, "in_channels", None))
            if width is None:
                raise ValueError("GINEConv: with edge_dim, nn must start with a Linear layer")
            self.lin = projection("GINEConv", edge_dim, width, bias=True, glorot=False)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        super().reset_parameters()
        if self.lin is not None:
            self.lin.reset_parameters()

    def forward(
        self, x: Features, edge_index: GraphLike, edge_attr: Tensor | None = None, size: Size = None
    ) -> Tensor:
        inputs = self.read(x, edge_index, size)
        x, graph = inputs.senders, inputs.graph
        edge = inputs.values if edge_attr is None else edge_attr
        if edge is None or (self.lin is None and edge.shape[-1] != x.shape[-1]):
            raise ValueError("GINEConv: edge_attr must be given, as wide as x or as edge_dim")
        edge = edge if self.lin is None else self.lin(edge)
        if x.dim() > 2:  # the ops take nodes and edges on the first axis
            edge = edge.movedim(self.node_dim, -2) if edge.dim() == x.dim() else edge
            x, edge = x.movedim(-2, 0), edge.expand(*x.shape[:-2], -1, -1).movedim(-2, 0)
        if self.aggr in ("max", "min"):
            out = aggregate_edges(edge_add(None, x, graph, edge), graph, self.aggr).relu()
        else:
            out = aggregate_activation(None, x, graph, "relu", edge=edge, reduce=self.aggr)
        out = out.movedim(0, -2) if x.dim() > 2 else out
        if inputs.receivers is not None:
            out = torch.addcmul(out, self.eps + 1.0, inputs.receivers)
        return self.nn(inputs.restore(out))
