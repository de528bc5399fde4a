"""Radius searches against k-d trees, sampling against fpsample, and a step of PointNet++."""

import copy
import math
from collections.abc import Callable
from functools import partial

import numpy as np
import pytest
import torch
import torch_geometric.nn as pyg
from torch import Tensor, nn

import fastgraph as fg
from benchmarks.case import OURS, Call, Case, Prepared
from benchmarks.points import KINDS, Shape
from benchmarks.topk_cases import scipy_tree
from examples import point_clouds

_MAX_NEIGHBORS = 32
_PEERS = "PyG on cKDTree and fpsample"


def _flat(x: Tensor, device: torch.device) -> tuple[Tensor, Tensor | None]:
    batch = torch.arange(len(x), device=device).repeat_interleave(x.shape[1])
    return x.flatten(0, 1).to(device), batch if len(x) > 1 else None


def _by_scipy(y: np.ndarray, x: np.ndarray, r: float) -> np.ndarray:
    """Neighbour indices [queries, 32], padded with len(x). Faster than `query_ball_point`."""
    workers = torch.get_num_threads()
    return scipy_tree(x).query(y, _MAX_NEIGHBORS, distance_upper_bound=r, workers=workers)[1]


def _by_pykdtree(y: np.ndarray, x: np.ndarray, r: float) -> np.ndarray:
    tree = pytest.importorskip("pykdtree.kdtree").KDTree(x)
    return tree.query(y, _MAX_NEIGHBORS, distance_upper_bound=r, sqr_dists=True)[1]


def _radius(shape: Shape, kind: str, r: float, every: int, device: torch.device) -> Prepared:
    """One point in `every` is a query. The peers' time does not include building an edge list."""
    x = KINDS[kind](shape)
    y = x[:, ::every].contiguous()
    (points, batch), (queries, query_batch) = _flat(x, device), _flat(y, device)

    def ours() -> Tensor:
        if every == 1:
            return fg.radius_graph(points, r, batch, True, _MAX_NEIGHBORS, "target_to_source")
        return fg.radius(points, queries, r, batch, query_batch, _MAX_NEIGHBORS)

    def each_cloud(search: Callable[..., np.ndarray]) -> list[np.ndarray]:
        return [search(*pair, r) for pair in zip(y.numpy(), x.numpy(), strict=True)]

    def degrees(call: Call) -> np.ndarray:
        return (np.concatenate(call()) < shape[1]).sum(1)

    peers = {
        "cKDTree": partial(each_cloud, _by_scipy),
        "pykdtree": partial(each_cloud, _by_pykdtree),
    }
    compared: dict[str, Call] = {name: partial(degrees, call) for name, call in peers.items()}
    compared[OURS] = lambda: ours()[0].bincount(minlength=len(queries))
    calls = {name: lambda call=call: call for name, call in {OURS: ours, **peers}.items()}
    return Prepared(calls, compared=compared)


def _by_fpsample(x: np.ndarray, count: int) -> np.ndarray:
    # The tree height at which fpsample was fastest, for 10³ to 5·10⁵ points.
    height = max(round(0.62 * math.log2(len(x)) - 3), 1)
    sample = pytest.importorskip("fpsample").bucket_fps_kdline_sampling
    return sample(x, count, height, start_idx=0).astype(np.int64)


def _fps(shape: Shape, kind: str, ratio: float, device: torch.device) -> Prepared:
    x = KINDS[kind](shape)
    points, batch = _flat(x, device)

    def peer() -> np.ndarray:
        return np.stack([_by_fpsample(cloud, math.ceil(ratio * shape[1])) for cloud in x.numpy()])

    def ours() -> Tensor:
        return fg.fps(points, batch, ratio, random_start=False)

    def coverage(call: Call) -> float:
        """The log of the mean distance to the nearest sample.

        fpsample starts from a different point, so the sampled indices cannot be compared directly.
        """
        samples = torch.as_tensor(call()).cpu().view(len(x), -1, 1) % shape[1]
        found = fg.topk_neighbors(x, 1, "euclidean", candidates=x.take_along_dim(samples, 1))
        return found.score.sqrt().mean().log().item()

    compared: dict[str, Call] = {OURS: partial(coverage, ours), "fpsample": partial(coverage, peer)}
    return Prepared(
        {OURS: lambda: ours, "fpsample": lambda: peer}, tolerance=0.01, compared=compared
    )


class _PeerLevel(nn.Module):
    """A PointNet++ level in PyG, with fpsample and scipy in place of pyg-lib's searches."""

    def __init__(self, level: point_clouds.SetAbstraction) -> None:
        super().__init__()
        self.ratio, self.r = level.ratio, level.r
        self.conv = pyg.PointNetConv(add_self_loops=False)
        self.conv.local_nn = level.network  # the constructor would reset its parameters

    def forward(self, x: Tensor, pos: Tensor, batch: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        clouds = pos.view(int(batch[-1]) + 1, -1, 3).numpy()
        size, samples, found = clouds.shape[1], [], []
        for n, cloud in enumerate(clouds):
            sample = _by_fpsample(cloud, math.ceil(self.ratio * size))
            near = _by_scipy(cloud[sample], cloud, self.r)
            samples.append(sample + n * size)
            found.append(np.where(near < size, near + n * size, -1))
        rows, index = (torch.from_numpy(np.concatenate(parts)) for parts in (samples, found))
        edge_index = torch.stack([index[index >= 0], (index >= 0).nonzero()[:, 0]])
        return self.conv((x, None), (pos, pos[rows]), edge_index), pos[rows], batch[rows]


def _pointnet(count: int, size: int, device: torch.device) -> Prepared:
    x, y = (t.to(device) for t in point_clouds.clouds(count, size))
    ours = point_clouds.PointNet2().to(device)
    peer = copy.deepcopy(ours)
    peer.levels = nn.ModuleList(map(_PeerLevel, peer.levels))

    def step(network: nn.Module) -> Tensor:
        network.zero_grad()
        loss = nn.functional.cross_entropy(network(x), y)
        loss.backward()
        return loss.detach()

    calls = {OURS: lambda: partial(step, ours), _PEERS: lambda: partial(step, peer)}
    return Prepared(calls, tolerance=0.02)  # the two start their samples at different points


def _name(shape: Shape, *parts: str) -> str:
    return ", ".join(["x".join(map(str, shape)), *parts])


def radius(shape: Shape, kind: str, r: float, every: int = 1, quick: bool = False) -> Case:
    name = _name(shape, kind, f"r {r}", *[f"1 query in {every}"] * (every > 1))
    prepare = partial(_radius, shape, kind, r, every)
    return Case("radius", name, (OURS, "cKDTree", "pykdtree"), prepare, quick)


def fps(shape: Shape, kind: str, ratio: float, quick: bool = False) -> Case:
    name = _name(shape, kind, f"ratio {ratio}")
    return Case("fps", name, (OURS, "fpsample"), partial(_fps, shape, kind, ratio), quick)


CASES = [
    radius((1, 100_000, 3), "uniform", 0.035, quick=True),
    radius((1, 100_000, 3), "surface", 0.05),
    radius((1, 200_000, 2), "uniform", 0.003),
    radius((32, 1024, 3), "surface", 0.3, every=2, quick=True),
    radius((8, 16384, 3), "uniform", 0.08, every=4),
    fps((32, 1024, 3), "surface", 0.5, quick=True),
    fps((8, 16384, 3), "uniform", 0.25),
    fps((1, 100_000, 3), "surface", 0.1, quick=True),
    fps((1, 500_000, 3), "uniform", 0.05),
]
if not torch.cuda.is_available():  # the peer's searches run on the CPU
    CASES.append(Case("PointNet++ step", "16x1024", (OURS, _PEERS), partial(_pointnet, 16, 1024)))
