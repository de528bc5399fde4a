"""The names of the reductions, and the scale that turns a sum into a mean."""

import torch
from torch import Tensor

from ...dispatch import accumulator
from ...graph import Graph
from .degree import neighbor_counts
from .operator import Operator

SUMS = ("add", "sum", "mean")
REDUCTIONS = (*SUMS, "max", "min")


def mean_scale(matrix: Operator, dtype: torch.dtype) -> Tensor:
    """[rows]: one over each row's number of edges, or 1 if it has none, for features of `dtype`."""
    return neighbor_counts(matrix, accumulator(dtype)).clamp_min(1).reciprocal()


def graph_mean_scale(graph: Graph, dtype: torch.dtype, skip_loops: bool = False) -> Tensor:
    """The `mean_scale` of a graph's incoming edges, which the graph keeps for later calls."""
    return graph.remembered(
        ("mean", dtype, skip_loops),
        lambda: mean_scale(Operator(graph.incoming, None, skip_loops), dtype),
    )
