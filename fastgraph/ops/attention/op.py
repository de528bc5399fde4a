"""The public attention functions."""

import math

import torch
from torch import Tensor
from torch.nn.functional import pad

from ...checks import check_floats
from ...dispatch import accumulator, has_gradient, smaller, to_kernel_dtype
from ...graph import Graph, GraphLike, as_graph
from . import reference
from .autograd import attention
from .terms import Options, Terms

Attended = Tensor | tuple[Tensor, tuple[Tensor, Tensor]]


def _attend(op: str, terms: Terms, graph: Graph, options: Options, plus: Tensor | None) -> Attended:
    """Runs attention on terms whose shapes are checked. The result is as for `gat_attention`."""
    slope, scale, dropout = float(options[0]), float(options.scale), float(options.dropout)
    if not 0 <= dropout <= 1:
        raise ValueError(f"{op}: dropout must be between 0 and 1, got {dropout}")
    for name, number in (("negative_slope", slope), ("scale", scale)):
        if not -math.inf < number < math.inf:
            raise ValueError(f"{op}: {name} must be finite, got {number}")
    options = Options(slope, scale, bool(options.self_loops), dropout, bool(options.return_weights))
    dtype, value = terms.value.dtype, to_kernel_dtype(terms.value)
    seed = None
    if dropout > 0:
        seed = torch.randint(2**31 - 1, (2,), dtype=torch.int32, device=value.device)

    # Tensors with a channel axis get the values' dtype, and scores get the accumulator's.
    types = {3: value.dtype, 2: accumulator(dtype)}
    rest = [
        t if t is None or t.dtype == types[t.dim()] else t.to(types[t.dim()]) for t in terms[1:]
    ]
    fused = plus.to(value.dtype) if plus is not None and plus.dtype == dtype else None
    backward = has_gradient(value, fused, *rest)
    incoming, outgoing = graph.patterns(backward)
    out, weights = attention(value, incoming, outgoing, options, backward, seed, fused, *rest)
    out = out.to(dtype) if fused is not None or plus is None else out.to(dtype) + plus
    if not options.return_weights:
        return out
    if not options.self_loops:
        return out, (graph.edge_index, graph.from_slot_values(weights).to(dtype, copy=backward))
    edges = reference.with_loops(incoming.coo())
    live = (edges.row < edges.rows).nonzero().squeeze(1)
    edge_index = torch.stack([edges.col, edges.row]).index_select(1, live)
    return out, (edge_index, weights.index_select(0, live).to(dtype))


def _check_plus(op: str, plus: Tensor | None, value: Tensor, graph: Graph) -> None:
    if plus is not None:
        rows = 1 if isinstance(plus, Tensor) and plus.shape[:1] == (1,) else graph.size[1]
        check_floats(op, "plus", plus, (rows, *value.shape[1:]), like=value)


def _edge_slots(
    op: str, name: str, values: Tensor | None, like: Tensor, graph: Graph, loops: bool = False
) -> Tensor | None:
    """Checks per-edge `values` [E, H, C], and pads them to the graph's number of slots.

    With `loops`, `values` ends with one more row for each added self loop, and so does the result.
    """
    if values is None:
        return None
    edges, added = graph.num_edges, smaller(*graph.size) if loops else 0
    check_floats(op, name, values, (edges + added, *like.shape[1:]), like=like)
    if not graph.padded:
        return values
    slots = graph.to_slots(op, name, values.narrow(0, 0, edges))
    return torch.cat([slots, values.narrow(0, edges, added)]) if loops else slots


def gat_attention(
    value: Tensor,
    source_score: Tensor,
    target_score: Tensor,
    graph: GraphLike,
    *,
    edge_score: Tensor | None = None,
    loop_score: Tensor | None = None,
    negative_slope: float = 0.2,
    self_loops: bool = False,
    dropout: float = 0.0,
    return_weights: bool = False,
    plus: Tensor | None = None,
) -> Attended:
    """The attention of GAT, without an edges x features tensor.

    For each head, over the edges e = j -> i:

        logit[e] = leaky_relu(source_score[j] + target_score[i] + edge_score[e])
        weight[e] = softmax of logit over the edges into i
        out[i] = Σ weight[e] value[j] + plus[i]

    Args:
        value: [sources, H, C], with H heads of C channels.
        source_score: [sources, H].
        target_score: [targets, H].
        graph: A `Graph`, whose weights are not used, or an `edge_index` [2, E].
        edge_score: [E, H], in the order of `edge_index`. By default 0.
        loop_score: [min(sources, targets), H], the edge scores of added self loops. By default 0.
        negative_slope: The slope of the leaky ReLU.
        self_loops: Remove the graph's self loops, and add one to every node.
        dropout: The probability of dropping a weight. Pass 0 outside training.
        return_weights: Also return the edges [2, E'], with added self loops last, and their weights
            [E', H] after dropout.
        plus: A residual [targets, H, C] or a bias [1, H, C], which the same kernel adds.

    Returns:
        `out` [targets, H, C], or `(out, (edge_index, weights))` with `return_weights`. The sum is 0
        for a target with no edges.
    """
    op = "gat_attention"
    check_floats(op, "value", value, ("sources", "H", "C"))
    sources, heads, _ = value.shape
    check_floats(op, "source_score", source_score, (sources, heads), like=value)
    check_floats(op, "target_score", target_score, ("targets", heads), like=value)
    targets = target_score.shape[0]
    graph = as_graph(graph, (sources, targets), value, op)
    if edge_score is not None:
        check_floats(op, "edge_score", edge_score, ("E", heads))
        loops = smaller(sources, targets) if self_loops else 0
        loop_score = edge_score.new_zeros(loops, heads) if loop_score is None else loop_score
        check_floats(op, "loop_score", loop_score, (loops, heads), like=value)
        edge_score = torch.cat([graph.to_slots(op, "edge_score", edge_score), loop_score])
    elif loop_score is not None:
        raise ValueError(f"{op}: loop_score needs an edge_score, got None")
    # Making the scores contiguous here saves a second copy in the backward pass.
    terms = Terms(value, source_score.contiguous(), target_score.contiguous(), edge_score)
    options = Options(negative_slope, 1.0, self_loops, dropout, return_weights)
    _check_plus(op, plus, value, graph)
    return _attend(op, terms, graph, options, plus)


def gatv2_attention(
    value: Tensor,
    query: Tensor,
    att: Tensor,
    graph: GraphLike,
    *,
    edge_key: Tensor | None = None,
    negative_slope: float = 0.2,
    self_loops: bool = False,
    dropout: float = 0.0,
    return_weights: bool = False,
    plus: Tensor | None = None,
) -> Attended:
    """The attention of GATv2, without an edges x features tensor.

    For each head, over the edges e = j -> i:

        logit[e] = <att, leaky_relu(query[i] + value[j] + edge_key[e])>
        weight[e] = softmax of logit over the edges into i
        out[i] = Σ weight[e] value[j] + plus[i]

    Args:
        value: [sources, H, C], with H heads of C channels.
        query: [targets, H, C].
        att: [H, C], the attention vector of each head.
        graph: A `Graph`, whose weights are not used, or an `edge_index` [2, E].
        edge_key: [E, H, C], in the order of `edge_index`. With `self_loops`, it must end with
            min(sources, targets) more rows, for the added loops. By default 0.
        negative_slope: The slope of the leaky ReLU.
        self_loops: Remove the graph's self loops, and add one to every node.
        dropout: The probability of dropping a weight. Pass 0 outside training.
        return_weights: Also return the edges [2, E'], with added self loops last, and their weights
            [E', H] after dropout.
        plus: A residual [targets, H, C] or a bias [1, H, C], which the same kernel adds.

    Returns:
        `out` [targets, H, C], or `(out, (edge_index, weights))` with `return_weights`. The sum is 0
        for a target with no edges.
    """
    op = "gatv2_attention"
    check_floats(op, "value", value, ("sources", "H", "C"))
    check_floats(op, "query", query, ("targets", *value.shape[1:]), like=value)
    check_floats(op, "att", att, value.shape[1:], like=value)
    graph = as_graph(graph, (value.shape[0], query.shape[0]), value, op)
    edge_key = _edge_slots(op, "edge_key", edge_key, value, graph, self_loops)
    terms = Terms(value, query=query, att=att, edge_key=edge_key)
    options = Options(negative_slope, 1.0, self_loops, dropout, return_weights)
    _check_plus(op, plus, value, graph)
    return _attend(op, terms, graph, options, plus)


def dot_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    graph: GraphLike,
    *,
    edge_key: Tensor | None = None,
    edge_value: Tensor | None = None,
    scale: float | None = None,
    dropout: float = 0.0,
    return_weights: bool = False,
    plus: Tensor | None = None,
) -> Attended:
    """Scaled dot-product attention. For each head, over the edges e = j -> i:

        logit[e] = scale <query[i], key[j] + edge_key[e]>
        weight[e] = softmax of logit over the edges into i
        out[i] = Σ weight[e] (value[j] + edge_value[e]) + plus[i]

    Args:
        query: [targets, H, C], with H heads of C channels.
        key: [sources, H, C].
        value: [sources, H, V]. If V differs from C, the op takes as long as for the larger of them.
        graph: A `Graph`, whose weights are not used, or an `edge_index` [2, E].
        edge_key: [E, H, C], in the order of `edge_index`. By default 0.
        edge_value: [E, H, V]. By default 0.
        scale: The factor on the logits. By default 1 / √C.
        dropout: The probability of dropping a weight. Pass 0 outside training.
        return_weights: Also return the edges [2, E] and their weights [E, H], before dropout.
        plus: A residual [targets, H, V] or a bias [1, H, V], which the same kernel adds.

    Returns:
        `out` [targets, H, V], or `(out, (edge_index, weights))` with `return_weights`. The sum is 0
        for a target with no edges.
    """
    op = "dot_attention"
    check_floats(op, "value", value, ("sources", "H", "V"))
    check_floats(op, "key", key, (*value.shape[:2], "C"), like=value)
    check_floats(op, "query", query, ("targets", *key.shape[1:]), like=value)
    graph = as_graph(graph, (value.shape[0], query.shape[0]), value, op)
    edge_key = _edge_slots(op, "edge_key", edge_key, key, graph)
    edge_value = _edge_slots(op, "edge_value", edge_value, value, graph)
    terms = Terms(value, query=query, key=key, edge_key=edge_key, edge_value=edge_value)
    scale = max(int(key.shape[2]), 1) ** -0.5 if scale is None else scale
    options = Options(1.0, scale, False, dropout, return_weights)
    _check_plus(op, plus, value, graph)
    if key.shape[2] == value.shape[2]:
        return _attend(op, terms, graph, options, plus)

    width = max(key.shape[2], value.shape[2])
    padded = [
        t if t is None or t.shape[2] == width else pad(t, (0, width - t.shape[2]))
        for t in (*terms, plus)
    ]
    result = _attend(op, Terms._make(padded[:-1]), graph, options, padded[-1])
    if isinstance(result, Tensor):
        return result[..., : value.shape[2]].contiguous()
    return result[0][..., : value.shape[2]].contiguous(), result[1]
