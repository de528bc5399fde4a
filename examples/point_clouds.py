"""A small DGCNN that tells synthetic point clouds apart: spheres, cubes, cylinders and rings.

python examples/point_clouds.py [--steps 150] [--points 256]
"""

import argparse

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


def main(arguments: list[str] | None = None) -> float:
    parser = argparse.ArgumentParser(description="Point-cloud classification with a DGCNN.")
    parser.add_argument("--steps", type=int, default=150)
    parser.add_argument("--points", type=int, default=256)
    options = parser.parse_args(arguments)

    torch.manual_seed(0)
    network = DGCNN()
    optimizer = torch.optim.Adam(network.parameters(), 0.01)
    for _ in range(options.steps):
        x, y = clouds(16, options.points)
        optimizer.zero_grad()
        F.cross_entropy(network(x), y).backward()
        optimizer.step()

    x, y = clouds(200, options.points)
    with torch.no_grad():
        accuracy = (network.eval()(x).argmax(1) == y).float().mean().item()
    print(f"accuracy on 200 new synthetic clouds: {accuracy:.1%}")
    return accuracy


if __name__ == "__main__":
    main()
