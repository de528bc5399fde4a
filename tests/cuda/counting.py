"""Counts what a call would put on a GPU: torch ops, our own launches, sorts and waits.

It runs on CPU tensors under the emulator, which are made to take the GPU's branches.
"""

import contextlib
import sys
from collections import Counter
from unittest import mock

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from fastgraph.dispatch import backends

# Besides views, these start no kernel.
FREE = {"empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided", "_unsafe_view"}
SORTS = {"sort", "argsort", "unique", "_unique2", "unique_dim"}
# `lift_fresh` is a tensor made from Python numbers, which a GPU gets by a blocking copy.
WAITS = {"_local_scalar_dense", "equal", "nonzero", "masked_select", "unique_consecutive"}
WAITS |= {"lift_fresh", "bincount", "_unique2", "unique_dim", "tolist", "index by a mask"}
# On a GPU these do more than on a CPU, and the host's next launches depend on it.
_ALWAYS_EMULATED = {"build_csr", "sort_batch"}


class Counts(Counter):
    """How often each op ran. Our own kernels and memsets are "fastgraph"."""

    @property
    def sorts(self):
        return sum(self[name] for name in SORTS)

    @property
    def waits(self):
        return sum(self[name] for name in WAITS)


class _Recorder(TorchDispatchMode):
    def __init__(self, counts):
        super().__init__()
        self.counts = counts

    def __torch_dispatch__(self, op, types, arguments=(), keywords=None):
        name = op.overloadpacket.__name__
        if name == "index" and any(i is not None and i.dtype == torch.bool for i in arguments[1]):
            name = "index by a mask"
        elif name == "repeat_interleave" and not (keywords or {}).get("output_size"):
            name = "_local_scalar_dense"
        is_free = op.is_view or name in FREE or op.namespace == "profiler"
        if name in WAITS or not is_free:
            self.counts[name] += 1
        return op(*arguments, **(keywords or {}))


@contextlib.contextmanager
def counting():
    """Yields the `Counts`, which are complete on leaving."""
    emulator, counts, tolist = backends.load("cuda"), Counts(), torch.Tensor.tolist
    before = emulator.launch_count()
    with (
        _Recorder(counts),
        # The library must not notice the recorder, or it would take its path for tracers.
        mock.patch.object(torch._C, "_len_torch_dispatch_stack", lambda: 0),
        mock.patch.object(torch.Tensor, "is_cpu", False),
        mock.patch.object(torch.Tensor, "tolist", lambda x: counts.update(["tolist"]) or tolist(x)),
        mock.patch.object(
            sys.modules["fastgraph.dispatch.primitive"], "_device_type", lambda x: "cuda"
        ),
    ):
        yield counts
    counts["fastgraph"] = emulator.launch_count() - before


class _CountedOnly:
    """The CUDA launchers, with their kernels skipped. The CPU's kernels then fill the outputs."""

    def __init__(self, emulator, cpu):
        self.emulator, self.cpu = emulator, cpu
        self.launch_count = emulator.launch_count

    def __getattr__(self, name):
        launcher = getattr(self.emulator, name)
        if name in _ALWAYS_EMULATED or not hasattr(self.cpu, name):
            return launcher

        def call(*arguments):
            self.emulator.set_skips_kernels(True)
            try:
                result = launcher(*arguments)
            finally:
                self.emulator.set_skips_kernels(False)
            getattr(self.cpu, name)(*arguments)
            return result

        return call


@contextlib.contextmanager
def kernels_on_the_cpu():
    """Makes inputs of any size quick to count. The counts are the same as under full emulation,
    because a launcher decides what to launch from shapes alone.
    """
    best_cpu = next(name for name in backends.CPU_BACKENDS if not backends.why_missing(name))
    load, kernels = backends.load, _CountedOnly(backends.load("cuda"), backends.load(best_cpu))
    with mock.patch.object(
        backends, "load", lambda name: kernels if name == "cuda" else load(name)
    ):
        yield
