"""Compiles the kernels that a launcher would start, without a GPU."""

import contextlib
import re
import subprocess
import tempfile
from typing import NamedTuple
from unittest import mock

import triton
from triton.backends.compiler import GPUTarget
from triton.runtime import JITFunction

TARGETS = {
    "sm_80": GPUTarget("cuda", 80, 32),
    "sm_90": GPUTarget("cuda", 90, 32),
    "gfx942": GPUTarget("hip", "gfx942", 64),
}
# Bytes for one program. sm_86 and sm_89 run sm_80's code with less shared memory, so their limit is
# used for it.
SHARED_MEMORY = {"sm_80": 99 << 10, "sm_90": 227 << 10, "gfx942": 64 << 10}


class Compiled(NamedTuple):
    name: str
    shared: int  # bytes
    registers: int  # of a thread
    spilled: int  # bytes of a thread
    assembly: str


class _Driver:
    """A fake driver. Its device is named after the target, to avoid a real GPU's kernel cache."""

    def __init__(self, target):
        self.get_current_device = lambda: target
        self.get_current_target = lambda: TARGETS[target]
        self.get_current_stream = lambda device: 0


def _describe(kernel):
    if "cubin" in kernel.asm:
        with tempfile.NamedTemporaryFile() as file:
            file.write(kernel.asm["cubin"])
            file.flush()
            command = [triton.knobs.nvidia.cuobjdump.path, "--dump-resource-usage", file.name]
            report = subprocess.check_output(command, text=True)
        assembly, fields = kernel.asm["ptx"], ("REG:", "STACK:")
    else:
        assembly = report = kernel.asm["amdgcn"]
        fields = (r"\.vgpr_count:", r"\.private_segment_fixed_size:")
    registers, spilled = (int(re.search(rf"{field}\s*(\d+)", report)[1]) for field in fields)
    return Compiled(kernel.name, kernel.metadata.shared, registers, spilled, assembly)


@contextlib.contextmanager
def compiling(target):
    """Makes launches only compile their kernels. Yields the list that collects those kernels."""
    kernels, seen, run = [], set(), JITFunction.run

    def compile_only(self, *arguments, warmup, **options):
        kernel = run(self, *arguments, warmup=True, **options)
        if kernel.hash not in seen:
            seen.add(kernel.hash)
            kernels.append(_describe(kernel))

    with (
        mock.patch.object(triton.runtime.driver, "_active", _Driver(target)),
        mock.patch("torch.version.hip", "7.0" if TARGETS[target].backend == "hip" else None),
        mock.patch.object(JITFunction, "run", compile_only),
    ):
        yield kernels
