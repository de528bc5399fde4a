"""Whole layers against PyG, eager and compiled, and against the other peers that have them."""

import copy
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
import torch_geometric.nn as pyg
from torch import Tensor

import fastgraph as fg
from benchmarks import peers
from benchmarks.case import COMPILED, EAGER, OURS, RAW, Call, Case, Prepared, Work, on_new_edges
from benchmarks.graphs import GRAPHS
from benchmarks.step_cases import DynamicEdgeConv

_CLOUD, _K = 1024, 20  # DynamicEdgeConv's points and neighbours
_OWN_PEERS = {"ChebConv": (peers.CSR,), "GATv2Conv": (peers.TURBO,)}


@dataclass(frozen=True)
class Setting:
    layer: str
    graph: str
    width: int
    out: int  # per head
    terms_or_heads: int = 1
    mode: str = "train"  # or "forward", "weights" (learnable edge weights), "compile", "accelerate"
    dtype: torch.dtype = torch.float32

    def build(self, nn: Any) -> torch.nn.Module:
        kind = getattr(nn, self.layer)
        if self.layer in ("ChebConv", "GATConv", "GATv2Conv"):
            return kind(self.width, self.out, self.terms_or_heads)
        if self.layer in ("GCNConv", "SAGEConv"):
            return kind(self.width, self.out)
        inputs = self.width * (1 if self.layer == "GINConv" else 2)
        mlp = torch.nn.Sequential(torch.nn.Linear(inputs, self.out), torch.nn.ReLU())
        if self.layer != "DynamicEdgeConv":
            return kind(mlp)
        return kind(mlp, _K) if nn is fg.nn else DynamicEdgeConv(mlp, _K, _CLOUD)

    def work(self, nodes: int, edges: int) -> Work | None:
        """The work of the projections and the sums over edges. Training triples each product."""
        count, passes = self.terms_or_heads, 1 if self.mode == "forward" else 3
        if self.layer == "ChebConv":
            out, dense = self.out, count * self.width * self.out
            sparse = (count - 1) * min(self.width, out) * min(passes, 2)
        elif self.layer in ("GATConv", "GATv2Conv"):
            out, twice = self.out * count, 2 if self.layer == "GATv2Conv" else 1
            dense, sparse = twice * self.width * out, twice * out * passes
        else:
            return None
        moved = (4 * nodes * (self.width + out) + 4 * edges) * min(passes, 2)
        return Work(2 * passes * nodes * dense + 2 * edges * sparse, moved)


def _prepare(s: Setting, device: torch.device) -> Prepared:
    edge_index, nodes = GRAPHS[s.graph]()
    edge_index = edge_index.to(device)
    # Cora's 1433 features are a network's input, so they need no gradient.
    x = torch.randn(nodes, s.width, device=device, dtype=s.dtype).requires_grad_(s.graph != "Cora")
    theirs, ours = (s.build(nn).to(device, s.dtype) for nn in (pyg, fg.nn))
    ours.load_state_dict(theirs.state_dict())
    weights = [x.new_ones(edge_index.shape[1]).requires_grad_()] if s.mode == "weights" else []
    if s.layer == "DynamicEdgeConv":  # its second argument is the batch
        edge_index = torch.arange(nodes, device=device) // _CLOUD
    grad: list[Tensor] = []

    def timed(forward: Any, parameters: Iterable[Tensor]) -> Any:
        leaves = [t for t in (x, *weights, *parameters) if t.requires_grad]

        def run(*graph: Any) -> Tensor:
            with torch.set_grad_enabled(s.mode != "forward"):
                out = forward(x, *graph, *weights)
            if s.mode != "forward":
                grad[:] = grad or [torch.randn_like(out)]
                torch.autograd.grad(out, leaves, grad[0])
            return out.detach()

        return run

    def on_edges(layer: torch.nn.Module, compiled: bool = False) -> Call:
        if compiled:
            torch.compiler.reset()
        forward = torch.compile(layer, dynamic=False) if compiled else layer
        return on_new_edges(timed(forward, layer.parameters()), edge_index)

    def raw() -> Call:
        if s.mode == "accelerate":
            model = torch.nn.ModuleList([copy.deepcopy(theirs)])
            fg.accelerate(model)
            return on_edges(model[0])
        return on_edges(ours, s.mode == "compile")

    def other_peer(build: Any) -> Call:
        return timed(*build(theirs, edge_index, nodes))

    calls = {
        OURS: lambda: partial(timed(ours, ours.parameters()), fg.Graph(edge_index, None, nodes)),
        RAW: raw,
        EAGER: partial(on_edges, theirs),
        COMPILED: partial(on_edges, theirs, True),
        **{name: partial(other_peer, build) for name, build in peers.BUILDERS.items()},
    }
    inputs = [x, *weights, *ours.parameters(), *theirs.parameters()]
    tolerance = 1e-4 if x.element_size() > 2 else 5e-2
    return Prepared(calls, s.work(nodes, edge_index.shape[-1]), tolerance, inputs)


def case(s: Setting, group: str = "", quick: bool = False, every_peer: bool = False) -> Case:
    """Makes a case. Without `group`, or with `every_peer`, all peers run, not just PyG."""
    shape = f"{s.width} → {s.out}"
    if s.layer == "ChebConv":
        shape += f", K {s.terms_or_heads}"
    elif s.layer.startswith("GAT"):
        shape = f"{s.width} → {s.terms_or_heads}x{s.out}"
    notes = [
        s.mode * (s.mode not in ("train", "forward")),
        str(s.dtype)[6:] * (s.dtype != torch.float32),
    ]
    name = ", ".join(filter(None, [s.layer * bool(group), s.graph, shape, *notes]))
    takes_graph = s.mode not in ("compile", "accelerate") and s.layer != "DynamicEdgeConv"
    contenders = (OURS, RAW, EAGER) if takes_graph else (RAW, EAGER)
    if every_peer or not group:
        contenders += (COMPILED, peers.DGL, *_OWN_PEERS.get(s.layer, ()))
    memory = group in ("kept for backward", "scaling")
    return Case(group or s.layer, name, contenders, partial(_prepare, s), quick, memory)


_MAIN = [
    Setting("ChebConv", "Tolokers", 64, 64, 3),
    Setting("ChebConv", "uniform", 64, 64, 3),
    Setting("ChebConv", "GitHub", 128, 50, 3),
    Setting("ChebConv", "32 kNN", 16, 16, 6),
    Setting("ChebConv", "2000 tiny", 256, 256, 2),
    Setting("GATConv", "Tolokers", 64, 8, 8),
    Setting("GATConv", "uniform", 128, 32, 4),
    Setting("GATConv", "GitHub", 64, 64, 1),
    Setting("GATConv", "32 kNN", 50, 20, 3),
    Setting("GATv2Conv", "Tolokers", 64, 64, 1),
    Setting("GATv2Conv", "uniform", 64, 8, 8),
    Setting("GATv2Conv", "GitHub", 128, 32, 4),
    Setting("GATv2Conv", "32 kNN", 50, 20, 3),
]
# Cases that dense products or Python overhead dominate.
_DENSE_OR_TINY = [
    Setting("ChebConv", "Cora", 1433, 16, 3),
    Setting("GATConv", "Cora", 1433, 8, 8),
    Setting("GATv2Conv", "Cora", 1433, 8, 8),
    Setting("GCNConv", "Cora", 1433, 16),
    Setting("ChebConv", "64 paths", 1024, 1024, 3),
    Setting("GATConv", "64 paths", 1024, 1024, 4),
    Setting("ChebConv", "30 nodes", 16, 16, 3),
    *(Setting(layer, "30 nodes", 16, 8, 2) for layer in ("GATConv", "GATv2Conv")),
    *(
        Setting(layer, "30 nodes", 16, 16)
        for layer in ("GCNConv", "SAGEConv", "GINConv", "EdgeConv")
    ),
]
_MEDIUM = [
    Setting("ChebConv", "uniform/10", 64, 64, 3),
    Setting("GATConv", "uniform/10", 128, 32, 4),
]


CASES = [
    *(case(s, quick=True) for s in _MAIN),
    *(
        case(replace(s, mode="forward"), "forward only")
        for s in _MAIN
        if s.graph in ("Tolokers", "uniform")
    ),
    *(case(s, "dense or tiny", quick=True) for s in _DENSE_OR_TINY),
    *(case(Setting("ChebConv", name, 8, 8, 3)) for name in ("Tolokers", "uniform")),
    *(
        case(Setting(layer, "32 kNN", 64, 64), "other layers")
        for layer in ("GCNConv", "SAGEConv", "GINConv", "EdgeConv")
    ),
    case(Setting("DynamicEdgeConv", "32 kNN", 64, 64), "other layers"),
    *(
        case(replace(s, graph=graph), "scaling")
        for s in _MEDIUM
        for graph in ("uniform/10", "uniform")
    ),
    *(
        case(replace(s, dtype=dtype), "other types")
        for s in _MEDIUM
        for dtype in (torch.float64, torch.bfloat16, torch.float16)
    ),
    *(
        case(replace(s, mode=mode), "other interfaces")
        for s in _MEDIUM
        for mode in ("compile", "accelerate")
    ),
    *(
        case(s, "kept for backward", quick=True)
        for width in (64, 128)
        for s in (
            Setting("ChebConv", "degree 32", width, width, 3, "weights"),
            Setting("GATConv", "degree 32", width, width // 4, 4),
            Setting("GATv2Conv", "degree 32", width, width // 4, 4),
        )
    ),
]
