"""The graphs that layers are timed on. Each function gives (edge_index, number of nodes)."""

import os
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch

import fastgraph as fg

Edges = tuple[torch.Tensor, int]


def load_array(name: str, key: str) -> torch.Tensor:
    """One array of the real graph called `name`. Skips the case if its file is missing."""
    path = Path(os.environ.get("FASTGRAPH_DATA", ""), "graphs", f"{name}.npz")
    if not path.is_file():
        pytest.skip(f"FASTGRAPH_DATA has no graphs/{name}.npz")
    return torch.from_numpy(np.load(path)[key])


def _real(name: str) -> Edges:
    edge_index = load_array(name, "edge_index").long()
    return edge_index, int(edge_index.max()) + 1


def uniform(nodes: int, degree: int) -> Edges:
    """Uniformly random sources and targets, so the edges are unsorted and have no locality."""
    return torch.randint(nodes, (2, nodes * degree)), nodes


def power_law(nodes: int, degree: int) -> Edges:
    """The node of rank r is an endpoint with a probability proportional to r^-¾."""
    ranks = (torch.rand(2, nodes * degree, dtype=torch.float64) ** 4 * nodes).long()
    return torch.randperm(nodes)[ranks], nodes


def clouds(count: int, points: int, k: int) -> Edges:
    x = torch.randn(count, points, 3)
    with mock.patch.dict(os.environ, FASTGRAPH_BACKEND=""):  # a GPU back end may be forced
        return fg.topk_graph(x, k, "euclidean").edge_index, count * points


def paths(count: int, length: int) -> Edges:
    source = torch.arange(count * length).view(count, length)[:, :-1].flatten()
    return torch.stack([source, source + 1]), count * length


GRAPHS = {
    "Cora": partial(_real, "cora"),
    "Tolokers": partial(_real, "tolokers"),
    "GitHub": partial(_real, "github_nofeatures"),
    "uniform": partial(uniform, 100_000, 16),
    "uniform/10": partial(uniform, 10_000, 16),
    "degree 32": partial(uniform, 10_000, 32),
    "a million nodes": partial(uniform, 1_000_000, 32),
    "power law": partial(power_law, 500_000, 32),
    "32 kNN": partial(clouds, 32, 1024, 10),
    "2000 tiny": partial(clouds, 2000, 20, 3),
    "64 paths": partial(paths, 64, 10),
    "30 nodes": partial(uniform, 30, 4),
}
