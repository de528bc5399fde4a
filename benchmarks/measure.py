"""Memory, and the machine's own limits."""

import ctypes
import gc
import re
import sys
import time
from collections.abc import Sequence
from pathlib import Path

import torch

import fastgraph as fg
from benchmarks.case import Call, Work


def finished(call: Call, device: torch.device) -> Call:
    """`call`, made to wait for the GPU."""
    if device.type != "cuda":
        return call
    return lambda: (call(), torch.cuda.synchronize(device))[0]


def seconds(call: Call) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def peak_bytes(call: Call, device: torch.device) -> int | None:
    """How far memory rises during a call. On a CPU it is the process's, so scratch counts too."""
    gc.collect()
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
        before = torch.cuda.memory_allocated(device)
        call()
        return torch.cuda.max_memory_allocated(device) - before
    if sys.platform != "linux":
        return None

    def high_water() -> int:
        return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1024

    ctypes.CDLL(None).malloc_trim(0)  # or freed memory would be reused unseen
    Path("/proc/self/clear_refs").write_text("5")
    before = high_water()
    call()
    return high_water() - before


def kept_bytes(call: Call, inputs: Sequence[torch.Tensor]) -> int:
    """What autograd saves, without the inputs."""
    storages = {}

    def note(x: torch.Tensor) -> torch.Tensor:
        storages[x.untyped_storage().data_ptr()] = x.untyped_storage()
        return x

    with torch.autograd.graph.saved_tensors_hooks(note, lambda x: x):
        call()
    for x in inputs:
        storages.pop(x.untyped_storage().data_ptr(), None)
    return sum(storage.nbytes() for storage in storages.values())


def hardware_rates(device: torch.device) -> Work:
    """Per second: the best float32 matmul at hand, and a copy between large tensors."""
    side = 8192 if device.type == "cuda" else 1536
    x, layer = torch.randn(side, side, device=device), fg.nn.Linear(side, side).to(device)
    source, target = torch.ones(2, 1 << 26, device=device)

    def best(call: Call) -> float:
        return min(seconds(finished(call, device)) for _ in range(8))

    with torch.no_grad():
        product = min(best(lambda: x @ x), best(lambda: layer(x)))
    return Work(2 * side**3 / product, 2 * source.nbytes / best(lambda: target.copy_(source)))
