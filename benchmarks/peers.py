"""The layers of peers other than PyG, computing what a given PyG layer does, with its weights.

Each function takes that layer, an `edge_index` and the number of nodes. It prepares the graph, and
returns the forward pass and its parameters. DGL and Turbo-GNN are skipped if not installed.
"""

import importlib.util
import os
import sys
from collections.abc import Callable
from functools import partial
from typing import Any
from unittest import mock

import pytest
import torch
from torch import Tensor
from torch_geometric.utils import add_self_loops, degree, remove_self_loops

CSR, DGL, TURBO = "cached CSR", "DGL", "Turbo-GNN"

Forward = Callable[[Tensor], Tensor]
Peer = tuple[Forward, list[Tensor]]


def _chebyshev(layer: Any, hop: Forward) -> Peer:
    def forward(x: Tensor) -> Tensor:
        terms = [x, hop(x)]
        while len(terms) < len(layer.lins):
            terms.append(2 * hop(terms[-1]) - terms[-2])
        out = layer.bias
        for term, lin in zip(terms, layer.lins, strict=True):
            out = torch.addmm(out, term, lin.weight.T)
        return out

    return forward, list(layer.parameters())


class _CachedProduct(torch.autograd.Function):
    """A sparse product with a cached transpose, which torch's backward would rebuild every call."""

    @staticmethod
    def forward(ctx: Any, matrix: Tensor, transposed: Tensor, x: Tensor) -> Tensor:
        ctx.transposed = transposed
        return matrix @ x

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[None, None, Tensor]:
        return None, None, ctx.transposed @ grad


def on_cached_csr(layer: Any, edge_index: Tensor, nodes: int) -> Peer:
    """ChebConv's recurrence on torch's sparse matrices: MKL on a CPU, and cuSPARSE on a GPU."""
    index, weight = layer.__norm__(edge_index, nodes, None, "sym", dtype=torch.float32)
    index, weight = index[:, weight != 0], weight[weight != 0]

    def csr(index: Tensor) -> Tensor:
        m = torch.sparse_coo_tensor(index, weight, (nodes, nodes)).coalesce().to_sparse_csr()
        indices = m.crow_indices().int(), m.col_indices().int()
        return torch.sparse_csr_tensor(*indices, m.values().to(layer.bias.dtype), m.shape)

    return _chebyshev(layer, partial(_CachedProduct.apply, csr(index.flip(0)), csr(index)))


def _import_dgl() -> Any:
    """`pip install --no-deps dgl==2.1.0`. Its loaders need an older torch, and are not used."""
    if importlib.util.find_spec("dgl") is None:
        pytest.skip("DGL is not installed")
    os.environ.setdefault("DGLBACKEND", "pytorch")
    sys.modules.setdefault("dgl.graphbolt", mock.MagicMock())
    dgl = importlib.import_module("dgl")
    importlib.import_module("dgl.nn")
    dgl.utils.set_num_threads(torch.get_num_threads())
    return dgl


def on_dgl(layer: Any, edge_index: Tensor, nodes: int) -> Peer:
    dgl, kind = _import_dgl(), type(layer).__name__
    edge_index = remove_self_loops(edge_index)[0]
    if kind != "ChebConv":
        edge_index = add_self_loops(edge_index, num_nodes=nodes)[0]
    try:
        graph = dgl.graph(tuple(edge_index.int()), num_nodes=nodes)
    except dgl.DGLError:
        pytest.skip(f"this build of DGL cannot make a graph on {edge_index.device}")
    graph.create_formats_()

    if kind == "ChebConv":  # DGL's layer uses different degrees, and recomputes them on every call
        scale = degree(edge_index[0], nodes).rsqrt().nan_to_num(posinf=0).to(layer.bias)[:, None]
        negated = -scale
        return _chebyshev(layer, lambda x: dgl.ops.copy_u_sum(graph, x * scale) * negated)

    shape = layer.in_channels, layer.out_channels, layer.heads
    theirs = getattr(dgl.nn, kind)(*shape, allow_zero_in_degree=True).to(layer.bias)
    if kind == "GATConv":
        names = {"lin.": "fc.", "att_src": "attn_l", "att_dst": "attn_r", "bias": "bias"}
    else:  # DGL's GATv2 has no final bias. PyG's starts at zero, so the results still match.
        names = {"lin_l.": "fc_src.", "lin_r.": "fc_dst.", "att": "attn"}
    state = layer.state_dict().items()
    theirs.load_state_dict(
        {
            k.replace(old, new): v
            for k, v in state
            for old, new in names.items()
            if k.startswith(old)
        }
    )
    return lambda x: theirs(graph, x).flatten(1), list(theirs.parameters())


def on_turbo_gnn(layer: Any, edge_index: Tensor, nodes: int) -> Peer:
    """GATv2Conv on Turbo-GNN's fused CUDA kernel."""
    turbo = pytest.importorskip("turbo_gnn")
    edge_index = add_self_loops(remove_self_loops(edge_index)[0], num_nodes=nodes)[0]
    graph = turbo.AdjacencyForwardBackwardWithNodeBuckets.from_edge_list(
        edge_index, num_nodes=nodes, index_dtype=torch.int32
    )

    def forward(x: Tensor) -> Tensor:
        target, source = (f(x).view(nodes, layer.heads, -1) for f in (layer.lin_r, layer.lin_l))
        out = turbo.gatv2_aggr(graph, target, source, layer.att[0], layer.negative_slope)
        return out.flatten(1) + layer.bias

    return forward, list(layer.parameters())


BUILDERS = {CSR: on_cached_csr, DGL: on_dgl, TURBO: on_turbo_gnn}
