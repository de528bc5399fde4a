"""Operations on the graphs of a batch, which give the same bits on every run."""

import torch
from torch import Tensor

from ...dispatch import has_gradient, stable_sort
from ...dispatch.modes import equal_ranges
from ...graph import as_graph
from ...graph.pattern import build_pattern
from .operator import Operator
from .recurrence import propagate


def sort_groups(batch: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The stable order of `batch` [N], and where each node's graph begins and ends in it."""
    batch = batch.contiguous()
    keys, order = stable_sort(batch)
    return order, *equal_ranges(keys, batch)


def spread(op: str, values: Tensor, batch: Tensor) -> Tensor:
    """`values[batch]` for `values` [B], with `batch` checked and a deterministic gradient."""
    nodes = torch.arange(batch.shape[0], device=batch.device)
    size = (values.shape[0], batch.shape[0])
    graph = as_graph(torch.stack([batch.long(), nodes]), size, values, op)
    return propagate(Operator(*graph.patterns(has_gradient(values))), values[:, None]).squeeze(1)


def group_totals(values: Tensor, batch: Tensor) -> Tensor:
    """For each node, the sum of `values` [N, F] over the nodes of its graph, given `batch` [N]."""
    # The number of graphs is not known without a wait, so there is a row for each sorted position,
    # and a graph takes the row of the position where it begins.
    nodes = batch.shape[0]
    node = torch.arange(nodes, device=batch.device)
    members = build_pattern(sort_groups(batch)[1], node, nodes, nodes)
    matrix = Operator(members, members.t())
    return propagate(matrix.t(), propagate(matrix, values))
