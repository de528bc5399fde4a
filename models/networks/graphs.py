"""Graph builders. They are modules, so that a network's graph can be swapped like a layer."""

import torch
from torch import Tensor, nn

import fastgraph as fg


class TopKGraph(nn.Module):
    """Maps features [B, N, D] to a symmetric k-nearest-neighbour graph of B * N nodes.

    The edge weights are cosine similarities.
    """

    def __init__(self, k: int) -> None:
        super().__init__()
        self.k = k

    def forward(self, x: Tensor) -> fg.Graph:
        return fg.topk_graph(x, self.k, metric="cosine")


class PathGraph(nn.Module):
    """Link each node [N, D] to the next of its path, where `batch` [N] numbers the paths.

    Weights are exp(-d² / 2σ²) (ChebyAT's Eq. 3), and σ is that path's mean edge distance.
    """

    def forward(self, x: Tensor, batch: Tensor) -> fg.Graph:
        source = (batch[1:] == batch[:-1]).nonzero().squeeze(1)
        distance = (x[1:] - x[:-1]).norm(dim=1)[source]
        path = batch[source]
        same_path = (path[:, None] == path).to(x.dtype)  # [E, E]; a batch has few edges
        sigma = same_path @ distance / same_path.sum(1)
        weight = torch.exp(-0.5 * (distance / sigma.clamp_min(1e-30)) ** 2)
        return fg.Graph(torch.stack([source, source + 1]), weight, num_nodes=len(x))
