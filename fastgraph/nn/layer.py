"""What all graph layers share: PyG's message-passing options, and the checks of their input."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..checks import check_count, check_floats, check_option
from ..dispatch.pytree import cacheable_copy
from ..graph import Graph, GraphLike, as_graph
from ..graph.convert import is_sparse, read_sparse, stated_size
from ..graph.prepare import contradicts, size_error
from ..ops.aggregate.layout import node_features
from ..ops.aggregate.reduce import REDUCTIONS
from ..ops.aggregate.reduce import SUMS as SUMS
from .network import reset

FLOWS = ("source_to_target", "target_to_source")
AGGREGATIONS = REDUCTIONS

Features = Tensor | tuple[Tensor, Tensor | None]
Size = tuple[int | None, int | None] | None

# The steps of PyG's `MessagePassing` that a subclass may replace.
_STEPS = ("message", "aggregate", "message_and_aggregate", "update", "edge_update", "propagate")


class Inputs(NamedTuple):
    """A call's checked input. As in PyG, x[0] sends and x[1] receives, whatever the flow."""

    senders: Tensor  # [..., N, F]
    receivers: Tensor | None  # [..., M, F']; the senders themselves unless a pair was given
    graph: Graph  # in the direction of the messages, with the weights that the layer is to use
    values: Tensor | None  # [E, ...]: the entries, if the graph was given as a sparse matrix
    lead: Sequence[int] | None  # [B, N], if x was flattened to fit a graph of B * N nodes
    node_dim: int  # the axis of the caller's x that has the nodes

    def edge_features(self, edge_attr: Tensor | None) -> Tensor | None:
        """`edge_attr` if it is given, or else the sparse matrix's entries if those are vectors."""
        has_vectors = self.values is not None and self.values.dim() > 1
        return self.values if edge_attr is None and has_vectors else edge_attr

    def restore(self, out: Tensor) -> Tensor:
        """`out` [..., M, F] in the caller's layout."""
        out = out if self.lead is None else out.unflatten(0, self.lead)
        return out if self.node_dim == -2 else out.movedim(-2, self.node_dim)


def _aggregation_name(aggr: Any) -> Any:
    """The lower-case name of an aggregation such as "Mean" or PyG's `MeanAggregation()`.

    A list gives a list of names.
    """
    if isinstance(aggr, (list, tuple)):
        return [_aggregation_name(item) for item in aggr]
    if type(aggr).__module__ == "torch_geometric.nn.aggr.basic":
        aggr = type(aggr).__name__
    if not isinstance(aggr, str):
        return aggr
    return "".join(c for c in aggr.lower() if c not in "-_ ").removesuffix("aggregation")


class Layer(torch.nn.Module):
    """The base of the graph layers, which map node features [N, F] along a graph's edges.

    A subclass's `forward` calls `read`, and then fastgraph's ops. There is no `message` or `update`
    method to override.

    Args:
        aggr: How messages are reduced: one of the class's `aggregations`.
        flow: "source_to_target", from `edge_index[0]` to `edge_index[1]`, or "target_to_source".
        node_dim: The axis of `x` that has the nodes. The last axis has the features.
        aggr_kwargs, decomposed_layers: PyG's options. Only their defaults are accepted.
    """

    aggregations: tuple[str, ...] = ("add", "sum")
    concatenates_aggregations = False  # whether `aggr` may be a list
    uses_edge_weights = False  # whether the layer uses a `Graph`'s own weights
    node_dim = -2

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        for name in _STEPS:
            if hasattr(cls, name):
                raise TypeError(
                    f"{cls.__name__} defines {name}, which fastgraph's fused layers never call. "
                    "Subclass PyG's layer instead, and pass the model to fastgraph.accelerate"
                )

    def __init__(
        self,
        aggr: Any = "add",
        *,
        aggr_kwargs: dict[str, Any] | None = None,
        flow: str = "source_to_target",
        node_dim: int = -2,
        decomposed_layers: int = 1,
    ) -> None:
        super().__init__()
        op, aggr = type(self).__name__, _aggregation_name(aggr)
        several = self.concatenates_aggregations and isinstance(aggr, list) and aggr
        for name in aggr if several else [aggr]:
            check_option(op, "aggr", name, self.aggregations)
        check_option(op, "aggr_kwargs", aggr_kwargs, (None, {}))
        check_option(op, "flow", flow, FLOWS)
        check_option(op, "decomposed_layers", decomposed_layers, (1,))
        self.aggr, self.flow = aggr, flow
        self.node_dim = check_count(op, "node_dim", node_dim, least=-64)

    @property
    def reverse(self) -> bool:
        """Whether messages flow from `edge_index[1]` to `edge_index[0]`."""
        return self.flow == "target_to_source"

    def reset_parameters(self) -> None:
        """Draws from torch's generator in PyG's order, so that a seed gives PyG's weights."""
        for child in self.children():
            reset(child)
        if getattr(self, "bias", None) is not None:
            torch.nn.init.zeros_(self.get_parameter("bias"))

    @staticmethod
    def for_cache(value: Any) -> Any:
        """A copy of tensors and graphs to keep for later calls, or None while being exported."""
        return cacheable_copy(value)

    def _add_bias(self, wanted: bool, size: int) -> None:
        self.register_parameter("bias", torch.nn.Parameter(torch.empty(size)) if wanted else None)

    def read(
        self, x: Features, edges: GraphLike, size: Size = None, edge_weight: Tensor | None = None
    ) -> Inputs:
        """Checks a call's arguments, in any of the forms that PyG takes.

        Args:
            x: [..., N, F], or a pair (sources, targets), of which the second may be None.
            edges: An `edge_index` [2, E], a `Graph`, or a sparse matrix with a row per target.
            size: The numbers of sources and targets, either of which may be None.
            edge_weight: [E], in place of the graph's own weights.
        """
        op, lead, values, reverse = type(self).__name__, None, None, self.reverse
        if isinstance(x, (tuple, list)):
            first, second = _pair(op, [self._nodes_in_rows(op, side) for side in x])
        else:
            x = self._nodes_in_rows(op, x)
            first = second = node_features(op, x, edges)
            lead = None if first is x else x.shape[:2]
        if isinstance(edges, Tensor) and is_sparse(edges):
            if reverse:
                raise ValueError(
                    f"{op}: a sparse matrix needs flow='source_to_target', got {self.flow!r} "
                    "(transpose the matrix instead)"
                )
            if edge_weight is not None:
                raise ValueError(f"{op}: edge_weight must be None with a sparse matrix's values")
            index, values, shape = read_sparse(op, edges)
            edges, edge_weight = index.flip(0), values if values.dim() == 1 else None
            stated: Any = (shape[1], shape[0])
        else:
            stated = _swapped(
                edges.size if isinstance(edges, Graph) else stated_size(edges), reverse
            )
        nodes = _count_nodes(op, first, second, size, stated)
        graph = as_graph(edges, _swapped(nodes, reverse), first, op)
        if edge_weight is not None:
            graph = graph.with_slot_weight(graph.weights(op, edge_weight))
        elif graph.slot_weight is not None and not self.uses_edge_weights:
            graph = graph.with_slot_weight(None)
        return Inputs(first, second, graph.t() if reverse else graph, values, lead, self.node_dim)

    def _nodes_in_rows(self, op: str, x: Any) -> Any:
        axis = self.node_dim
        if axis == -2 or not isinstance(x, Tensor):
            return x
        if not -x.dim() <= axis < x.dim() - 1 or axis == -1:
            raise ValueError(
                f"{op}: node_dim must be an axis of x before the features, got {axis} for shape "
                f"{list(x.shape)}"
            )
        return x.movedim(axis, -2)


def _swapped(size: tuple[Any, Any], reverse: bool) -> tuple[Any, Any]:
    return (size[1], size[0]) if reverse else size


def _pair(op: str, x: Sequence[Any]) -> tuple[Tensor, Tensor | None]:
    if len(x) != 2:
        raise ValueError(f"{op}: x must be a tensor or a pair, got {len(x)} items")
    check_floats(op, "x[0]", x[0])
    shape = (*x[0].shape[:-2], "N", "F")
    check_floats(op, "x[0]", x[0], shape)
    if x[1] is not None:
        check_floats(op, "x[1]", x[1], shape, like=x[0])
    return x[0], x[1]


def _count_nodes(
    op: str, first: Tensor, second: Tensor | None, size: Size, stated: Size
) -> tuple[int, int]:
    """The numbers of sources and targets, checked against `size` and the graph's `stated` size.

    If nothing gives the number of targets, it equals the number of sources.
    """
    sources, targets = first.shape[-2], None if second is None else second.shape[-2]
    for name, claim in (("size", size), ("the graph", stated)):
        if claim is None:
            continue
        if len(claim) != 2:
            raise ValueError(f"{op}: size must be (sources, targets), got {claim}")
        targets = claim[1] if targets is None else targets
        if contradicts(claim, (sources, targets)):
            raise size_error(op, name, (sources, targets), claim)
    return sources, sources if targets is None else targets


def both_sides(in_channels: int | tuple[int, int]) -> tuple[int, int]:
    """The widths of x[0] and x[1]."""
    first, second = in_channels if isinstance(in_channels, (tuple, list)) else (in_channels,) * 2
    return first, second
