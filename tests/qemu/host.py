"""Implements `--qemu PROCESSOR`: CPU kernels run under qemu, and everything else natively."""

import ctypes
import functools
import importlib.util
import io
import pickle
import subprocess
import sys
from pathlib import Path

import torch

from tests.qemu import aarch64

MODULE = "_fastgraph_cpu"


def _x86(model):
    return ["qemu-x86_64", "-cpu", model, sys.executable], importlib.util.find_spec(MODULE).origin


# For each processor, the command that starts Python under qemu, and the module to load.
PROCESSORS = {
    "aarch64": lambda: (aarch64.python(), aarch64.module()),
    "x86-sse2": lambda: _x86("qemu64"),  # nothing from SSSE3 on
    "x86-avx2": lambda: _x86(
        "qemu64,+ssse3,+sse4.1,+sse4.2,+popcnt,+xsave,+avx,+avx2,+fma,+bmi1,+bmi2"
    ),
}


class Guest:
    """A proxy for the CPU module, which forwards each call to `guest.py` under qemu."""

    def __init__(self, python, path):
        command = [*python, "-S", "-P", Path(__file__).with_name("guest.py"), path]
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self.__file__ = str(path)
        self.fingerprint = self.call(None, "__getattribute__", "fingerprint")

    def instruction_sets(self):
        return self.call(None, "instruction_sets")

    def Kernels(self, name, *pool):
        return Kernels(self, name)

    def call(self, owner, name, *arguments):
        storages = {}

        def describe(x):
            if not torch.is_tensor(x):
                return None
            start, size = x.untyped_storage().data_ptr(), x.untyped_storage().nbytes()
            storages[start] = ctypes.string_at(start, size)
            offset = x.storage_offset() * x.element_size()
            return start, offset, str(x.dtype).removeprefix("torch."), tuple(x.shape), x.stride()

        writer = pickle.Pickler(packed := io.BytesIO())
        writer.persistent_id = describe
        writer.dump(arguments)
        request = owner, name, packed.getvalue(), storages, torch.get_num_threads()
        pickle.dump(request, self.process.stdin)
        self.process.stdin.flush()
        if not self.process.stdout.peek(1):
            raise RuntimeError(f"qemu ended with status {self.process.wait()} in {name}")
        result, changed = pickle.load(self.process.stdout)
        for start, content in changed.items():
            ctypes.memmove(start, content, len(content))
        if isinstance(result, Exception):
            raise result
        return result

    def stop(self):
        self.process.communicate()


class Kernels:
    def __init__(self, guest, name):
        vars(self)["call"] = functools.partial(guest.call, name)

    def __getattr__(self, primitive):
        return functools.partial(self.call, primitive)

    def __setattr__(self, name, value):
        self.call("__setattr__", name, value)


def install(processor):
    sys.modules[MODULE] = guest = Guest(*PROCESSORS[processor]())
    return guest
