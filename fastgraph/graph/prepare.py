"""Turns a call's graph argument into a `Graph`, with a cache that sorts each `edge_index` once."""

import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..dispatch import can_inspect, stream_of
from ..dispatch.modes import outside_inference_mode
from .convert import plain_indices, stated_size
from .graph import Graph, sort_edges

GraphLike = Graph | Tensor

# An entry takes about twice the memory of its edge_index. This many are enough for a model with
# many edge types, without keeping one for every graph of a data set.
_MOST_REMEMBERED = 64


class _Sorted(NamedTuple):
    owner: weakref.ref  # removes this entry when the caller's tensor is freed
    contents: Tensor  # a copy to compare with, since a write through numpy leaves no other trace
    key: tuple[Any, ...]
    graph: Graph


# The key is the id of the caller's tensor, or minus that id for a graph derived from the tensor.
# The oldest entry comes first.
_remembered: dict[int, _Sorted] = {}
_edge_lists: weakref.WeakKeyDictionary[Graph, Tensor] = weakref.WeakKeyDictionary()


def _sorted_once(
    op: str, edge_index: Tensor, size: tuple[int, int], origin: Tensor | None = None
) -> Graph:
    if not (isinstance(edge_index, Tensor) and can_inspect(edge_index)):
        return Graph.from_csr(sort_edges(op, edge_index, size))
    key = _key(edge_index, size)
    for name in (id(edge_index), -id(origin)):
        found = _remembered.get(name)
        if found is not None and found.key == key and torch.equal(found.contents, edge_index):
            return found.graph
    with outside_inference_mode():
        graph = Graph.from_csr(sort_edges(op, edge_index, size))
    graph.known_edges = contents = edge_index.clone()
    _remember(id(edge_index), edge_index, contents, key, graph)
    if origin is not None:
        _remember(-id(origin), origin, contents, key, graph)
    return graph


def derived_graph(edge_index: Tensor, size: tuple[int, int], origin: Tensor) -> Graph:
    """`as_graph` for edges that each call makes anew from `origin`, as by adding self loops.

    The latest such graph is remembered for as long as `origin` lives.
    """
    return _sorted_once("as_graph", plain_indices(edge_index), size, origin)


def _key(edge_index: Tensor, size: tuple[int, int]) -> tuple[Any, ...]:
    return size[0], size[1], edge_index.dtype, edge_index.device, stream_of(edge_index)


def _remember(name: int, owner: Tensor, contents: Tensor, key: Any, graph: Graph) -> None:
    remembered = _remembered  # the global may be gone when the callback runs at exit
    if len(remembered) >= _MOST_REMEMBERED:
        for oldest in list(remembered)[:1]:
            remembered.pop(oldest, None)
    reference = weakref.ref(owner, lambda _: remembered.pop(name, None))
    remembered[name] = _Sorted(reference, contents, key, graph)


def edge_list(graph: Graph) -> Tensor:
    """A new `edge_index` [2, E] of `graph`, which `as_graph` will not have to sort."""
    if not can_inspect(graph.incoming.col):
        return graph.edge_index
    if graph not in _edge_lists:
        _edge_lists[graph] = graph.edge_index
    contents = _edge_lists[graph]
    edge_index = contents.clone()
    key = _key(contents, graph.size)
    _remember(id(edge_index), edge_index, contents, key, graph.with_slot_weight(None))
    return edge_index


def contradicts(claim: Sequence[Any], size: Sequence[Any]) -> bool:
    """Whether `claim` gives other numbers of sources or targets than `size`. None fits any."""
    sources, targets = claim
    return (sources is not None and sources != size[0]) or (
        targets is not None and targets != size[1]
    )


def size_error(op: str, name: str, wanted: Sequence[Any], got: Sequence[Any]) -> ValueError:
    a, b, c, d = (n if n is None else int(n) for n in (*wanted, *got))  # symbolic if compiled
    hint = " (pass num_nodes to Graph)" if name == "the graph" else ""
    return ValueError(
        f"{op}: {name} must have {a} sources and {b} targets, as the features do, "
        f"got {c} and {d}{hint}"
    )


def as_graph(
    graph: GraphLike,
    size: tuple[int, int | None],
    like: Tensor | None = None,
    op: str = "as_graph",
) -> Graph:
    """A checked `Graph` from a `Graph` or an `edge_index` [2, E], as every op and layer takes them.

    The sorted form of an `edge_index` is remembered for as long as that tensor lives, and is used
    again only if the tensor's contents are still the same.

    Args:
        graph: The `Graph` or `edge_index`.
        size: The numbers of sources and targets. If the second is None, it is taken from the
            graph, or else equals the number of sources.
        like: A tensor on the device where the graph must be.
        op: The name that error messages start with.
    """
    sources, targets = size
    if not isinstance(graph, Graph):
        stated = stated_size(graph)
        targets = stated[1] if targets is None else targets
        size = (sources, sources if targets is None else targets)
        if contradicts(stated, size):
            raise size_error(op, "the EdgeIndex", size, stated)
        graph = _sorted_once(op, plain_indices(graph), size)
    elif contradicts(size, graph.size):
        wanted = (sources, graph.size[1] if targets is None else targets)
        raise size_error(op, "the graph", wanted, graph.size)
    if like is not None and graph.incoming.col.device != like.device:
        raise ValueError(f"{op}: the graph must be on {like.device}, got {graph.device}")
    return graph
