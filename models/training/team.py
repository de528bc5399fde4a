"""The processes that train together under torchrun. Without it, the team is one process."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import TypeVar

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

from models.diagnosis.model import choose_device

T = TypeVar("T")


@dataclass(frozen=True)
class Team:
    """Every member reads the data and trains. Only the leader validates, prints and writes."""

    device: torch.device
    rank: int = 0
    size: int = 1

    @property
    def leads(self) -> bool:
        return self.rank == 0

    def wrap(self, network: torch.nn.Module) -> torch.nn.Module:
        if self.size == 1:
            return network
        # DDP regroups gradients after its first step, which changes the order of their sums
        # between a resumed run and an unbroken one. Looking for unused parameters turns that off.
        return DistributedDataParallel(network, find_unused_parameters=self.size > 2)

    def from_leader(self, value: T) -> T:
        box = [value]
        if self.size > 1:
            dist.broadcast_object_list(box)
        return box[0]

    def mean(self, values: torch.Tensor) -> torch.Tensor:
        if self.size > 1:
            dist.all_reduce(values)
        return values / self.size

    def any(self, value: bool) -> bool:
        if self.size == 1:
            return value
        return bool(self.mean(torch.tensor(float(value), device=self.device)))


@contextmanager
def join_team(device_name: str | None) -> Iterator[Team]:
    size = int(os.environ.get("WORLD_SIZE", "1"))
    if size > 1 and device_name in (None, "cuda") and torch.cuda.is_available():
        device_name = f"cuda:{os.environ.get('LOCAL_RANK', '0')}"
    device = choose_device(device_name)
    if size == 1:
        yield Team(device)
        return
    if dist.is_initialized():  # by a script that trains several runs
        yield Team(device, dist.get_rank(), size)
        return
    if device.type == "cuda":
        torch.cuda.set_device(device)
    # The others wait while the leader validates, which takes long on large data.
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo", timeout=timedelta(hours=2))
    try:
        yield Team(device, dist.get_rank(), size)
    finally:
        dist.destroy_process_group()
