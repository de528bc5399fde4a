"""Cases large enough to saturate a GPU: they exceed its cache, and host overhead is negligible."""

from dataclasses import replace
from functools import partial

import pytest
import torch

import fastgraph as fg
from benchmarks import graph_cases, layer_cases
from benchmarks.case import OURS, Call, Case, Prepared, Work
from benchmarks.layer_cases import Setting
from benchmarks.topk_cases import MATMUL, matmul_topk, scipy_tree

FLASHLIB, HOST_TREE = "FlashLib", "cKDTree on the host"
BF16 = torch.bfloat16


def _search(points: int, width: int, k: int, dtype: torch.dtype, device: torch.device) -> Prepared:
    """The squared distances to each point's k nearest neighbours, including itself."""
    x = torch.randn(1, points, width, device=device, dtype=dtype)

    def flashlib() -> Call:
        search = pytest.importorskip("flashlib").flash_knn
        return lambda: search(x, x, k)[0]

    def tree() -> Call:
        host = x[0].float().cpu().numpy()
        return lambda: scipy_tree(host).query(host, k, workers=-1)[0] ** 2

    calls = {
        OURS: lambda: lambda: fg.topk_neighbors(x, k, "euclidean", loop=True).score,
        MATMUL: lambda: lambda: matmul_topk(x, x, k, "euclidean")[0],
        FLASHLIB: flashlib,
        HOST_TREE: tree,
    }
    work = Work(2 * points * x.numel(), x.nbytes + 12 * k * points) if width > 8 else None
    return Prepared(calls, work, tolerance=2e-3 if dtype == torch.float32 else 5e-2)


def search(points: int, width: int, k: int, dtype: torch.dtype = torch.float32) -> Case:
    name = f"{points}x{width}, k {k}" + ", bfloat16" * (dtype == BF16)
    peers = (HOST_TREE if width <= 8 else MATMUL, FLASHLIB)
    return Case("top-k, large", name, (OURS, *peers), partial(_search, points, width, k, dtype))


_LAYERS = [("ChebConv", 64, 64, 3), ("GATConv", 64, 16, 4), ("GATv2Conv", 64, 32, 2)]
_GRAPHS = [
    ("a million nodes", torch.float32),
    ("power law", torch.float32),
    ("a million nodes", BF16),
]

CASES = [
    replace(case, quick=True, gpu_only=True)
    for case in (
        search(128_000, 64, 16),
        search(48_000, 512, 10),
        search(128_000, 64, 16, BF16),
        search(1_000_000, 3, 16),
        *(
            layer_cases.case(
                Setting(layer, graph, *shape, dtype=dtype), f"{layer}, large", every_peer=True
            )
            for layer, *shape in _LAYERS
            for graph, dtype in _GRAPHS
        ),
        *(graph_cases.graph_case(name) for name in ("a million nodes", "power law")),
    )
]
