"""Top-k against FAISS, matmul + topk and two k-d trees. A point counts as its own neighbour."""

from collections.abc import Callable
from functools import partial

import numpy as np
import pytest
import torch
from scipy.spatial import cKDTree
from torch import Tensor
from torch.nn.functional import normalize

import fastgraph as fg
from benchmarks import points as kinds
from benchmarks.case import OURS, Call, Case, Prepared, Work

MATMUL = "matmul + topk"


def matmul_topk(query: Tensor, base: Tensor, k: int, metric: str) -> tuple[Tensor, Tensor]:
    """Scores and indices [B, Q, k], from blocks small enough to stay in cache."""
    block = (1 << 27 if base.is_cuda else 1 << 20) // base.shape[1]
    rows = max(block, 256)
    graphs = max(block // query.shape[1], 1)
    if metric == "cosine":
        query, base = normalize(query, dim=2), normalize(base, dim=2)
    found = []
    for query_sets, points in zip(query.split(graphs), base.split(graphs), strict=True):
        lengths = points.square().sum(2)[:, None]
        for part in query_sets.split(rows, 1):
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


def matmul_knn_graph(clouds: Tensor, k: int) -> Tensor:
    """The `edge_index` from each point's k nearest neighbours to it, for `clouds` [B, N, D]."""
    count, points, _ = clouds.shape
    node = torch.arange(count * points, device=clouds.device)
    source = matmul_topk(clouds, clouds, k, "euclidean")[1] + node[::points, None, None]
    return torch.stack([source.flatten(), node.repeat_interleave(k)])


def _faiss(query: np.ndarray, base: np.ndarray, k: int, metric: str) -> np.ndarray:
    import faiss

    if metric == "euclidean":
        return faiss.knn(query, base, k)[0]
    if metric == "cosine":
        query = base = base.copy()
        faiss.normalize_L2(base)
    return faiss.knn(query, base, k, faiss.METRIC_INNER_PRODUCT)[0]


def scipy_tree(points: np.ndarray) -> cKDTree:
    return cKDTree(points, balanced_tree=False, compact_nodes=False)  # the quicker build


def _tree(query: np.ndarray, base: np.ndarray, k: int, metric: str) -> np.ndarray:
    return scipy_tree(base).query(query, k, workers=torch.get_num_threads())[0] ** 2


def _pykdtree(query: np.ndarray, base: np.ndarray, k: int, metric: str) -> np.ndarray:
    return pytest.importorskip("pykdtree.kdtree").KDTree(base).query(query, k, sqr_dists=True)[0]


def _by_distance(search: Callable[..., np.ndarray]) -> Callable[..., np.ndarray]:
    """Adds cosine search to a k-d tree, as Euclidean search between normalised rows."""

    def call(query: np.ndarray, base: np.ndarray, k: int, metric: str) -> np.ndarray:
        if metric == "euclidean":
            return search(query, base, k, metric)
        unit = normalize(torch.from_numpy(base)).numpy()
        return 1 - search(unit, unit, k, metric) / 2

    return call


def _prepare(
    draw: Callable[[], kinds.Points], k: int, metric: str, queries: int, device: torch.device
) -> Prepared:
    points = draw()
    graphs = [x.to(device) for x in points]
    query_sets = [torch.randn(queries, x.shape[1], device=device) if queries else x for x in graphs]
    pairs = list(zip(query_sets, graphs, strict=True))
    dense = torch.stack(graphs) if isinstance(points, Tensor) else None

    def ours() -> Call:
        if queries:
            return lambda: fg.knn(graphs[0], query_sets[0], k)[1].view(-1, k)
        if dense is not None:
            return lambda: fg.topk_neighbors(dense.squeeze(0), k, metric, loop=True).score
        x = torch.cat(graphs)
        batch = torch.repeat_interleave(torch.tensor([len(x) for x in graphs])).to(device)
        return lambda: fg.topk_neighbors(x, k, metric, batch, loop=True).score

    def matmul() -> Call:
        if dense is not None:
            query = torch.stack(query_sets)
            return lambda: matmul_topk(query, dense, k, metric)[1 if queries else 0]
        return lambda: torch.cat([matmul_topk(q[None], x[None], k, metric)[0][0] for q, x in pairs])

    def each_graph(search: Callable[..., np.ndarray]) -> Call:
        arrays = [(q.numpy(), x.numpy()) for q, x in pairs]
        return lambda: np.concatenate([search(q, x, k, metric) for q, x in arrays])

    def faiss_indices() -> Call:
        import faiss

        query, base = query_sets[0].numpy(), graphs[0].numpy()
        return lambda: faiss.knn(query, base, k)[1]

    calls = {
        OURS: ours,
        MATMUL: matmul,
        "FAISS": faiss_indices if queries else partial(each_graph, _faiss),
        "cKDTree": partial(each_graph, _by_distance(_tree)),
        "pykdtree": partial(each_graph, _by_distance(_pykdtree)),
    }
    flops = sum(2 * len(q) * x.numel() for q, x in pairs)
    moved = sum(x.nbytes + 12 * k * len(q) for q, x in pairs)
    work = Work(flops, moved) if graphs[0].shape[1] > 8 else None  # a tree scores few pairs
    # The peers compute |a|² - 2ab + |b|², so their rounding error grows with the points' norms.
    return Prepared(calls, work, tolerance=0 if queries else 2e-3)


def case(
    shape: tuple[int, int, int],
    k: int,
    metric: str = "euclidean",
    kind: str = "",
    quick: bool = False,
    group: str = "top-k",
) -> Case:
    """`kind` is one of `points.KINDS`, or "8 queries"."""
    queries = 8 if kind == "8 queries" else 0
    draw = partial(kinds.KINDS.get(kind, torch.randn), shape)
    # A k-d tree cannot give all-zero rows a cosine of 0.
    suits_trees = metric == "euclidean" or (metric == "cosine" and kind != "half zero")
    trees = ["cKDTree", "pykdtree"] * (shape[2] <= 8 and suits_trees)
    peers = [MATMUL, "FAISS", *trees]
    if shape[0] * shape[1] ** 2 > 5e9 and not queries:
        # The others score every pair, which takes a CPU some fifty times as long as the tree.
        peers = [*trees, MATMUL] if torch.cuda.is_available() and shape[1] < 5e5 else trees
    name = ", ".join(
        filter(None, ["x".join(map(str, shape)), f"k {k}", kind, metric * (metric != "euclidean")])
    )
    prepare = partial(_prepare, draw, k, metric, queries)
    return Case(group, name, (OURS, *peers), prepare, quick, memory=shape[2] <= 3)


hard_case = partial(case, group="top-k, sparse, tied or clustered")

CASES = [
    case((32, 1024, 10), 5, "cosine", quick=True),
    case((32, 64, 10), 5, "cosine", quick=True),
    case((32, 1024, 64), 20, quick=True),
    case((1, 16384, 64), 16, quick=True),
    case((1, 8192, 512), 10),
    case((1, 100_000, 3), 16, quick=True),
    case((1, 8192, 32), 128),
    case((64, 500, 16), 10, kind="ragged", quick=True),
    case((1, 200_000, 64), 10, kind="8 queries"),
    case((4000, 24, 8), 4, kind="ragged"),
    case((1, 5000, 50), 150),
    case((1, 16384, 3), 10, "dot"),
    case((1, 500, 32768), 10, "cosine"),
    case((32, 1024, 3), 20),
    case((1, 50_000, 6), 10),
    hard_case((1, 4000, 512), 10, "cosine", "one-hot", quick=True),
    hard_case((1, 4000, 512), 10, "euclidean", "one-hot"),
    hard_case((1, 3000, 1000), 10, "cosine", "sparse"),
    hard_case((1, 6000, 64), 10, "cosine", "one large feature", quick=True),
    hard_case((1, 6000, 128), 10, "cosine", "half zero"),
    hard_case((1, 6000, 128), 10, "euclidean", "half zero"),
    hard_case((1, 10_000, 3), 10, "cosine", "half zero"),
    hard_case((1, 40_000, 3), 10, "euclidean", "half zero"),
    hard_case((1, 8192, 64), 10, "euclidean", "tight clusters"),
    hard_case((1, 16384, 32), 10, "euclidean", "clustered"),
    hard_case((1, 16384, 16), 10, "euclidean", "sorted"),
    hard_case((1, 16384, 16), 10, "euclidean", "duplicated"),
    hard_case((1, 8192, 24), 10, "euclidean", "categories"),
    hard_case((1, 2708, 1433), 10, "cosine", "Cora", quick=True),
    hard_case((1, 2708, 1433), 10, "euclidean", "Cora"),
    hard_case((1, 3327, 3703), 10, "cosine", "CiteSeer"),
    hard_case((1, 11758, 10), 10, "euclidean", "Tolokers"),
    case((1, 1_000_000, 3), 16, group="scaling"),
]
