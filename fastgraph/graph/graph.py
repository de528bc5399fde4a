"""The `Graph` class."""

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import torch
from torch import Tensor

from ..checks import check_count, check_floats, check_integers
from ..dispatch import cacheable, can_inspect, stream_of
from ..dispatch.modes import outside_inference_mode
from ..dispatch.pytree import register_container
from ..dispatch.sizes import MAX_SIZE, count_from
from . import convert
from .pattern import Csr, build_pattern, note_longest_rows

T = TypeVar("T")


class Graph:
    """A directed graph whose indices are checked and sorted once, for use in any number of calls.

    Args:
        edge_index: [2, E] integers. Messages flow from `edge_index[0]` to `edge_index[1]`.
            Edges may come in any order, and duplicates count twice.
        weight: [E] floats, or None for weights of one. Gradients flow back to it.
        num_nodes: The number of nodes, or (sources, targets) for a bipartite graph.
            By default, one more than the largest index.
        absolute_degrees: Whether a node's degree sums the absolute values of its weights, which
            keeps the normalisation of `ChebConv` and `GCNConv` bounded when weights have both
            signs. Otherwise it sums the weights themselves, as PyG does.

    Only the structure is cached. Anything that depends on the weights is computed on each call.
    """

    incoming: Csr  # a row per target
    outgoing: Csr | None  # a row per source; see `transposed`
    slot_weight: Tensor | None  # [capacity]
    padded: bool  # whether arrays over edges may end in dead slots
    batch: Tensor | None  # [N]: each node's graph, where `topk_graph` was given several
    absolute_degrees: bool
    known_edges: Tensor | None = None  # [2, E]: the copy of `edge_index` that `as_graph` keeps

    def __init__(
        self,
        edge_index: Tensor,
        weight: Tensor | None = None,
        num_nodes: int | tuple[int, int] | None = None,
        *,
        absolute_degrees: bool = False,
    ) -> None:
        size = _size(edge_index, num_nodes)
        with outside_inference_mode():
            self.incoming = sort_edges("Graph", convert.plain_indices(edge_index), size)
            self.outgoing = self.incoming.t()
        self.slot_weight = self.batch = None
        self.padded, self.absolute_degrees = False, absolute_degrees
        if weight is not None:
            self.slot_weight = _cacheable(self.weights("Graph", weight))

    @staticmethod
    def from_csr(
        incoming: Csr,
        outgoing: Csr | None = None,
        weight: Tensor | None = None,
        batch: Tensor | None = None,
        padded: bool = False,
        absolute_degrees: bool = False,
    ) -> "Graph":
        """For use by ops: wraps patterns and `weight` [capacity] without checking them.

        If it is `padded`, the live edges must be numbered before the dead ones. A graph that is
        returned to users needs `outgoing` too, because a compiled function cannot add it later.
        """
        graph = object.__new__(Graph)
        graph.incoming, graph.outgoing, graph.padded = incoming, outgoing, padded
        graph.slot_weight, graph.batch, graph.absolute_degrees = weight, batch, absolute_degrees
        return graph

    def _replace(self, incoming: Csr, outgoing: Csr | None, weight: Tensor | None) -> "Graph":
        kept = (self.batch, self.padded, self.absolute_degrees)
        return Graph.from_csr(incoming, outgoing, weight, *kept)

    # For users

    @property
    def size(self) -> tuple[int, int]:
        """The number of sources and of targets."""
        return self.incoming.cols, self.incoming.rows

    @property
    def num_nodes(self) -> int:
        """The number of nodes; in a bipartite graph, of the larger side."""
        return max(self.size)

    @property
    def num_edges(self) -> int:
        return count_from(self.incoming.ptr[-1], self.capacity) if self.padded else self.capacity

    @property
    def capacity(self) -> int:
        """The number of slots for edges, which is known without waiting for a GPU.

        It equals `num_edges`, except in a graph from a search, where it may be larger.
        """
        return self.incoming.col.shape[0]

    @property
    def device(self) -> torch.device:
        return self.incoming.col.device

    @property
    def edge_index(self) -> Tensor:
        """[2, E] int64, sources in row 0, in the order that the edges were given."""
        if can_inspect(self.incoming.ptr) and self.known_edges is not None:
            return self.known_edges.to(torch.long, copy=True, memory_format=torch.contiguous_format)
        edges = self.incoming.coo()
        return torch.stack([self.from_slot_values(edges.col), self.from_slot_values(edges.row)])

    @property
    def weight(self) -> Tensor | None:
        """[E] in the order of `edge_index`, or None. Editing it in place changes the graph."""
        return None if self.slot_weight is None else self.from_slot_values(self.slot_weight)

    def with_weight(self, weight: Tensor | None) -> "Graph":
        """The same edges with other weights [E], or with none. Nothing is sorted again."""
        slots = None if weight is None else self.weights("Graph.with_weight", weight)
        return self.with_slot_weight(_cacheable(slots))

    def t(self) -> "Graph":
        """The graph with every edge reversed."""
        return self._replace(self.transposed(), self.incoming, self.slot_weight)

    def to(self, device: torch.device | str, non_blocking: bool = False) -> "Graph":
        """The graph on another device."""
        if isinstance(device, torch.dtype):
            raise TypeError(f"Graph.to: expected a device, got {device} (use with_weight)")
        moved, ptr = self._map(lambda x: x.to(device, non_blocking=non_blocking)), self.incoming.ptr
        if ptr.is_cpu and not moved.incoming.ptr.is_cpu and can_inspect(ptr):
            # Finding these on the GPU would cost a wait.
            in_row, in_column = self.incoming.longest_row(), self.transposed().longest_row()
            note_longest_rows(moved.incoming.ptr, in_row, in_column)
            note_longest_rows(moved.transposed().ptr, in_column, in_row)
        return moved

    def pin_memory(self) -> "Graph":
        """The graph in pinned memory. A `DataLoader` with `pin_memory=True` calls this."""
        return self._map(Tensor.pin_memory)

    def _map(self, function: Callable[[Tensor], Tensor]) -> "Graph":
        def each(parts: Iterable[Any]) -> list[Any]:
            return [function(part) if isinstance(part, Tensor) else part for part in parts]

        parts, form = _flatten(self)
        with outside_inference_mode():
            return _unflatten([each(parts[0]), each(parts[1]), *each(parts[2:])], form)

    @staticmethod
    def from_sparse(matrix: Any, *, absolute_degrees: bool = False) -> "Graph":
        """The graph of a torch or scipy sparse matrix. Entry (i, j) is an edge from i to j."""
        parts = convert.read_sparse("Graph.from_sparse", matrix)
        return Graph(*parts, absolute_degrees=absolute_degrees)

    def to_sparse(self, layout: torch.layout = torch.sparse_coo) -> Tensor:
        """The [sources, targets] torch sparse matrix. Duplicate edges are summed."""
        return convert.to_torch(self.edge_index, self.weight, self.size, layout)

    def to_scipy(self) -> Any:
        """The [sources, targets] `scipy.sparse.csr_array`. Duplicate edges are summed."""
        return convert.to_scipy(self.edge_index, self.weight, self.size)

    def __repr__(self) -> str:
        nodes = self.size[0] if self.size[0] == self.size[1] else self.size
        weighted = self.slot_weight is not None
        return f"Graph(num_nodes={nodes}, num_edges={self.num_edges}, {weighted=})"

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state if "absolute_degrees" in state else _migrated_from_0_1(state))

    # For ops

    def remembered(self, key: Any, compute: Callable[[], T]) -> T:
        """Caches `compute()` under `key`. It must depend only on the graph's structure."""
        if not can_inspect(self.incoming.ptr):
            return compute()
        found = vars(self).setdefault("_remembered", {})
        key = (key, stream_of(self.incoming.ptr))
        if key not in found:
            with outside_inference_mode():
                found[key] = compute()
        return found[key]

    def __getstate__(self) -> dict[str, Any]:
        left_out = ("_remembered", "known_edges", "live_slots_in_0_1")
        return {name: value for name, value in vars(self).items() if name not in left_out}

    def with_slot_weight(self, weight: Tensor | None) -> "Graph":
        """Like `with_weight`, but for weights [capacity], which it does not check."""
        return self._replace(self.incoming, self.outgoing, weight)

    def transposed(self) -> Csr:
        """The outgoing edges. A graph made from an `edge_index` sorts them when first asked."""
        if self.outgoing is None:
            with outside_inference_mode():
                self.outgoing = self.incoming.t()
        return self.outgoing

    def patterns(self, backward: bool) -> tuple[Csr, Csr | None]:
        """The incoming and outgoing edges. The outgoing ones may be None if `backward` is False."""
        return self.incoming, self.transposed() if backward else self.outgoing

    def from_slot_values(self, values: Tensor) -> Tensor:
        """Values [capacity, ...] without the dead slots: a view [E, ...]."""
        return values.narrow(0, 0, self.num_edges) if self.padded else values

    def to_slots(self, op: str, name: str, values: Tensor, padded: bool = False) -> Tensor:
        """Values [E, ...], checked and padded to [capacity, ...] unless already `padded`."""
        check_floats(op, name, values, like=self.incoming.col)
        edges = self.capacity if padded else self.num_edges
        check_floats(op, name, values, (edges, *values.shape[1:]))
        if padded or not self.padded:
            return values
        padding = values.new_zeros(self.capacity, *values.shape[1:])
        return torch.cat([values, padding]).narrow(0, 0, self.capacity)

    def weights(self, op: str, edge_weight: Tensor | None) -> Tensor | None:
        """[capacity]: `edge_weight` if it is given, and otherwise the graph's own weights."""
        if edge_weight is None:
            return self.slot_weight
        if isinstance(edge_weight, Tensor) and edge_weight.dim() == 2:  # PyG also takes [E, 1]
            edge_weight = edge_weight.squeeze(1)
        if isinstance(edge_weight, Tensor) and edge_weight.dtype in (torch.int64, torch.int32):
            edge_weight = edge_weight.to(torch.get_default_dtype())
        check_floats(op, "the edge weights", edge_weight, ("E",))
        return self.to_slots(op, "the edge weights", edge_weight)


def implied_size(index: Tensor) -> int:
    """One more than the largest value in `index`, or 0 if it is empty. This waits for a GPU."""
    if not index.numel():
        return 0
    # The upper clamp only keeps the sum from overflowing. Callers refuse sizes above MAX_SIZE.
    return count_from(index.max().long().clamp(-1, 2**62) + 1, MAX_SIZE + 1)


def _size(edge_index: Tensor, num_nodes: int | tuple[int, int] | None) -> tuple[int, int]:
    if num_nodes is not None:
        size = num_nodes if isinstance(num_nodes, (tuple, list)) else (num_nodes, num_nodes)
        if len(size) != 2:
            raise ValueError(f"Graph: num_nodes must be a number or a pair, got {num_nodes}")
        return size
    sources, targets = convert.stated_size(edge_index)
    if sources is not None and targets is not None:
        return sources, targets
    check_integers("Graph", "edge_index", edge_index, (2, "E"))
    check_count("Graph", "the number of edges", edge_index.shape[1])
    nodes = implied_size(convert.plain_indices(edge_index))
    return nodes if sources is None else sources, nodes if targets is None else targets


def sort_edges(op: str, edge_index: Tensor, size: tuple[int, int]) -> Csr:
    """Checks a user's `edge_index` and sorts it by target. Error messages start with `op`."""
    check_integers(op, "edge_index", edge_index, (2, "E"))
    sources = check_count(op, "the number of nodes", size[0])
    targets = check_count(op, "the number of nodes", size[1])
    check_count(op, "the number of edges", edge_index.shape[1])
    source, target = edge_index.long().unbind()
    return build_pattern(target, source, targets, sources, op)


def _migrated_from_0_1(state: dict[str, Any]) -> dict[str, Any]:
    """The attributes of a graph that release 0.1 pickled. Its dead slots could lie anywhere.

    The dead slots are dropped. The mask `live_slots_in_0_1` lets a layer in the same pickle drop
    them from its own arrays, as a cached `GCNConv` must.
    """
    edges = state["incoming"].coo()
    live, weight = edges.row < edges.rows, state["slot_weight"]
    edge_index = torch.stack([edges.col, edges.row])[:, live]
    weight = None if weight is None else weight[live]
    graph = Graph(edge_index, weight, (edges.cols, edges.rows), absolute_degrees=True)
    return vars(graph) | {"batch": state["batch"], "live_slots_in_0_1": live}


def _cacheable(x: Tensor | None) -> Tensor | None:
    return None if x is None else cacheable(x)


def _flatten(graph: Graph) -> tuple[list[Any], list[bool]]:
    parts = [tuple(graph.incoming), tuple(graph.transposed()), graph.slot_weight, graph.batch]
    return parts, [graph.absolute_degrees, graph.padded]


def _unflatten(parts: Iterable[Any], form: list[bool]) -> Graph:
    incoming, outgoing, weight, batch = parts
    return Graph.from_csr(Csr(*incoming), Csr(*outgoing), weight, batch, form[1], form[0])


register_container(Graph, ("incoming", "outgoing", "slot_weight", "batch"), _flatten, _unflatten)
