"""The edge convolutions of DGCNN, on a given graph and on each call's nearest neighbours."""

from typing import Any

import torch
from torch import Tensor

from ..backends import exporting
from ..checks import check_count, check_floats, check_option
from ..graph import Graph, GraphLike, as_graph
from ..neighbors import nearest
from ..linear import linear, linear_each
from ..topk.op import owners
from .aggregate import AGGREGATIONS, aggregate, neighborhoods, sum_of_ends
from .layer import Features, Layer
from .network import Network, after_first_linear, first_linear, is_row_by_row


class _EdgeLayer(Layer):
    aggregations = AGGREGATIONS

    def __init__(self, nn: Network, aggr: str, **kwargs: Any) -> None:
        super().__init__(aggr, **kwargs)
        self.nn = nn
        self.reset_parameters()

    def _messages(self, op: str, graph: Graph, x_j: Tensor, x_i: Tensor) -> Tensor:
        """nn([x_i, x_j - x_i]) for each slot. Both forms are a sum of a term from each end."""
        edges, first, width = graph.slots(), first_linear(self.nn), x_j.shape[-1]
        if first is None:
            sent, own = torch.cat([torch.zeros_like(x_j), x_j], -1), torch.cat([x_i, -x_i], -1)
            return self.nn(sum_of_ends(edges.col, edges.row, sent, own))
        if first.in_features != 2 * width:
            raise ValueError(f"{op}: nn must take {2 * width} features, got {first.in_features}")
        # The first dense layer runs once per node, not once per edge.
        of_own, of_difference = first.weight.chunk(2, 1)
        weights = [of_own - of_difference, of_difference]
        if x_i is x_j:
            own, sent = linear_each(x_i, weights, first.bias)
        else:
            own, sent = linear(x_i, weights[0], first.bias), linear(x_j, weights[1])
        return after_first_linear(self.nn, sum_of_ends(edges.col, edges.row, sent, own))

    def _convolve(self, op: str, graph: Graph, x_j: Tensor, x_i: Tensor | None) -> Tensor:
        if x_i is None:
            raise ValueError(f"{op}: x[1] must be a tensor, got None")
        check_floats(op, "x[1]", x_i, (*x_j.shape[:-2], "N", x_j.shape[-1]))
        if graph.padded:
            # Dead slots would spoil a batch norm. Dropping them waits for a GPU and hides a
            # size from a compiler, so there it is done only for a network that could mind.
            free = x_j.is_cpu and not (torch.compiler.is_compiling() or exporting())
            if free or not is_row_by_row(self.nn):
                graph = as_graph(op, graph.edge_index, graph.size, x_j)
        messages = self._messages(op, graph, x_j, x_i)
        by_target = neighborhoods(op, graph.incidence(), messages, None, self.aggr)
        return aggregate(by_target, messages, self.aggr)


class EdgeConv(_EdgeLayer):
    """max nn([x[i], x[j] - x[i]]), for x [..., N, F]. The arguments are PyG's `EdgeConv`'s."""

    def __init__(self, nn: Network, aggr: str = "max", **kwargs: Any) -> None:
        super().__init__(nn, aggr, **kwargs)

    def forward(self, x: Features, edge_index: GraphLike) -> Tensor:
        inputs = self._read("EdgeConv", x, edge_index)
        out = self._convolve("EdgeConv", inputs.graph, inputs.senders, inputs.receivers)
        return inputs.restore(out)

    def __repr__(self) -> str:
        return f"{type(self).__name__}(nn={self.nn})"


class DynamicEdgeConv(_EdgeLayer):
    """`EdgeConv` over each point's k nearest points, itself among them, for x [N, F] or [B, N, F].

    The arguments are those of PyG's `DynamicEdgeConv`. The search runs on torch's threads.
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
        index = nearest(op, points, queries, self.k, *batches, "euclidean")
        assert queries is not None
        x_j = points.flatten(0, -2)
        x_i = x_j if queries is points else queries.flatten(0, -2)
        graph = Graph.from_slots(index.flatten(), owners(index), (x_j.shape[0], x_i.shape[0]))
        out = self._convolve(op, graph, x_j, x_i)
        return out if queries.dim() == 2 else out.unflatten(0, queries.shape[:2])

    def __repr__(self) -> str:
        return f"{type(self).__name__}(nn={self.nn}, k={self.k})"
