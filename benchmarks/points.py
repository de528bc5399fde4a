"""The kinds of points that searches are timed on. Each function takes (graphs, points, D)."""

from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import normalize, one_hot

from benchmarks.graphs import load_array

Shape = tuple[int, int, int]
Points = Tensor | list[Tensor]  # [B, N, D], or ragged


def _ragged(shape: Shape) -> Points:
    graphs, mean, width = shape
    return [torch.randn(int(n), width) for n in torch.randint(mean // 2, mean * 3 // 2, (graphs,))]


def _clustered(spread: float, apart: float, shape: Shape) -> Points:
    return (
        spread * torch.randn(shape)
        + apart * torch.randn(20, shape[2])[torch.randint(20, shape[:2])]
    )


def _sorted(shape: Shape) -> Points:
    """A random walk: each point's neighbours are the ones next to it."""
    return torch.randn(shape).cumsum(1) / shape[1] ** 0.5


def _duplicated(shape: Shape) -> Points:
    return torch.randn(100, shape[2])[torch.randint(100, shape[:2])]


def _one_large_feature(shape: Shape) -> Points:
    """Such as a shaft speed beside standardised measurements."""
    return torch.randn(shape) + 1800 * (torch.arange(shape[2]) == 0)


def _features(name: str, shape: Shape) -> Points:
    return load_array(name, "x").float().view(shape)


KINDS = {
    "ragged": _ragged,
    "clustered": partial(_clustered, 1, 5),
    "tight clusters": partial(_clustered, 0.003, 1),
    "sorted": _sorted,
    "duplicated": _duplicated,
    "one-hot": lambda shape: one_hot(torch.randint(shape[2], shape[:2]), shape[2]).float(),
    "sparse": lambda shape: (torch.rand(shape) < 0.005).float(),
    "categories": lambda shape: torch.randint(3, shape).float(),
    "one large feature": _one_large_feature,
    "half zero": lambda shape: torch.randn(shape) * (torch.rand(*shape[:2], 1) < 0.5),
    "uniform": torch.rand,
    "surface": lambda shape: normalize(torch.randn(shape), dim=2),
    **{name: partial(_features, name.lower()) for name in ("Cora", "CiteSeer", "Tolokers")},
}
