"""Message passing with an arbitrary function of the source and target features."""

from collections.abc import Callable

import torch
from torch import Tensor

from ...checks import check_floats, check_option
from ...dispatch import can_inspect
from ...dispatch.placeholders import is_on_host, may_defer, no_torch_function
from ...dispatch.sizes import call_on_rows, is_known
from ...graph import Graph, GraphLike, as_graph
from ..aggregate import aggregate_edges
from ..aggregate.edges import gather_sources
from ..aggregate.layout import without_dead_slots
from ..aggregate.reduce import REDUCTIONS
from .edges import SOURCE, TARGET, Edges
from .scope import Scope
from .shortcuts import is_float

Message = Callable[[Tensor, Tensor], Tensor]

# Up to this many edges, the Python overhead of fusing is more than the cost of building messages.
FEW_EDGES = 1024


def live_edges(graph: Graph) -> Graph:
    """`graph` without its weights and its padding. If it has padding, this waits for a GPU."""
    graph = without_dead_slots(graph)
    return graph if graph.slot_weight is None else graph.with_slot_weight(None)


def _reduced(messages: Tensor, graph: Graph, reduce: str, padded: bool = False) -> Tensor:
    """Reduces messages that have been built, [..., E, F], to [..., targets, F]."""
    if messages.dim() == 2:
        return aggregate_edges(messages, graph, reduce, padded=padded)
    return aggregate_edges(messages.movedim(-2, 0), graph, reduce, padded=padded).movedim(0, -2)


def _fused(message: Message, target: Tensor, source: Tensor, graph: Graph, reduce: str) -> Tensor:
    axis = source.dim() - 2
    with Scope(source.device.type) as scope:
        with no_torch_function():
            scope.begin(Edges(graph.capacity, lambda: graph))
            x_i = scope.gather(target, TARGET, axis, torch.clone, share=True)
            x_j = scope.gather(source, SOURCE, axis, torch.clone, share=True)
        messages = message(x_i, x_j)
        del x_i, x_j
        with no_torch_function():
            scope.finish_messages(messages, (), may_return=False)
            out = scope.reduce(messages, reduce, messages.dim() - 2)
        if out is None:
            out = _reduced(messages, graph, reduce)
        del messages
    return out


def aggregate_messages(
    message: Message,
    target: Tensor,
    source: Tensor,
    graph: GraphLike,
    reduce: str = "sum",
    *,
    row_by_row: bool = False,
) -> Tensor:
    """Computes a message on each edge j -> i, and reduces the messages at their targets.

        out[i] = reduce over the edges j -> i of message(target[i], source[j])

    `message` is ordinary torch code. Where possible, its linear layers, batch norms, activations
    and products run on the nodes or in fused kernels. An [E, F] tensor is built only if some op
    needs one.

    Args:
        message: A function that maps x_i [..., E, F] and x_j [..., E, F'] to [..., E, out].
        target: The target nodes' features, [..., targets, F].
        source: The source nodes' features, [..., sources, F'].
        graph: A `Graph`, whose weights are not used, or an `edge_index` [2, E].
        reduce: "sum", "mean", "max" or "min".
        row_by_row: Pass True only if each edge's message is independent of the other edges, so not
            with a batch norm. On a GPU the op then never synchronises, but fuses nothing.

    Returns:
        [..., targets, out], with 0 for a node that has no edges.
    """
    op = "aggregate_messages"
    check_option(op, "reduce", reduce, REDUCTIONS)
    check_floats(op, "source", source)
    check_floats(op, "source", source, (*source.shape[:-2], "sources", "F"))
    check_floats(op, "target", target, (*source.shape[:-2], "targets", "F"), like=source)
    graph = as_graph(graph, (source.shape[-2], target.shape[-2]), source, op)
    ordinary = may_defer() and is_float(source) and is_float(target)
    if ordinary and (is_on_host(source) or not row_by_row):
        live = live_edges(graph)
        if live.capacity > FEW_EDGES:
            return _fused(message, target, source, live, "sum" if reduce == "add" else reduce)
        # On a CPU, torch's `index_select` is deterministic too, and faster given cached indices.
        if is_on_host(source) and can_inspect(source):
            senders, receivers = graph.remembered("ends", lambda: live.edge_index.unbind())
            messages = message(target.index_select(-2, receivers), source.index_select(-2, senders))
            return _reduced(messages, live, reduce)
    width = target.shape[-1]
    ends = [gather_sources(x.movedim(-2, 0), g) for x, g in ((target, graph.t()), (source, graph))]
    if not row_by_row:
        ends = [graph.from_slot_values(x) for x in ends]
    x_i, x_j = (x.movedim(0, -2) for x in ends)
    if is_known(x_i.shape[-2]):
        messages = message(x_i, x_j)
    else:
        pairs = torch.cat([x_i, x_j], -1)
        messages = call_on_rows(lambda x: message(x[..., :width], x[..., width:]), pairs)
    return _reduced(messages, graph, reduce, row_by_row)
