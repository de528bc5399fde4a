"""The normalisation of the graph convolution (GCN) of Kipf and Welling."""

import torch
from torch import Tensor

from ...dispatch import accumulator, may_be_any
from ...graph import Graph
from .degree import inverse_power, neighbor_counts, weighted_degree_scale
from .op import Scaling
from .operator import Operator


def _keep_last_loops(graph: Graph, weight: Tensor) -> tuple[Tensor, Tensor | bool]:
    """The weights with only each node's last self loop kept, and [N] which nodes have none."""
    edges = graph.incoming.coo()
    loop = edges.row == edges.col
    if not may_be_any(loop):
        return weight, True
    slot = torch.arange(graph.capacity, device=graph.device)
    last = slot.new_full((edges.rows + 1,), -1)
    last = last.scatter_reduce(0, edges.row, torch.where(loop, slot, -1), "amax")
    return weight.masked_fill(loop & (last.gather(0, edges.row) != slot), 0), last[:-1] < 0


def _unweighted_scaling(graph: Graph, adds_loops: bool, dtype: torch.dtype) -> Scaling:
    counts = neighbor_counts(Operator(graph.incoming, None, adds_loops), dtype)
    if not adds_loops:
        scale = inverse_power(counts, 0.5)
        return Scaling(scale, scale)
    scale = (counts + 1).rsqrt()  # with its self loop, no node has a degree of 0
    return Scaling(scale, scale, scale * scale, skip_loops=True)


def _weighted_scaling(
    graph: Graph, weight: Tensor, loops: Tensor | float, dtype: torch.dtype
) -> Scaling:
    """`loops` is the weight of the added loops, [N] or one for all. False adds none."""
    weight, adds_loops = weight.to(dtype), loops is not False
    added = weight.new_zeros(graph.size[1]) + loops if adds_loops else None
    matrix = Operator(graph.incoming, None, False, weight)
    scale = weighted_degree_scale(matrix, graph.absolute_degrees, added)[0]
    return Scaling(scale, scale, scale * (scale * loops) if adds_loops else None)


def gcn_scaling(
    graph: Graph,
    loop_weight: float = 1,
    *,
    add_to_loops: bool = False,
    dtype: torch.dtype = torch.float32,
) -> tuple[Graph, Scaling]:
    """The graph and `Scaling` with which `aggregate` multiplies [N, F] by D^-½ (A + λ I) D^-½.

    A holds the graph's weights. D holds the sum of each node's incoming weights, including self
    loops. A node whose degree is 0 sends and receives nothing.

    Args:
        graph: A `Graph` with as many sources as targets.
        loop_weight: λ, or 0 to add no self loops. As in PyG, a node that already has weighted self
            loops keeps its last one instead. In a graph without weights, each node ends up with
            exactly one self loop, of weight 1.
        add_to_loops: In a weighted graph, keep all self loops and add λ to every node.
        dtype: The type of the features.
    """
    if graph.size[0] != graph.size[1]:
        raise ValueError(f"gcn_scaling: the graph must not be bipartite, got size {graph.size}")
    weight, dtype = graph.slot_weight, accumulator(dtype)
    if weight is None:
        options = (bool(loop_weight), dtype)
        return graph, graph.remembered(
            ("gcn", *options), lambda: _unweighted_scaling(graph, *options)
        )
    missing: Tensor | bool = True
    if loop_weight and not add_to_loops:
        weight, missing = _keep_last_loops(graph, weight)
        graph = graph.with_slot_weight(weight)
    loops = missing * loop_weight if loop_weight else False
    return graph, _weighted_scaling(graph, weight, loops, dtype)
