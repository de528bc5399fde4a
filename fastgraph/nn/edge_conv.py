"""The edge convolutions of DGCNN, on a given graph and on each call's nearest neighbours."""

from typing import Any

import torch
from torch import Tensor

from ..checks import check_count, check_floats, check_option
from ..graph import Graph, GraphLike
from ..ops.messages import aggregate_messages
from ..ops.neighbors import nearest_graph
from .layer import AGGREGATIONS, Features, Layer
from .network import Network, first_linear, is_row_by_row, stages_of


class _EdgeLayer(Layer):
    aggregations = AGGREGATIONS

    def __init__(self, nn: Network, aggr: str, **kwargs: Any) -> None:
        super().__init__(aggr, **kwargs)
        self.nn = nn
        self.reset_parameters()

    def _message(self, x_i: Tensor, x_j: Tensor) -> Tensor:
        return self.nn(torch.cat([x_i, x_j - x_i], -1))

    def _convolve(self, graph: Graph, x_j: Tensor, x_i: Tensor) -> Tensor:
        stages = stages_of(self.nn)
        op, first, width = type(self).__name__, first_linear(stages), 2 * x_j.shape[-1]
        if first is not None and first.weight.shape[1] != width:
            raise ValueError(f"{op}: nn must take {width} features, got {first.weight.shape[1]}")
        by_row = is_row_by_row(stages)
        return aggregate_messages(self._message, x_i, x_j, graph, self.aggr, row_by_row=by_row)


class EdgeConv(_EdgeLayer):
    """The edge convolution of Wang et al.

        out[i] = max nn([x[i], x[j] - x[i]]),   over the edges j -> i

    If `nn` is a dense layer, a batch norm and an activation, no [E, features] tensor is made: see
    `aggregate_messages`.

    Args:
        nn: Any network from [E, 2 in] to [E, out].
        aggr: "max", "min", "sum" or "mean".
        **kwargs: `flow` and `node_dim`, as for `Layer`.

    Shapes:
        x [..., N, in], or a pair of sources and targets, and edge_index [2, E] or a `Graph`, give
        [..., N, out].
    """

    def __init__(self, nn: Network, aggr: str = "max", **kwargs: Any) -> None:
        super().__init__(nn, aggr, **kwargs)

    def forward(self, x: Features, edge_index: GraphLike) -> Tensor:
        inputs = self.read(x, edge_index)
        x_j, x_i = inputs.senders, inputs.receivers
        check_floats("EdgeConv", "x[1]", x_i, (*x_j.shape[:-2], "N", x_j.shape[-1]))
        assert x_i is not None
        return inputs.restore(self._convolve(inputs.graph, x_j, x_i))

    def __repr__(self) -> str:
        return f"{type(self).__name__}(nn={self.nn})"


class DynamicEdgeConv(_EdgeLayer):
    """`EdgeConv` on the nearest neighbours of each call's points.

        out[i] = max nn([x[i], x[j] - x[i]]),   over the k points j nearest to i, itself among them

    Args:
        nn: Any network from [E, 2 in] to [E, out].
        k: The number of neighbours.
        aggr: "max", "min", "sum" or "mean".
        num_workers: Accepted as in PyG, and ignored: the search runs on torch's threads.
        **kwargs: As for `Layer`. Only the default `flow` is accepted.

    Shapes:
        x [N, in], or a pair of candidates and queries, and batch [N] or a pair, give [N, out].
        B clouds of equal size may come as [B, N, in].
    """

    def __init__(
        self, nn: Network, k: int, aggr: str = "max", num_workers: int = 1, **kwargs: Any
    ) -> None:
        super().__init__(nn, aggr, **kwargs)
        op = "DynamicEdgeConv"
        check_option(op, "flow", self.flow, ("source_to_target",))
        self.k = check_count(op, "k", k)
        self.num_workers = check_count(op, "num_workers", num_workers)

    def forward(
        self, x: Features, batch: Tensor | tuple[Tensor | None, Tensor | None] | None = None
    ) -> Tensor:
        op = "DynamicEdgeConv"
        points, queries = x if isinstance(x, (tuple, list)) else (x, x)
        batches = batch if isinstance(batch, (tuple, list)) else (batch, batch)
        graph = nearest_graph(points, queries, self.k, *batches, op=op)  # type: ignore[arg-type]
        assert queries is not None
        x_j = points.flatten(0, -2)
        x_i = x_j if queries is points else queries.flatten(0, -2)
        out = self._convolve(graph, x_j, x_i)
        return out if queries.dim() == 2 else out.unflatten(0, queries.shape[:2])

    def __repr__(self) -> str:
        return f"{type(self).__name__}(nn={self.nn}, k={self.k})"
