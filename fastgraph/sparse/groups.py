"""Sums over the nodes of each graph in a batch, repeatable and without waiting for a GPU."""

import torch
from torch import Tensor

from ..graph import as_graph
from .operator import Operator, make_operator
from .recurrence import propagate


def sort_groups(batch: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The stable order of `batch` [N], and where each node's graph begins and ends in it."""
    batch = batch.contiguous()
    if torch.onnx.is_in_onnx_export():  # it has neither a stable sort nor a binary search
        lower, equal = batch[None] < batch[:, None], batch[None] == batch[:, None]
        return batch.sort()[1], lower.sum(1), (lower | equal).sum(1)
    keys, order = batch.sort(stable=True)
    return order, torch.searchsorted(keys, batch), torch.searchsorted(keys, batch, right=True)


def spread(op: str, values: Tensor, batch: Tensor) -> Tensor:
    """`values[batch]` for `values` [B], with `batch` checked and a repeatable gradient."""
    nodes = torch.arange(batch.shape[0], device=batch.device)
    size = (values.shape[0], batch.shape[0])
    graph = as_graph(op, torch.stack([batch.long(), nodes]), size, values)
    return propagate(make_operator(graph, values), values[:, None]).squeeze(1)


def group_totals(membership: Operator, values: Tensor) -> Tensor:
    """For each node, the sum of `values` [N, F] over its graph. `membership` is [graphs, N]."""
    return propagate(membership.t(), propagate(membership, values))
