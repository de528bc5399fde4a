"""The `Graph` class."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from ..backends import use_reference
from ..checks import check_count, check_floats, check_integers, is_eager
from . import convert
from .pattern import Coo, Csr, Pattern, build_pattern


class Graph:
    """A directed graph whose indices are checked and sorted once, for use in any number of calls.

    Args:
        edge_index: [2, E] integers. Messages flow from `edge_index[0]` to `edge_index[1]`.
            Edges may come in any order, and duplicates count twice.
        weight: [E] floats, or None for weights of one. Gradients flow back to it.
        num_nodes: The number of nodes, or (sources, targets) for a bipartite graph.
            By default, one more than the largest index.

    Only structure is cached. Whatever follows from the weights is computed on each call.
    """

    incoming: Pattern  # a row per target
    outgoing: Pattern | None  # a row per source; None in a graph made for one call that needs none
    slot_weight: Tensor | None  # [capacity]
    padded: bool  # whether slots may be dead
    batch: Tensor | None  # [N]: each node's graph, where `topk_graph` was given several
    _given: Coo | None  # the caller's own indices, in a graph made for one call
    _kept: Tensor | None = None

    def __init__(
        self,
        edge_index: Tensor,
        weight: Tensor | None = None,
        num_nodes: int | tuple[int, int] | None = None,
    ) -> None:
        if num_nodes is None:
            check_integers("Graph", "edge_index", edge_index, (2, "E"))
            check_count("Graph", "the number of edges", edge_index.shape[1])
            num_nodes = max(int(edge_index.max()) + 1, 0) if edge_index.numel() else 0
        size = num_nodes if isinstance(num_nodes, (tuple, list)) else (num_nodes, num_nodes)
        if len(size) != 2:
            raise ValueError(f"Graph: num_nodes must be a number or a pair, got {num_nodes}")
        self._read("Graph", edge_index, size, True)
        if weight is not None:
            self.slot_weight = _reusable(self.weights("Graph", weight))

    def _read(self, op: str, edge_index: Tensor, size: tuple[int, int], both: bool) -> None:
        check_integers(op, "edge_index", edge_index, (2, "E"))
        sources = check_count(op, "the number of nodes", size[0])
        targets = check_count(op, "the number of nodes", size[1])
        check_count(op, "the number of edges", edge_index.shape[1])
        source, target = edge_index.long().unbind()
        self._build(source, target, (sources, targets), op, both)

    def _build(
        self, source: Tensor, target: Tensor, size: tuple[int, int], checked_for: str, both: bool
    ) -> None:
        """Without `both`, the graph is for one call, and sorts its outgoing edges on demand."""
        if both and _in_inference_mode():  # so that training can reuse the graph
            with torch.inference_mode(False):
                return self._build(source, target, size, checked_for, both)
        self.incoming = build_pattern(target, source, size[1], size[0], checked_for)
        self.outgoing = self._given = self.slot_weight = self.batch = None
        self.padded, eager = not checked_for, is_eager()
        if not isinstance(self.incoming, Csr):
            self.outgoing = self.incoming.t()
        elif both or not eager:  # a compiler deletes what is not used
            self.outgoing = build_pattern(source, target, size[0], size[1])
        if eager and not both:
            self._given = Coo(target, source, size[1], size[0])

    @staticmethod
    def from_slots(
        source: Tensor,
        target: Tensor,
        size: tuple[int, int],
        weight: Tensor | None = None,
        batch: Tensor | None = None,
        both: bool = True,
    ) -> "Graph":
        """A graph from [capacity] int64 indices, without waiting. One out of range is a dead slot.

        Without `both`, it is for one call, and sorts its outgoing edges only for a backward.
        """
        check_count("Graph", "the number of edges", source.shape[0])
        graph = object.__new__(Graph)
        graph._build(source, target, size, "", both)
        graph.slot_weight, graph.batch = _reusable(weight), _reusable(batch)
        return graph

    def _replace(
        self, incoming: Pattern, outgoing: Pattern | None, weight: Tensor | None
    ) -> "Graph":
        graph = object.__new__(Graph)
        graph.incoming, graph.outgoing, graph.slot_weight = incoming, outgoing, weight
        graph.padded, graph.batch, graph._given = self.padded, self.batch, None
        return graph

    # What users read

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
        return int(self.live().sum()) if self.padded else self.capacity

    @property
    def device(self) -> torch.device:
        return self.incoming.col.device

    @property
    def edge_index(self) -> Tensor:
        """[2, E] int64, sources in row 0, in the order that the edges were given."""
        edges = self.incoming.coo()
        edge_index = torch.stack([edges.col, edges.row])
        return edge_index[:, edges.live()] if self.padded else edge_index

    @property
    def weight(self) -> Tensor | None:
        """[E] in the order of `edge_index`, or None."""
        weight = self.slot_weight
        if weight is None or not self.padded:
            return weight
        return weight.index_select(0, self.live().nonzero().squeeze(1))

    def with_weight(self, weight: Tensor | None) -> "Graph":
        """The same structure, not sorted again, with other weights [E] or none."""
        slots = None if weight is None else self.weights("Graph.with_weight", weight)
        return self._replace(self.incoming, self.outgoing, _reusable(slots))

    def t(self) -> "Graph":
        """The graph with every edge reversed."""
        graph = self._replace(self._transposed(), self.incoming, self.slot_weight)
        graph._given = None if self._given is None else self._given.t()
        return graph

    def to(self, device: torch.device | str, non_blocking: bool = False) -> "Graph":
        """The graph on another device."""
        if isinstance(device, torch.dtype):
            raise TypeError(f"Graph.to: expected a device, got {device} (use with_weight)")
        return self._map(lambda x: x.to(device, non_blocking=non_blocking))

    def pin_memory(self) -> "Graph":
        """The graph in pinned memory. A `DataLoader` with `pin_memory=True` calls this."""
        return self._map(Tensor.pin_memory)

    def _map(self, function: Callable[[Tensor], Tensor]) -> "Graph":
        if _in_inference_mode():
            with torch.inference_mode(False):
                return self._map(function)

        def each(parts: Iterable[Any]) -> list[Any]:
            return [function(part) if isinstance(part, Tensor) else part for part in parts]

        parts, form = _flatten(self)
        return _unflatten([each(parts[0]), each(parts[1]), *each(parts[2:])], form)

    @staticmethod
    def from_sparse(matrix: Any) -> "Graph":
        """The graph of a torch or scipy sparse matrix. Entry (i, j) is an edge from i to j."""
        return Graph(*convert.read_sparse("Graph.from_sparse", matrix))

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

    # What ops read

    @property
    def capacity(self) -> int:
        return self.incoming.col.shape[0]

    def snapshot(self) -> "Graph":
        """A copy of the structure alone, fit to be kept beyond this call."""
        return self._replace(self.incoming, self._transposed(), None)._map(reusable_copy)

    def slots(self) -> Coo:
        """Each slot's target (`row`) and source (`col`)."""
        return self.incoming.coo() if self._given is None or self.padded else self._given

    def kept_edge_index(self) -> Tensor:
        """`edge_index`, found only once. For small graphs, and not to be changed."""
        if self._kept is None:
            self._kept = reusable_copy(self.edge_index.contiguous())
        return self._kept

    def live(self) -> Tensor:
        """[capacity] bool: which slots hold an edge."""
        return self.incoming.live()

    def to_slots(self, op: str, name: str, values: Tensor) -> Tensor:
        """Values [E, ...] in the order of `edge_index`, spread over the slots: [capacity, ...]."""
        check_floats(op, name, values, like=self.incoming.col)
        check_floats(op, name, values, (self.num_edges, *values.shape[1:]))
        if not self.padded:
            return values
        return values.new_zeros(self.capacity, *values.shape[1:]).index_put((self.live(),), values)

    def weights(self, op: str, edge_weight: Tensor | None) -> Tensor | None:
        """[capacity]: `edge_weight` if it is given, and otherwise the graph's own weights."""
        if edge_weight is None:
            return self.slot_weight
        if isinstance(edge_weight, Tensor) and edge_weight.dim() == 2:  # PyG takes a column too
            edge_weight = edge_weight.squeeze(1)
        if isinstance(edge_weight, Tensor) and edge_weight.dtype in (torch.int64, torch.int32):
            edge_weight = edge_weight.to(torch.get_default_dtype())
        check_floats(op, "the edge weights", edge_weight, ("E",))
        return self.to_slots(op, "the edge weights", edge_weight)

    def _transposed(self) -> Pattern:
        if self.outgoing is None:
            edges = self.incoming.coo() if self._given is None else self._given
            self.outgoing = build_pattern(edges.col, edges.row, edges.cols, edges.rows)
        return self.outgoing

    def patterns(self, x: Tensor, backward: bool = True) -> tuple[Pattern, Pattern | None]:
        """The incoming and outgoing patterns, in the form of the back end that serves `x`.

        The second may be None if no `backward` can follow.
        """
        if use_reference(x) or not isinstance(self.incoming, Csr):
            edges = self.slots()
            return edges, edges.t()
        needed = backward and torch.is_grad_enabled()
        return self.incoming, self._transposed() if needed else self.outgoing


GraphLike = Graph | Tensor


def _flatten(graph: Graph) -> tuple[list[Any], list[bool]]:
    parts = [tuple(graph.incoming), tuple(graph._transposed()), graph.slot_weight, graph.batch]
    return parts, [isinstance(graph.incoming, Csr), graph.padded]


def _unflatten(parts: Iterable[Any], form: list[bool]) -> Graph:
    graph, kind = object.__new__(Graph), Csr if form[0] else Coo
    incoming, outgoing, graph.slot_weight, graph.batch = parts
    graph.incoming, graph.outgoing = kind(*incoming), kind(*outgoing)
    graph.padded, graph._given = form[1], None
    return graph


def _flatten_with_keys(graph: Graph) -> tuple[list[Any], list[bool]]:
    parts, form = _flatten(graph)
    keys = map(pytree.GetAttrKey, ("incoming", "outgoing", "slot_weight", "batch"))
    return list(zip(keys, parts, strict=True)), form


# So that a Graph can be an input of `torch.export` and of `torch.func`'s transforms.
pytree.register_pytree_node(
    Graph,
    _flatten,
    _unflatten,
    serialized_type_name="fastgraph.Graph",
    flatten_with_keys_fn=_flatten_with_keys,
)


def _in_inference_mode() -> bool:
    return not torch.compiler.is_compiling() and torch.is_inference_mode_enabled()


def reusable_copy(x: Tensor) -> Tensor:
    """A copy that autograd can save, which it cannot do with one made in inference mode."""
    if not _in_inference_mode():
        return x.clone()
    with torch.inference_mode(False), torch.no_grad():
        return x.clone()


def _reusable(x: Tensor | None) -> Tensor | None:
    if x is None or torch.compiler.is_compiling() or not x.is_inference():
        return x
    return reusable_copy(x)


def size_error(op: str, name: str, wanted: Sequence[Any], got: Sequence[Any]) -> ValueError:
    a, b, c, d = (n if n is None else int(n) for n in (*wanted, *got))  # symbolic if compiled
    hint = " (pass num_nodes to Graph)" if name == "the graph" else ""
    return ValueError(
        f"{op}: {name} must have {a} sources and {b} targets, as the features do, "
        f"got {c} and {d}{hint}"
    )


def as_graph(
    op: str, graph: GraphLike, size: tuple[int, int], like: Tensor, both: bool = False
) -> Graph:
    """A `Graph` of `size` (sources, targets) on `like`'s device, from a Graph or an `edge_index`.

    An `edge_index` is prepared on every call, because a tensor can change without torch knowing.
    Its outgoing edges are sorted only for a backward, or if `both` asks for them.
    """
    if not isinstance(graph, Graph):
        edge_index, graph = graph, object.__new__(Graph)
        graph._read(op, edge_index, size, both)
    elif graph.size[0] != size[0] or graph.size[1] != size[1]:
        raise size_error(op, "the graph", size, graph.size)
    if graph.incoming.col.device != like.device:
        raise ValueError(f"{op}: the graph must be on {like.device}, got {graph.device}")
    return graph
