"""The edge convolutions of DGCNN, on a given graph and on each call's nearest neighbours."""

from typing import Any

import torch
from torch import Tensor

from ..backends import use_reference
from ..checks import MAX_SIZE, check_count, check_floats, check_option, is_eager, is_known
from ..graph import GraphLike
from ..linear import linear
from ..neighbors import nearest
from ..topk.op import owners
from .aggregate import AGGREGATIONS, reduce_edges, sum_of_ends
from .few_edges import few_edges
from .layer import Features, Layer
from .network import Network, after_first_linear, first_linear, is_row_by_row


def _without_dead_slots(source: Tensor, target: Tensor, live: Tensor) -> tuple[Tensor, Tensor]:
    eager = is_eager()
    if not eager:  # a compiled batch norm must know that it gets two rows, even if they are dead
        source, target = (torch.cat([ends, ends.new_full((2,), -1)]) for ends in (source, target))
        live = torch.cat([live, (live.sum() < 2).expand(2)])
    kept = live.nonzero().squeeze(1)
    if not eager:
        torch._check(kept.shape[0] >= 2)
        torch._check(kept.shape[0] <= MAX_SIZE)  # torch's own bound can overflow ONNX's int64
    return source.index_select(0, kept), target.index_select(0, kept)


class _EdgeLayer(Layer):
    aggregations = AGGREGATIONS

    def __init__(self, nn: Network, aggr: str, **kwargs: Any) -> None:
        super().__init__(aggr, **kwargs)
        self.nn = nn
        self.reset_parameters()

    def _network(self, op: str, pairs: Tensor) -> Tensor:
        network, width = self.nn, pairs.shape[-1]
        first = first_linear(network)
        if first is None:
            return network(pairs)
        if first.in_features != width:
            raise ValueError(f"{op}: nn must take {width} features, got {first.in_features}")
        return after_first_linear(network, linear(pairs, first.weight, first.bias))

    def _messages(
        self, op: str, source: Tensor, target: Tensor, x_j: Tensor, x_i: Tensor
    ) -> Tensor:
        """nn([x_i, x_j - x_i]) for each slot.

        Projecting each node first would be quicker, but loses the small differences of points that
        lie far from the origin.
        """
        sent, own = torch.cat([torch.zeros_like(x_j), x_j], -1), torch.cat([x_i, -x_i], -1)
        return self._network(op, sum_of_ends(source, target, sent, own))

    def _convolve(
        self, op: str, source: Tensor, target: Tensor, padded: bool, x_j: Tensor, x_i: Tensor
    ) -> Tensor:
        """If `padded`, a slot may be dead: its source is then out of range."""
        known = is_known(source.shape[0])
        if padded or not known:
            live = (source >= 0) & (source < x_j.shape[-2])
            source, target = torch.where(live, source, -1), torch.where(live, target, -1)
            # Dead slots would spoil a batch norm. Dropping them waits for a GPU and hides a
            # size from a compiler, so there it is done only for a network that could mind.
            free = not known or (x_j.is_cpu and is_eager() and not use_reference(x_j))
            if free or not is_row_by_row(self.nn):
                source, target = _without_dead_slots(source, target, live)
        messages = self._messages(op, source, target, x_j, x_i)
        return reduce_edges(messages, target, x_i.shape[-2], self.aggr)


class EdgeConv(_EdgeLayer):
    """max nn([x[i], x[j] - x[i]]), for x [..., N, F]. The arguments are PyG's `EdgeConv`'s."""

    def __init__(self, nn: Network, aggr: str = "max", **kwargs: Any) -> None:
        super().__init__(nn, aggr, **kwargs)

    def forward(self, x: Features, edge_index: GraphLike) -> Tensor:
        op = "EdgeConv"
        if few := few_edges(op, x, edge_index, self.reverse, sums=False):
            pairs, target = few.pairs()
            return few.reduce(self._network(op, pairs), target, self.aggr)
        inputs = self._read(op, x, edge_index)
        x_j, x_i, edges = inputs.senders, inputs.receivers, inputs.graph.slots()
        check_floats(op, "x[1]", x_i, (*x_j.shape[:-2], "N", x_j.shape[-1]))
        assert x_i is not None
        return inputs.restore(
            self._convolve(op, edges.col, edges.row, inputs.graph.padded, x_j, x_i)
        )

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
        out = self._convolve(op, index.flatten(), owners(index), True, x_j, x_i)
        return out if queries.dim() == 2 else out.unflatten(0, queries.shape[:2])

    def __repr__(self) -> str:
        return f"{type(self).__name__}(nn={self.nn}, k={self.k})"
