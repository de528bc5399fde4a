"""Graph construction (`knn_graph`, `topk_graph`, `Graph`), against what a PyG user would write."""

from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch_geometric import EdgeIndex

import fastgraph as fg
from benchmarks.case import EAGER, OURS, Call, Case, Prepared
from benchmarks.graphs import GRAPHS
from benchmarks.topk_cases import MATMUL, matmul_knn_graph, matmul_topk


def _knn_graph(shape: tuple[int, int, int], k: int, device: torch.device) -> Prepared:
    x = torch.randn(shape, device=device)
    batch = torch.arange(shape[0] * shape[1], device=device) // shape[1]
    calls = {
        OURS: lambda: lambda: fg.knn_graph(x.flatten(0, 1), k, batch, loop=True),
        MATMUL: lambda: partial(matmul_knn_graph, x, k),
    }
    return Prepared(calls, tolerance=0)


def _knn(queries: int, points: int, width: int, k: int, device: torch.device) -> Prepared:
    y, x = (torch.randn(rows, width, device=device) for rows in (queries, points))

    def plain() -> Tensor:
        found = matmul_topk(y[None], x[None], k, "euclidean")[1].flatten()
        return torch.stack([torch.arange(queries, device=device).repeat_interleave(k), found])

    return Prepared({OURS: lambda: lambda: fg.knn(x, y, k), MATMUL: lambda: plain}, tolerance=0)


def _topk_graph(shape: tuple[int, int, int], k: int, device: torch.device) -> Prepared:
    """The gradient of the weights' sum, which is the same with and without symmetrisation."""
    x = torch.randn(shape, device=device, requires_grad=True)

    def gradient(weights: Call) -> Call:
        return lambda: torch.autograd.grad(weights().sum(), x)[0]

    calls = {
        OURS: lambda: gradient(lambda: fg.topk_graph(x, k, loop=True).weight),
        MATMUL: lambda: gradient(lambda: matmul_topk(x, x, k, "cosine")[0]),
    }
    return Prepared(calls, tolerance=1e-3)


def _graph(name: str, device: torch.device) -> Prepared:
    """Sorts an `edge_index` by target and by source."""
    edge_index, nodes = GRAPHS[name]()
    edge_index = edge_index.to(device)

    def sorted_by_pyg() -> Tensor:
        edges = EdgeIndex(edge_index, sparse_size=(nodes, nodes)).sort_by("col")[0]
        return edges.fill_cache_().get_indptr()

    calls = {
        OURS: lambda: lambda: fg.Graph(edge_index, num_nodes=nodes).incoming.ptr,
        EAGER: lambda: sorted_by_pyg,
    }
    return Prepared(calls, tolerance=0)


def _case(name: str, peer: str, *prepare: Any) -> Case:
    return Case("building graphs", name, (OURS, peer), partial(*prepare))


def graph_case(name: str) -> Case:
    return _case(f"Graph, {name}", EAGER, _graph, name)


CASES = [
    _case("knn_graph, 32x1024x3, k 20", MATMUL, _knn_graph, (32, 1024, 3), 20),
    _case("knn_graph, 1x30x3, k 4", MATMUL, _knn_graph, (1, 30, 3), 4),
    _case("knn, 2000 queries, 20000x32, k 10", MATMUL, _knn, 2000, 20_000, 32, 10),
    _case("topk_graph and backward, 32x1024x10, k 5", MATMUL, _topk_graph, (32, 1024, 10), 5),
    _case("topk_graph and backward, 32x64x10, k 5", MATMUL, _topk_graph, (32, 64, 10), 5),
    *(graph_case(name) for name in ("uniform", "Tolokers", "30 nodes")),
]
