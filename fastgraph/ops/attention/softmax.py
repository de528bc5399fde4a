"""The softmax of given scores over each target's edges."""

from torch import Tensor

from ...checks import check_floats, check_integers
from ...dispatch import accumulator, has_gradient
from ...graph import Graph, GraphLike, as_graph
from ...graph.graph import implied_size
from .autograd import softmax


def edge_softmax(
    scores: Tensor, graph: GraphLike, *, size: int | tuple[int, int] | None = None
) -> Tensor:
    """The softmax of edge scores over the incoming edges of each node.

        out[e] = exp(scores[e]) / Σ exp(scores[e']), over the edges e' with the same target as e

    A score of -inf gives a weight of 0, even if all the scores of its target are -inf.

    Args:
        scores: [E] or [E, H], in the order of `edge_index`. Further axes count as heads too.
        graph: A `Graph`, whose weights are not used, or an `edge_index` [2, E].
        size: The number of nodes, or of (sources, targets). For an `edge_index` the default is one
            more than its largest index, which waits for a GPU and cannot be compiled.

    Returns:
        The weights, in the shape of `scores`.
    """
    op = "edge_softmax"
    check_floats(op, "scores", scores)
    check_floats(op, "scores", scores, ("E", *scores.shape[1:]))
    if size is not None:
        sources, targets = size if isinstance(size, (tuple, list)) else (size, size)
        graph = as_graph(graph, (sources, targets), scores, op)
    elif not isinstance(graph, Graph):
        check_integers(op, "edge_index", graph, (2, "E"))
        nodes = implied_size(graph)
        graph = as_graph(graph, (nodes, nodes), scores, op)
    slots = graph.to_slots(op, "scores", scores).to(accumulator(scores.dtype))
    weights = softmax(slots[..., None].flatten(1), graph.incoming).view(slots.shape)
    # The weights are saved for backward, so the caller gets a copy that it may modify in place.
    return graph.from_slot_values(weights).to(scores.dtype, copy=has_gradient(scores))
