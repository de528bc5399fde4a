"""A search over points that are sharded across several processes.

Shards of candidates are passed around a ring. A process searches one shard while it sends that one
on and receives the next. So it holds at most three: those two, and its own.
"""

import math
from collections.abc import Callable
from itertools import accumulate
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from ...checks import FLOAT_TYPES
from .search import METRICS, search

_MUST_MATCH = ("width", "type", "k", "metric", "loop", "use of batch", "use of candidates")


def _all_gather(row: list[int], device: torch.device, group: Any) -> list[list[int]]:
    """Every process's `row`."""
    own = torch.tensor(row, device=device)
    rows = [torch.empty_like(own) for _ in range(dist.get_world_size(group))]
    dist.all_gather(rows, own, group)
    return torch.stack(rows).tolist()


def _check_together(
    op: str, shard: Callable[[], Any], metric: str, skip_self: bool, group: Any
) -> Any:
    """Returns this process's checked sets, k, and the sizes of all shards.

    Bad input in one process raises in all of them, so that none is left waiting.
    """
    on_gpu = dist.get_backend(group) == "nccl"
    device = torch.device("cuda", torch.cuda.current_device()) if on_gpu else torch.device("cpu")
    try:
        sets, k = shard()
    except (TypeError, ValueError):
        _all_gather([-1] * (1 + len(_MUST_MATCH)), device, group)
        raise
    points = sets.candidates[0]
    options = [FLOAT_TYPES.index(points.dtype), k, METRICS.index(metric), skip_self]
    uses = [sets.query_batch is not None, sets.base is not None]
    rows = _all_gather([*points.shape, *options, *uses], points.device, group)
    sizes, *columns = zip(*rows, strict=True)
    if -1 in sizes:
        raise ValueError(f"{op}: the process of rank {sizes.index(-1)} was given bad input")
    for name, column in zip(_MUST_MATCH, columns, strict=True):
        if len(set(column)) > 1:
            raise ValueError(f"{op}: the {name} must be the same in every process of the group")
    return sets, k, sizes


def _pass_on(held: list[Tensor], size: int, group: Any) -> tuple[list[Tensor], list[Any]]:
    """Starts sending `held` to the next rank, and receiving `size` rows from the one before."""
    rank, ranks = dist.get_rank(group), dist.get_world_size(group)
    after, before = (dist.get_global_rank(group, (rank + step) % ranks) for step in (1, -1))
    incoming = [x.new_empty(size, *x.shape[1:]) for x in held]
    transfers = [dist.P2POp(dist.isend, x, after, group) for x in held if x.numel()]
    transfers += [dist.P2POp(dist.irecv, x, before, group) for x in incoming if x.numel()]
    return incoming, dist.batch_isend_irecv(transfers) if transfers else []


def _merge(a: tuple[Tensor, Tensor], b: tuple[Tensor, Tensor], lowest_first: bool) -> Any:
    """Merges two results (index, score) into their k best, with ties to the lower index."""
    index, score = (torch.cat(pair, 1) for pair in zip(a, b, strict=True))
    index, order = index.sort(1)
    score, order = score.gather(1, order).sort(dim=1, descending=not lowest_first, stable=True)
    k = a[0].shape[1]
    return index.gather(1, order[:, :k]), score[:, :k].contiguous()


@torch.no_grad()
def search_shards(
    op: str, shard: Callable[[], Any], metric: str, skip_self: bool, group: Any
) -> tuple[Tensor, Tensor]:
    """Searches all shards for this process's queries.

    `shard()` checks this process's input, and returns its sets and k.
    """
    if not isinstance(group, dist.ProcessGroup):
        raise TypeError(f"{op}: group must be a process group of this process, got {group!r}")
    sets, k, sizes = _check_together(op, shard, metric, skip_self, group)
    rank, ranks, starts = dist.get_rank(group), len(sizes), [0, *accumulate(sizes)]
    held, best = [x.detach().contiguous() for x in sets.candidates if x is not None], None
    for step in range(ranks):
        owner = (rank - step) % ranks
        incoming, transfers = (
            _pass_on(held, sizes[owner - 1], group) if step + 1 < ranks else ([], [])
        )
        if step == 0:
            found = search(*sets, k, METRICS.index(metric), skip_self, math.inf)
        else:
            batches = (sets.query_batch, held[1] if len(held) > 1 else None)
            found = search(
                sets.query, held[0], *batches, 1, k, METRICS.index(metric), False, math.inf
            )
        found = torch.where(found[0] < 0, -1, found[0] + starts[owner]), found[1]
        best = found if best is None else _merge(best, found, metric == "euclidean")
        while transfers:  # dropping each finished transfer frees its shard
            transfers.pop().wait()
        held = incoming
    assert best is not None
    return best
