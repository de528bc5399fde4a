"""A small DGCNN or PointNet++ classifies synthetic clouds as spheres, cubes, cylinders or rings.

python examples/point_clouds.py [--model dgcnn|pointnet2] [--steps 150] [--points 256]
"""

import argparse
import time

import torch
from torch import Tensor, nn
from torch.nn import functional as F

import fastgraph as fg

SHAPES = 4


def clouds(count: int, points: int) -> tuple[Tensor, Tensor]:
    """Noisy surfaces [count, points, 3] of random size, and their classes."""
    noise = torch.randn(count, points, 3)
    sphere, circle = F.normalize(noise, dim=-1), F.pad(F.normalize(noise[..., :2], dim=-1), (0, 1))
    cube = F.normalize(noise, p=torch.inf, dim=-1)
    cylinder = circle + sphere * torch.tensor([0, 0, 1])
    ring = 0.7 * circle + 0.3 * F.normalize(torch.randn_like(noise), dim=-1)
    y = torch.randint(SHAPES, (count,))
    x = torch.stack([sphere, cube, cylinder, ring])[y, torch.arange(count)]
    return x * (0.8 + 0.4 * torch.rand(count, 1, 1)) + 0.02 * torch.randn_like(x), y


def edge_layer(inputs: int, outputs: int, k: int) -> nn.Module:
    network = nn.Sequential(nn.Linear(2 * inputs, outputs), nn.BatchNorm1d(outputs), nn.ReLU())
    return fg.nn.DynamicEdgeConv(network, k)


class DGCNN(nn.Module):
    """The second layer finds its neighbours among the first layer's features, not in space."""

    def __init__(self, k: int = 10) -> None:
        super().__init__()
        self.first, self.second = edge_layer(3, 16, k), edge_layer(16, 32, k)
        self.head = nn.Linear(2 * 48, SHAPES)

    def forward(self, x: Tensor) -> Tensor:
        """[B, N, 3] to [B, classes]. Clouds of unequal size go in as [N, 3] with a batch vector."""
        near = self.first(x)
        features = torch.cat([near, self.second(near)], -1)
        return self.head(torch.cat([features.amax(1), features.mean(1)], -1))


class SetAbstraction(nn.Module):
    """Samples centres. Each gets the maximum of network([x[j], pos[j] - centre]) over its ball."""

    def __init__(self, ratio: float, r: float, inputs: int, outputs: int) -> None:
        super().__init__()
        self.ratio, self.r = ratio, r
        self.network = nn.Sequential(
            nn.Linear(inputs + 3, outputs),
            nn.BatchNorm1d(outputs),
            nn.ReLU(),
            nn.Linear(outputs, outputs),
        )

    def forward(self, x: Tensor, pos: Tensor, batch: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Maps the points' features, positions and batch vector to those of the sampled centres."""
        sample = fg.fps(pos, batch, self.ratio)
        centre, point = fg.radius(pos, pos[sample], self.r, batch, batch[sample])
        pairs = torch.cat([x.index_select(0, point), pos[point] - pos[sample][centre]], 1)
        pooled = fg.scatter(self.network(pairs), centre, len(sample), "max")
        return pooled, pos[sample], batch[sample]


class PointNet2(nn.Module):
    """PointNet++: two levels of fewer centres with larger balls, and then the whole cloud."""

    def __init__(self) -> None:
        super().__init__()
        self.levels = nn.ModuleList(
            [SetAbstraction(0.5, 0.4, 3, 32), SetAbstraction(0.25, 0.8, 32, 64)]
        )
        self.head = nn.Linear(2 * 64, SHAPES)

    def forward(self, x: Tensor) -> Tensor:
        """[B, N, 3] to [B, classes]. The levels take clouds of any sizes."""
        count, pos = len(x), x.flatten(0, 1)
        batch = torch.arange(count, device=x.device).repeat_interleave(x.shape[1])
        features = pos
        for level in self.levels:
            features, pos, batch = level(features, pos, batch)
        pooled = [fg.scatter(features, batch, count, reduce) for reduce in ("max", "mean")]
        return self.head(torch.cat(pooled, 1))


MODELS = {"dgcnn": DGCNN, "pointnet2": PointNet2}


def main(arguments: list[str] | None = None) -> float:
    parser = argparse.ArgumentParser(description="Point-cloud classification.")
    parser.add_argument("--model", choices=MODELS, default="dgcnn")
    parser.add_argument("--steps", type=int, default=150)
    parser.add_argument("--points", type=int, default=256)
    options = parser.parse_args(arguments)

    torch.manual_seed(0)
    network = MODELS[options.model]()
    optimizer = torch.optim.Adam(network.parameters(), 0.01)
    start = time.perf_counter()
    for _ in range(options.steps):
        x, y = clouds(16, options.points)
        optimizer.zero_grad()
        F.cross_entropy(network(x), y).backward()
        optimizer.step()
    print(f"{options.steps} steps on 16 clouds each took {time.perf_counter() - start:.1f} s")

    x, y = clouds(200, options.points)
    with torch.no_grad():
        accuracy = (network.eval()(x).argmax(1) == y).float().mean().item()
    print(f"accuracy on 200 new synthetic clouds: {accuracy:.1%}")
    return accuracy


if __name__ == "__main__":
    main()
