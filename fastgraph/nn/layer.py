"""What all graph layers share: PyG's message-passing options, and the reading of their input."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..backends import use_reference
from ..checks import check_floats, check_option, is_eager
from ..graph import Graph, GraphLike, as_graph
from ..graph.convert import is_sparse, read_sparse
from ..graph.graph import size_error
from ..sparse.layout import node_features
from .network import reset

FLOWS = ("source_to_target", "target_to_source")

Features = Tensor | tuple[Tensor, Tensor | None]
Size = tuple[int | None, int | None] | None


class Inputs(NamedTuple):
    """A call's checked input. As in PyG, x[0] sends and x[1] receives, whatever the flow."""

    senders: Tensor  # [..., N, F]
    receivers: Tensor | None  # [..., M, F']; the senders themselves unless a pair was given
    graph: Graph  # in the direction of the messages
    values: Tensor | None  # [E, ...], of a sparse adjacency matrix
    lead: Sequence[int] | None  # [B, N], where x was flattened for a graph of B N nodes

    def restore(self, out: Tensor) -> Tensor:
        return out if self.lead is None else out.unflatten(0, self.lead)


def aggregation_name(aggr: Any) -> Any:
    """PyG's `MeanAggregation()` as "mean", and so on. A list is named item by item."""
    if isinstance(aggr, (list, tuple)):
        return [aggregation_name(item) for item in aggr]
    if type(aggr).__module__ == "torch_geometric.nn.aggr.basic":
        return type(aggr).__name__.removesuffix("Aggregation").lower()
    return aggr


def add_to(out: Tensor, addend: Tensor | None) -> Tensor:
    """`out + addend`, in place where that is safe. Nothing else may hold `out`."""
    if addend is None:
        return out
    if not is_eager() or use_reference(out) or out.dtype != addend.dtype or out._is_view():
        return out + addend
    return out.add_(addend)


class Layer(torch.nn.Module):
    """The base of the graph layers. It takes the options of PyG's `MessagePassing`."""

    aggregations: tuple[str, ...] = ("add", "sum")
    concatenates_aggregations = False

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
        op, aggr = type(self).__name__, aggregation_name(aggr)
        several = self.concatenates_aggregations and isinstance(aggr, list) and aggr
        for name in aggr if several else [aggr]:
            check_option(op, "aggr", name, self.aggregations)
        check_option(op, "aggr_kwargs", aggr_kwargs, (None, {}))
        check_option(op, "flow", flow, FLOWS)
        check_option(op, "node_dim", node_dim, (-2,))
        check_option(op, "decomposed_layers", decomposed_layers, (1,))
        self.aggr, self.flow = aggr, flow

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

    def _add_bias(self, wanted: bool, size: int) -> None:
        self.register_parameter("bias", torch.nn.Parameter(torch.empty(size)) if wanted else None)

    def _unpack(self, op: str, adjacency: Tensor) -> tuple[Tensor, Tensor, tuple[int, int]]:
        """The `edge_index`, values and size of PyG's `adj_t`, which has a row per target."""
        if self.reverse:
            raise ValueError(
                f"{op}: a sparse matrix needs flow='source_to_target', got {self.flow!r} "
                "(transpose the matrix instead)"
            )
        index, values, (targets, sources) = read_sparse(op, adjacency)
        return index.flip(0), values, (sources, targets)

    def _read(self, op: str, x: Features, edges: GraphLike, size: Size = None) -> Inputs:
        lead = values = None
        if isinstance(x, (tuple, list)):
            first, second = _pair(op, x)
        else:
            first = second = node_features(op, x, edges)
            lead = None if first is x else x.shape[:2]
        reverse = self.reverse
        known = _turned(edges.size, reverse) if isinstance(edges, Graph) else None
        if isinstance(edges, Tensor) and is_sparse(edges):
            edges, values, known = self._unpack(op, edges)
        nodes = _count_nodes(op, first, second, size, known)
        graph = as_graph(op, edges, _turned(nodes, reverse), first)
        return Inputs(first, second, graph.t() if reverse else graph, values, lead)


def _turned(size: tuple[int, int], reverse: bool) -> tuple[int, int]:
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
    op: str, first: Tensor, second: Tensor | None, size: Size, known: Size
) -> tuple[int, int]:
    """The sizes of the two sides: from the features, else `size`, else the graph, else equal."""
    sources, targets = first.shape[-2], None if second is None else second.shape[-2]
    for name, claim in (("size", size), ("the graph", known)):
        if claim is None:
            continue
        if len(claim) != 2:
            raise ValueError(f"{op}: size must be (sources, targets), got {claim}")
        targets = claim[1] if targets is None else targets
        if (claim[0] is not None and claim[0] != sources) or (
            claim[1] is not None and claim[1] != targets
        ):
            raise size_error(op, name, (sources, targets), claim)
    return sources, sources if targets is None else targets


def edge_weights(op: str, values: Tensor | None, edge_weight: Tensor | None) -> Tensor | None:
    """The weights given for the edges: `edge_weight`, or the values of a sparse matrix."""
    if values is not None and edge_weight is not None:
        raise ValueError(f"{op}: edge_weight must be None with a sparse matrix, which has values")
    return edge_weight if values is None else values


def both_sides(in_channels: int | tuple[int, int]) -> tuple[int, int]:
    """The widths of x[0] and x[1]."""
    first, second = in_channels if isinstance(in_channels, (tuple, list)) else (in_channels,) * 2
    return first, second
