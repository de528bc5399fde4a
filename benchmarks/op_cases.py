"""Each public op over edges, forward plus backward, against its formula on PyG's utilities."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import leaky_relu, linear
from torch_geometric.utils import scatter, softmax

import fastgraph as fg
from benchmarks.case import COMPILED, EAGER, OURS, OURS_COMPILED, Call, Case, Prepared
from benchmarks.graphs import GRAPHS


class Edges(NamedTuple):
    """A graph with the gather, scatter and softmax steps that PyG's layers are made of."""

    source: Tensor
    target: Tensor
    nodes: int

    def j(self, x: Tensor) -> Tensor:
        return x.index_select(0, self.source)

    def i(self, x: Tensor) -> Tensor:
        return x.index_select(0, self.target)

    def reduce(self, messages: Tensor, how: str = "sum") -> Tensor:
        return scatter(messages, self.target, 0, self.nodes, how)

    def softmax(self, scores: Tensor) -> Tensor:
        return softmax(scores, self.target, num_nodes=self.nodes)

    def attend(self, scores: Tensor, value: Tensor) -> Tensor:
        return self.reduce(self.softmax(scores).unsqueeze(2) * self.j(value))


class Op(NamedTuple):
    shapes: tuple[tuple[int | str, ...], ...]  # of the inputs: "N" is the nodes, and "E" the edges
    ours: Callable[..., Tensor]  # called with a Graph and the inputs
    formula: Callable[..., Tensor]  # called with `Edges` and the inputs


NODE, EDGE, HEADS, SCORE = ("N", 64), ("E", 64), ("N", 4, 16), ("N", 4)
OPS = {
    "aggregate, sum": Op((NODE,), lambda g, x: fg.aggregate(x, g), lambda e, x: e.reduce(e.j(x))),
    "aggregate, max": Op(
        (NODE,), lambda g, x: fg.aggregate(x, g, "max"), lambda e, x: e.reduce(e.j(x), "max")
    ),
    "aggregate, learned weights": Op(
        (NODE, ("E",)),
        lambda g, x, w: fg.aggregate(x, g, weight=w),
        lambda e, x, w: e.reduce(w[:, None] * e.j(x)),
    ),
    "aggregate, weights per head": Op(
        (HEADS, ("E", 4)),
        lambda g, x, w: fg.aggregate(x, g, weight=w),
        lambda e, x, w: e.reduce(w.unsqueeze(2) * e.j(x)),
    ),
    "aggregate_activation, edge features": Op(
        (NODE, EDGE),
        lambda g, x, m: fg.aggregate_activation(None, x, g, "relu", edge=m),
        lambda e, x, m: e.reduce((e.j(x) + m).relu()),
    ),
    "aggregate_linear": Op(
        (NODE, (32, 64)),
        lambda g, x, w: fg.aggregate_linear(x, g, w),
        lambda e, x, w: e.reduce(e.j(linear(x, w))),
    ),
    "aggregate_activation": Op(
        (NODE,) * 3,
        lambda g, a, b, v: fg.aggregate_activation(a, b, g, "sigmoid", value=v),
        lambda e, a, b, v: e.reduce((e.i(a) + e.j(b)).sigmoid() * e.j(v)),
    ),
    "aggregate_edges": Op((EDGE,), lambda g, m: fg.aggregate_edges(m, g), Edges.reduce),
    "edge_add": Op(
        (NODE,) * 2, lambda g, a, b: fg.edge_add(a, b, g), lambda e, a, b: e.i(a) + e.j(b)
    ),
    "edge_dot": Op(
        (HEADS,) * 2, lambda g, a, b: fg.edge_dot(a, b, g), lambda e, a, b: (e.i(a) * e.j(b)).sum(2)
    ),
    "edge_softmax": Op((("E", 4),), lambda g, s: fg.edge_softmax(s, g), Edges.softmax),
    "scatter, mean": Op(
        (EDGE,),
        lambda e, m: fg.scatter(m, e.target, e.nodes, "mean"),
        lambda e, m: e.reduce(m, "mean"),
    ),
    "dot_attention": Op(
        (HEADS,) * 3,
        lambda g, q, k, v: fg.dot_attention(q, k, v, g),
        lambda e, q, k, v: e.attend((e.i(q) * e.j(k)).sum(2) / 4, v),
    ),
    "gat_attention": Op(
        (HEADS, SCORE, SCORE),
        lambda g, v, s, t: fg.gat_attention(v, s, t, g),
        lambda e, v, s, t: e.attend(leaky_relu(e.j(s) + e.i(t), 0.2), v),
    ),
}


def _prepare(name: str, graph: str, dtype: torch.dtype, device: torch.device) -> Prepared:
    op, (edge_index, nodes) = OPS[name], GRAPHS[graph]()
    edge_index, sizes = edge_index.to(device), {"N": nodes, "E": edge_index.shape[1]}
    shapes = [[sizes.get(size, size) for size in shape] for shape in op.shapes]
    inputs = [torch.randn(s, device=device, dtype=dtype, requires_grad=True) for s in shapes]
    edges, grad = Edges(*edge_index.unbind(), nodes), []

    def call(function: Any, structure: Any, compiled: bool) -> Call:
        if compiled:
            torch.compiler.reset()
            function = torch.compile(function, dynamic=False, fullgraph=True)

        def run() -> Tensor:
            out = function(structure, *inputs)
            grad[:] = grad or [torch.randn_like(out)]
            torch.autograd.grad(out, inputs, grad)
            return out.detach()

        return run

    ours = edges if name.startswith("scatter") else fg.Graph(edge_index, num_nodes=nodes)
    calls = {
        OURS: partial(call, op.ours, ours, False),
        OURS_COMPILED: partial(call, op.ours, ours, True),
        EAGER: partial(call, op.formula, edges, False),
        COMPILED: partial(call, op.formula, edges, True),
    }
    return Prepared(calls, tolerance=1e-4 if dtype == torch.float32 else 5e-2)


_EAGER, _COMPILED = (OURS, EAGER), (OURS, OURS_COMPILED, COMPILED)
_GROUPS = [
    ("ops", "degree 32", torch.float32, _EAGER),
    ("ops, bfloat16", "degree 32", torch.bfloat16, _EAGER),
    ("ops, 30 nodes", "30 nodes", torch.float32, _EAGER),
    ("ops, compiled", "degree 32", torch.float32, _COMPILED),
    ("ops, compiled in bfloat16", "degree 32", torch.bfloat16, _COMPILED),
]
CASES = [
    Case(group, name, contenders, partial(_prepare, name, graph, dtype), contenders is _EAGER)
    for group, graph, dtype, contenders in _GROUPS
    for name in OPS
]
