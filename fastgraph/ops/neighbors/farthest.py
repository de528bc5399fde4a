"""Farthest point sampling, with the signature of PyG's `fps`."""

import numbers
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from ...checks import check_floats
from ...dispatch import SHAPES_ONLY, accumulator, primitive
from . import reference
from .edges import check_hints, coordinates
from .op import checked_sets


def _sample(
    fill: Any, x: Tensor, batch: Tensor | None, draws: Tensor | None, ratio: float
) -> Tensor:
    """Prepares the arguments of `FarthestArgs` in topk.h, and calls `fill` to take the samples."""
    if x.shape[0] == 0:
        return x.new_empty(0, dtype=torch.int64)
    order = None
    if batch is None:
        sizes = x.new_full((1,), x.shape[0], dtype=torch.int64)
    else:
        if (batch[1:] < batch[:-1]).any():
            batch, order = batch.sort(stable=True)
            x = x[order]
        sizes = batch.unique_consecutive(return_counts=True)[1]
    # PyG rounds this product to float32, in which 0.07 of 100 points is 7 and not 8.
    counts = torch.minimum((sizes.float() * ratio).ceil().long().clamp_min(1), sizes)
    first_point, first_sample = pad(torch.stack([sizes, counts]).cumsum(1), (1, 0)).int()

    # The first sample gets the greatest distance of all. Points that are not finite get the least.
    dtype = accumulator(x.dtype)
    distance = x.new_full((x.shape[0],), torch.finfo(dtype).max, dtype=dtype)
    if draws is not None:
        distance[first_point[:-1] + draws[: len(sizes)] % sizes] = torch.inf
    distance.masked_fill_((x * 0).sum(1).isnan(), -1)

    index = x.new_empty(int(first_sample[-1]), dtype=torch.int64)
    fill(x.contiguous(), distance, first_point, first_sample, index)
    return index if order is None else order[index]


def _plain_fill(
    x: Tensor, distance: Tensor, first_point: Tensor, first_sample: Tensor, index: Tensor
) -> None:
    points, samples = first_point.tolist(), first_sample.tolist()
    for n in range(len(points) - 1):
        cloud, count = slice(points[n], points[n + 1]), samples[n + 1] - samples[n]
        taken = reference.farthest(x[cloud], distance[cloud], count)
        index[samples[n] : samples[n + 1]] = taken + points[n]


def _plain_farthest(x: Tensor, batch: Tensor | None, draws: Tensor | None, ratio: float) -> Tensor:
    return _sample(_plain_fill, x, batch, draws, ratio)


@primitive(_plain_farthest)
def _farthest(
    kernels: Any, x: Tensor, batch: Tensor | None, draws: Tensor | None, ratio: float
) -> Tensor:
    """`draws` has at least one random integer for each cloud, which picks its first sample."""
    if kernels is SHAPES_ONLY:
        return x.new_empty(torch.library.get_ctx().new_dynamic_size(), dtype=torch.int64)
    return _sample(kernels.farthest, x, batch, draws, ratio)


def fps(
    x: Tensor,
    batch: Tensor | None = None,
    ratio: float = 0.5,
    random_start: bool = True,
    batch_size: int | None = None,
) -> Tensor:
    """Farthest point sampling: repeatedly takes the point farthest from those taken so far.

        next = argmax_i min_s ‖x[i] - x[s]‖,   over the points i and the samples s of one cloud

    Args:
        x: [N, D] points. They may be integers, or [N] on a line. Further axes are flattened.
        batch: [N], each point's cloud, in any order.
        ratio: In (0, 1]. A cloud of n points gives ceil(ratio n) samples.
        random_start: Start at a point drawn from torch's generator, and not at the cloud's first.
        batch_size: Accepted as in PyG, and ignored.

    Returns:
        [S] int64, distinct rows of `x`: cloud by cloud, in the order taken. Ties go to the lower
        index. A point that is not finite is taken only when no other is left.
    """
    op = "fps"
    check_hints(op, 1, batch_size)
    ratio = ratio.item() if isinstance(ratio, Tensor) and ratio.numel() == 1 else ratio
    if not (isinstance(ratio, (int, float, numbers.Real)) and 0 < ratio <= 1):
        raise ValueError(f"{op}: ratio must be a number in (0, 1], got {ratio!r}")
    (x,) = coordinates(x.flatten(1) if isinstance(x, Tensor) and x.dim() > 2 else x)
    check_floats(op, "x", x, ("N", "D"))
    sets = checked_sets(op, x.detach(), None, "euclidean", batch, None)
    most_clouds = 1 if batch is None else x.shape[0]
    draws = torch.randint(2**62, (most_clouds,), device=x.device) if random_start else None
    return _farthest(sets.query, sets.query_batch, draws, float(ratio))
