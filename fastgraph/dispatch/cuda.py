"""The Python side of the CUDA back end: compatibility checks, and torch services for launchers."""

import importlib.util
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

MODULE = "_fastgraph_cuda"
_REINSTALL = "and run `pip install .` in the fastgraph checkout"


class Runtime:
    """The torch functions that the CUDA launchers call back into.

    Scratch memory comes from torch's allocator, so it works with CUDA graph capture and counts
    toward torch's memory limits.
    """

    host_memory = False

    def enter_device(self, device: int) -> int:
        """Makes `device` the current device, and returns the previous one."""
        return torch.cuda._exchange_device(device)

    def leave_device(self, previous: int) -> None:
        """Goes back to `previous`, without creating a context there if it has none."""
        torch.cuda._maybe_exchange_device(previous)

    def stream(self, device: int) -> int:
        return torch._C._cuda_getCurrentRawStream(device)

    def allocate(self, size: int, device: int) -> Tensor:
        return torch.empty(size, dtype=torch.uint8, device=torch.device("cuda", device))

    def argsort(self, keys: Tensor) -> Tensor:
        """The stable sort order of int64 keys, which are in a buffer from `allocate`."""
        return keys.view(torch.int64).argsort(stable=True)

    def sort(self, keys: Tensor) -> tuple[Tensor, Tensor]:
        """Stably sorts int32 keys in a buffer from `allocate`. Returns the keys and their order."""
        return keys.view(torch.int32).sort(stable=True)

    def running_sum(self, counts: Tensor) -> None:
        counts.view(torch.int32).cumsum_(0)


def _version(number: int) -> str:
    return f"{number // 1000}.{number % 1000 // 10}"


def why_unusable(load_module: Callable[[], Any]) -> str | None:
    """Why the CUDA kernels cannot run on the current GPU, or None. No kernel is launched."""
    if torch.version.hip:
        return "this torch is built for ROCm, which needs the triton back end"
    if importlib.util.find_spec(MODULE) is None:
        return f"not built: put nvcc 12 or newer on PATH, {_REINSTALL}"
    module = load_module()
    if not torch.cuda.is_available():
        return "built, but torch sees no GPU"

    major, minor = torch.cuda.get_device_capability()
    if major < 8:
        return f"the GPU is too old: its compute capability is {major}.{minor}, and 8.0 is needed"
    card = 10 * major + minor
    native = any(built // 10 == major and built <= card for built in module.architectures)
    if not native and not (module.has_ptx and min(module.architectures) <= card):
        return f"not built for this GPU: set TORCH_CUDA_ARCH_LIST={major}.{minor}, {_REINSTALL}"

    # Machine code runs on any driver of its major version. PTX needs one as new as the toolkit.
    driver, toolkit = module.driver_version(), module.toolkit_version
    if driver < (toolkit // 1000 * 1000 if native else toolkit):
        return (
            f"the driver is too old: it supports CUDA {_version(driver)}, and the kernels were "
            f"built with {_version(toolkit)}. Update it, or use an older nvcc {_REINSTALL}"
        )
    return None
