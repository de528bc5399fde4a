"""Calls each launcher on tensors that have shapes and no memory."""

import torch

from fastgraph.dispatch import triton_backend as kernels
from fastgraph.ops.aggregate.activation import ACTIVATIONS
from fastgraph.ops.attention.terms import Terms
from fastgraph.ops.neighbors.search import METRICS


def empty(*shape, dtype=torch.float32):
    return torch.empty(shape, dtype=dtype, device="meta")


def csr(nodes):
    return [empty(size, dtype=torch.int32) for size in (nodes + 1, 16 * nodes, 16 * nodes)]


def graphs(nodes):
    """A large graph is sorted and a small one is not. Each form of edges has its own kernels."""
    for size in (nodes + 3000, 20):
        edges = empty(16 * size, dtype=torch.int64)
        kernels.build_csr(edges, edges, size, *csr(size), None)
        kernels.build_csr(edges, edges, size, *csr(size), empty(3 + 2 * size, dtype=torch.int32))
        kernels.transpose_csr(*csr(size) * 2)
        index, values = empty(size, 8, dtype=torch.int64), [empty(16 * size)] * 2
        kernels.neighbor_graph(index, empty(size, 8), True, *csr(size) * 2, *values)
        kernels.neighbor_graph(edges.view(size, 16), None, False, *csr(size) * 2, *values)


def topk(nodes, dtype, width, k, metric):
    x, bounds = empty(nodes, width, dtype=dtype), empty(nodes, dtype=torch.int32)
    results = empty(nodes, k, dtype=torch.int64), empty(nodes, k)
    kernels.topk(
        x, x, bounds, bounds, METRICS.index(metric), True, torch.inf, nodes, *results, None
    )


def farthest(nodes, dtype, width):
    starts = empty(2, dtype=torch.int32)
    x, index = empty(nodes, width, dtype=dtype), empty(nodes, dtype=torch.int64)
    kernels.farthest(x, empty(nodes), starts, starts, index)


def unit_rows(nodes, width):
    x, length = empty(nodes, width), empty(nodes, 1)
    kernels.unit_rows(x, x, length)
    kernels.unit_rows_backward(x, length, x, length, x)


def step(nodes, dtype, width, options):
    x, scale = empty(nodes, width, dtype=dtype), empty(nodes)
    weight, diagonal, term = (empty(16 * nodes), scale, x) if options else (None, None, None)
    kernels.step(*csr(nodes), weight, scale, scale, diagonal, options, x, 2.0, term, x, term, x)


def recurrence(nodes, dtype, width):
    x, scale = empty(nodes, width, dtype=dtype), empty(nodes)
    matrix = (*csr(nodes), empty(16 * nodes), scale, scale, None, True)
    kernels.recurrence(*matrix, x, [1, 2], [None, x], [x, x])


def scales(nodes):
    weight, scale, per_head = empty(16 * nodes), empty(nodes), empty(16 * nodes, 1)
    kernels.degree_scale(*csr(nodes), True, True, weight, *[scale] * 4)
    kernels.degree_scale_backward(*csr(nodes), True, True, weight, *[scale] * 4, weight)
    given = (per_head, per_head, per_head, scale, scale)
    kernels.factor_gradients(*csr(nodes), True, *given, per_head, weight, scale)


def step_by_head(nodes, dtype, heads, width):
    x, weight = empty(nodes, heads * width, dtype=dtype), empty(16 * nodes, heads)
    kernels.step(*csr(nodes), weight, None, None, None, False, x, 1.0, None, None, None, x)


def edge_dot(nodes, dtype, width):
    x = empty(nodes, width, dtype=dtype)
    kernels.edge_dot(*csr(nodes), True, x, x, None, None, empty(16 * nodes))


def row_max(nodes, dtype, width):
    x, ties = empty(nodes, width, dtype=dtype), empty(nodes, width)
    kernels.row_max(*csr(nodes), None, False, x, x, ties)
    kernels.row_max_backward(*csr(nodes), None, x, x, ties, x)


def weighted_min(nodes, heads, width):
    x, weight = empty(nodes, heads * width), empty(16 * nodes, heads)
    kernels.row_max(*csr(nodes), weight, True, x, x, None)
    kernels.row_max_backward(*csr(nodes), weight, x, x, x, x)
    kernels.edge_dot(*csr(nodes), False, x, x, weight, x, weight)


def edge_add(nodes, dtype, width, maximum):
    x, per_edge = empty(nodes, width, dtype=dtype), empty(16 * nodes, width, dtype=dtype)
    other, best = (None, x) if maximum else (x, None)
    kernels.edge_add(*csr(nodes), True, x, other, per_edge, best, per_edge)


def activation_sum(nodes, dtype, width, name, options):
    """`options` adds targets, edge features, values and a mean."""
    x, per_edge = empty(nodes, width, dtype=dtype), empty(16 * nodes, width, dtype=dtype)
    more, per_edge, scale = (x, per_edge, empty(nodes)) if options else (None, None, None)
    given = (*csr(nodes), ACTIVATIONS.index(name), 0.1, x, more, per_edge, more, scale)
    kernels.activation_sum(*given, x, more)
    kernels.activation_sum_backward(*given, x, x, per_edge, more)


def attention(nodes, dtype, heads, width, form, options):
    """`options` adds dropout, returned weights, a bias and all inputs per edge."""
    value, score = empty(nodes, heads, width, dtype=dtype), empty(nodes, heads)
    per_edge, rows, seed, bias, delta = [None] * 5
    if options:
        per_edge, rows = empty(17 * nodes, heads), empty(17 * nodes, heads, width, dtype=dtype)
        seed, bias, delta = empty(2, dtype=torch.int32), empty(1, heads, width, dtype=dtype), score
    terms = {
        "gat": Terms(value, score, score, per_edge),
        "v2": Terms(value, query=value, att=empty(heads, width), edge_key=rows),
        "dot": Terms(value, query=value, key=value, edge_key=rows, edge_value=rows),
    }[form]
    given, stats = (terms, seed, (0.2, 0.5, True, 0.5 * options)), empty(nodes, 2, heads)
    sums = empty(nodes, heads, width)
    kernels.attention(csr(nodes), *given, bias, value, sums, stats, per_edge)
    saved = (sums, stats, value, per_edge, delta)
    kernels.attention_backward(csr(nodes), csr(nodes), *given, *saved, terms)


def edge_softmax(nodes, heads):
    value, scores = empty(nodes, heads, 0), empty(16 * nodes, heads)
    given = (Terms(value, edge=scores), None, (1.0, 1.0, False, 0.0), None)
    kernels.attention(csr(nodes), *given, value, None, empty(nodes, 2, heads), scores)
    kernels.softmax_backward(csr(nodes), scores, scores, scores)
