"""Top-k against FAISS, matmul + topk and scipy's k-d tree. A point counts as its own neighbour."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from scipy.spatial import cKDTree
from torch import Tensor
from torch.nn.functional import normalize

import fastgraph as fg
from benchmarks.case import OURS, Call, Case, Prepared, Work

MATMUL = "matmul + topk"
Points = Tensor | list[Tensor]  # [B, N, D], or ragged


def matmul_topk(query: Tensor, base: Tensor, k: int, metric: str) -> tuple[Tensor, Tensor]:
    """Scores and indices [B, Q, k], from blocks small enough to stay in cache."""
    block = (1 << 27 if base.is_cuda else 1 << 20) // base.shape[1]
    rows = max(block, 256)
    graphs = max(block // query.shape[1], 1)
    if metric == "cosine":
        query, base = normalize(query, dim=2), normalize(base, dim=2)
    found = []
    for asking, points in zip(query.split(graphs), base.split(graphs), strict=True):
        lengths = points.square().sum(2)[:, None]
        for part in asking.split(rows, 1):
            if metric != "euclidean":
                score, index = (part @ points.mT).topk(k)
            else:
                score, index = torch.baddbmm(lengths, part, points.mT, alpha=-2).topk(k, 2, False)
                score = score + part.square().sum(2, keepdim=True)
            found.append((score.flatten(0, 1), index.flatten(0, 1)))
    score, index = (
        torch.cat(parts).view(*query.shape[:2], k) for parts in zip(*found, strict=True)
    )
    return score, index


def _faiss(query: np.ndarray, base: np.ndarray, k: int, metric: str) -> np.ndarray:
    import faiss

    if metric == "euclidean":
        return faiss.knn(query, base, k)[0]
    if metric == "cosine":
        query = base = base.copy()
        faiss.normalize_L2(base)
    return faiss.knn(query, base, k, faiss.METRIC_INNER_PRODUCT)[0]


def _tree(query: np.ndarray, base: np.ndarray, k: int, metric: str) -> np.ndarray:
    tree = cKDTree(base, balanced_tree=False, compact_nodes=False)  # the quicker build
    return tree.query(query, k, workers=torch.get_num_threads())[0] ** 2


def _prepare(
    draw: Callable[[], Points], k: int, metric: str, queries: int, device: torch.device
) -> Prepared:
    points = draw()
    graphs = [x.to(device) for x in points]
    asking = [torch.randn(queries, x.shape[1], device=device) if queries else x for x in graphs]
    pairs = list(zip(asking, graphs, strict=True))
    dense = torch.stack(graphs) if isinstance(points, Tensor) else None

    def ours() -> Call:
        if queries:
            return lambda: fg.knn(graphs[0], asking[0], k)[1].view(-1, k)
        if dense is not None:
            return lambda: fg.topk_neighbors(dense, k, metric, loop=True).score
        x = torch.cat(graphs)
        batch = torch.repeat_interleave(torch.tensor([len(x) for x in graphs])).to(device)
        return lambda: fg.topk_neighbors(x, k, metric, batch, loop=True).score

    def matmul() -> Call:
        if dense is not None:
            query = torch.stack(asking)
            return lambda: matmul_topk(query, dense, k, metric)[1 if queries else 0]
        return lambda: torch.cat([matmul_topk(q[None], x[None], k, metric)[0][0] for q, x in pairs])

    def each_graph(search: Callable[..., np.ndarray]) -> Call:
        arrays = [(q.numpy(), x.numpy()) for q, x in pairs]
        return lambda: np.concatenate([search(q, x, k, metric) for q, x in arrays])

    def faiss_indices() -> Call:
        import faiss

        query, base = asking[0].numpy(), graphs[0].numpy()
        return lambda: faiss.knn(query, base, k)[1]

    calls = {
        OURS: ours,
        MATMUL: matmul,
        "FAISS": faiss_indices if queries else partial(each_graph, _faiss),
        "cKDTree": partial(each_graph, _tree),
    }
    flops = sum(2 * len(q) * x.numel() for q, x in pairs)
    moved = sum(x.nbytes + 12 * k * len(q) for q, x in pairs)
    work = Work(flops, moved) if graphs[0].shape[1] > 8 else None  # a tree scores few pairs
    # The peers expand the square, so their error follows the points' lengths, not the distances.
    return Prepared(calls, work, tolerance=0 if queries else 2e-3)


def case(
    shape: tuple[int, int, int],
    k: int,
    metric: str = "euclidean",
    kind: str = "",
    quick: bool = False,
    group: str = "top-k",
) -> Case:
    """`kind` is one of `_KINDS`, or "8 queries"."""
    queries = 8 if kind == "8 queries" else 0
    draw = partial(_KINDS.get(kind, torch.randn), shape)
    peers = [MATMUL, "FAISS"] + ["cKDTree"] * (shape[2] <= 8 and metric == "euclidean")
    if shape[0] * shape[1] ** 2 > 5e9 and not queries:
        # The others score every pair, which takes a CPU some fifty times as long as the tree.
        peers = ["cKDTree", MATMUL] if torch.cuda.is_available() and shape[1] < 5e5 else ["cKDTree"]
    name = ", ".join(
        filter(None, ["x".join(map(str, shape)), f"k {k}", kind, metric * (metric != "euclidean")])
    )
    prepare = partial(_prepare, draw, k, metric, queries)
    return Case(group, name, (OURS, *peers), prepare, quick, memory=shape[2] <= 3)


def _ragged(shape: tuple[int, int, int]) -> Points:
    graphs, mean, width = shape
    return [torch.randn(int(n), width) for n in torch.randint(mean // 2, mean * 3 // 2, (graphs,))]


def _clustered(shape: tuple[int, int, int]) -> Points:
    return torch.randn(shape) + 5 * torch.randn(20, shape[2])[torch.randint(20, shape[:2])]


def _sorted(shape: tuple[int, int, int]) -> Points:
    """A random walk: each point's neighbours are the ones next to it."""
    return torch.randn(shape).cumsum(1) / shape[1] ** 0.5


def _duplicated(shape: tuple[int, int, int]) -> Points:
    return torch.randn(100, shape[2])[torch.randint(100, shape[:2])]


_KINDS = {"ragged": _ragged, "clustered": _clustered, "sorted": _sorted, "duplicated": _duplicated}

CASES = [
    case((32, 1024, 10), 5, "cosine", quick=True),
    case((32, 64, 10), 5, "cosine", quick=True),
    case((32, 1024, 64), 20, quick=True),
    case((1, 16384, 64), 16, quick=True),
    case((1, 8192, 512), 10),
    case((1, 100_000, 3), 16, quick=True),
    case((1, 8192, 32), 128),
    case((64, 500, 16), 10, kind="ragged", quick=True),
    case((1, 16384, 32), 10, kind="clustered"),
    case((1, 200_000, 64), 10, kind="8 queries"),
    case((1, 16384, 16), 10, kind="sorted"),
    case((1, 16384, 16), 10, kind="duplicated"),
    case((4000, 24, 8), 4, kind="ragged"),
    case((1, 5000, 50), 150),
    case((1, 16384, 3), 10, "dot"),
    case((1, 1_000_000, 3), 16, group="scaling"),
]
