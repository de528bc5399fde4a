"""Measures time, memory, and the machine's peak arithmetic and memory rates."""

import ctypes
import gc
import platform
import re
import sys
import time
from collections.abc import Sequence
from pathlib import Path

import torch
from torch.profiler import DeviceType, ProfilerActivity, profile

import fastgraph as fg
from benchmarks.case import Call, Fresh, Work
from models.training.replay import capture

MAX_CALLS = 2000


def keep_freed_memory() -> bool:
    """Tells glibc to reuse large blocks, and returns whether it could.

    By default it hands them back to the system, and each new tensor then starts with page faults.
    On a virtual machine those can be two thirds of PyG's time. This does what MALLOC_MMAP_MAX_=0,
    MALLOC_TRIM_THRESHOLD_=16000000000 and MALLOC_TOP_PAD_=268435456 do in the environment.
    """
    if platform.libc_ver()[0] != "glibc":
        return False
    trim_threshold, top_pad, mmap_max = -1, -2, -4  # from <malloc.h>
    settings = {mmap_max: 0, trim_threshold: -1, top_pad: 1 << 28}  # a threshold of -1 never trims
    return all(ctypes.CDLL(None).mallopt(*setting) == 1 for setting in settings.items())


def _fresh(call: Call) -> Fresh:
    return call if isinstance(call, Fresh) else Fresh(call, tuple)


def seconds(call: Call, device: torch.device) -> float:
    """The time of one call. On a GPU it is measured by CUDA events, and includes idle gaps."""
    function, make = _fresh(call)
    arguments = make()
    if device.type != "cuda":
        start = time.perf_counter()
        function(*arguments)
        return time.perf_counter() - start
    begin, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    torch.cuda.synchronize()
    begin.record()
    function(*arguments)
    end.record()
    end.synchronize()
    return begin.elapsed_time(end) / 1e3


def best_seconds(call: Call, device: torch.device, duration: float, least_calls: int) -> float:
    """The best of at least `least_calls` calls, and of as many more as fit in `duration`."""
    times, start = [], time.perf_counter()
    while len(times) < least_calls or (
        time.perf_counter() - start < duration and len(times) < MAX_CALLS
    ):
        times.append(seconds(call, device))
    return min(times)


def replayed_seconds(call: Call, device: torch.device) -> float | None:
    """The time as a replayed CUDA graph, without host overhead. None if capture fails."""
    try:
        replay, _ = capture(call, device)
    except RuntimeError:
        return None
    return best_seconds(replay, device, 0.1, 3)


def kernel_table(call: Call, device: torch.device) -> list[tuple[str, int, float]]:
    """The name, count and total seconds of each GPU kernel or CPU op in a call, longest first."""
    function, make = _fresh(call)
    arguments, on_gpu = make(), device.type == "cuda"
    seconds(call, device)  # so that the GPU is idle, and the caches are as in a timed call
    with profile(activities=[ProfilerActivity.CPU, *[ProfilerActivity.CUDA] * on_gpu]) as profiler:
        seconds(lambda: function(*arguments), device)
    rows = [
        (e.key, e.count, (e.self_device_time_total if on_gpu else e.self_cpu_time_total) / 1e6)
        for e in profiler.key_averages()
        if e.device_type == (DeviceType.CUDA if on_gpu else DeviceType.CPU)
    ]
    return sorted(rows, key=lambda row: -row[2])


def peak_bytes(call: Call, device: torch.device) -> int | None:
    """The peak memory increase in a call. On a CPU it is the process's RSS, so scratch counts."""
    function, make = _fresh(call)
    arguments = make()
    gc.collect()
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
        before = torch.cuda.memory_allocated(device)
        function(*arguments)
        return torch.cuda.max_memory_allocated(device) - before
    if sys.platform != "linux":
        return None

    def high_water() -> int:
        return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1024

    ctypes.CDLL(None).malloc_trim(0)  # reusing freed memory would not raise the RSS
    Path("/proc/self/clear_refs").write_text("5")
    before = high_water()
    function(*arguments)
    return high_water() - before


def kept_bytes(call: Call, inputs: Sequence[torch.Tensor]) -> int:
    """The bytes that autograd saves for backward, not counting the inputs."""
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
    """Flops per second of the best float32 matmul, and bytes per second of a large copy."""
    side = 8192 if device.type == "cuda" else 1536
    x, layer = torch.randn(side, side, device=device), fg.nn.Linear(side, side).to(device)
    source, target = torch.ones(2, 1 << 26, device=device)

    def best(call: Call) -> float:
        return best_seconds(call, device, 0, 8)

    with torch.no_grad():
        product = min(best(lambda: x @ x), best(lambda: layer(x)))
    return Work(2 * side**3 / product, 2 * source.nbytes / best(lambda: target.copy_(source)))
