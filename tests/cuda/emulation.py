"""Makes `--backend cuda` run the real kernels on CPU tensors, under ASan and UBSan."""

import ctypes
import importlib.util
import os
import sys

import pytest
import torch

from fastgraph.dispatch import backends, cuda
from tests.cuda import builds

ORDERS = {"ascending": 0, "descending": 1, "shuffled": 2}


class HostRuntime(cuda.Runtime):
    host_memory = True

    def enter_device(self, device):
        return -1

    def leave_device(self, previous):
        pass

    def stream(self, device):
        return 0

    def allocate(self, size, device):
        memory = torch.empty(size, dtype=torch.uint8)
        ctypes.memset(memory.data_ptr(), 0xFF, size)  # NaN or -1, set without a torch op to count
        return memory


class Emulator:
    """The kernels of an emulated build, and the emulator's settings."""

    def __init__(self, path):
        # A name of its own, because pybind11 returns any module that it has loaded under this one.
        spec = importlib.util.spec_from_file_location(f"{path.parent.name}.{cuda.MODULE}", path)
        self.module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(self.module)
        self.settings = ctypes.CDLL(str(path))
        self.kernels = self.module.Kernels(HostRuntime())

    def __getattr__(self, primitive):
        return getattr(self.kernels, primitive)

    def set_order(self, name):
        self.settings.set_thread_order(ORDERS[name])

    def set_multiprocessors(self, count):
        self.settings.set_multiprocessors(count)

    def set_skips_kernels(self, skips):
        """Whether launches are only checked and counted, which leaves their outputs unwritten."""
        self.settings.set_skips_kernels(int(skips))

    def launch_count(self):
        return self.settings.launch_count()

    def serve(self):
        backends._load_cuda = lambda: self
        backends.load.cache_clear()


def requested(config):
    return "cuda" in (config.getoption("backend") or ()) and not torch.cuda.is_available()


def install(config):
    """Builds the emulated module, and starts pytest again if the sanitizers are not loaded yet."""
    if reason := builds.why_no_emulator():
        pytest.exit(f"skipped: {reason}", returncode=0)
    preloaded = "libasan" in os.environ.pop("LD_PRELOAD", "")  # child processes run without it
    path = builds.emulated()
    if not preloaded:
        config.pluginmanager.getplugin("capturemanager").stop_global_capturing()
        # A sanitizer writes its report to the descriptor, and aborts before pytest could show it.
        command = [sys.executable, "-m", "pytest", "--capture=sys", *config.invocation_params.args]
        os.execve(sys.executable, command, os.environ | builds.sanitizer_environment())
    emulator = Emulator(path)
    emulator.set_order(config.getoption("thread_order"))
    emulator.serve()
