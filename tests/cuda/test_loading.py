"""Loading the CUDA back end and choosing its device, with mocks in place of real machines."""

from types import SimpleNamespace
from unittest import mock

import pytest
import torch

from fastgraph.dispatch import backends, cuda
from tests.cuda import emulation


@pytest.mark.parametrize(
    ("machine", "reason"),
    [
        ({}, None),
        ({"card": (8, 9)}, None),
        ({"card": (12, 0)}, None),
        ({"driver": 13000, "toolkit": 13020}, None),
        ({"hip": "7.0"}, "ROCm"),
        ({"built": False}, "not built: put nvcc"),
        ({"gpu": False}, "sees no GPU"),
        ({"card": (7, 5)}, "compute capability is 7.5, and 8.0 is needed"),
        ({"card": (12, 0), "ptx": False}, "TORCH_CUDA_ARCH_LIST=12.0"),
        ({"card": (8, 0), "cards": (86, 90)}, "TORCH_CUDA_ARCH_LIST=8.0"),
        ({"driver": 12080}, "supports CUDA 12.8, and the kernels were built with 13.0"),
        ({"card": (12, 0), "toolkit": 13020}, "driver is too old"),
    ],
)
def test_reasons(monkeypatch, machine, reason):
    usual = {"hip": None, "built": True, "gpu": True, "card": (9, 0), "driver": 13000}
    m = SimpleNamespace(**usual | {"cards": (80, 90), "ptx": True, "toolkit": 13000} | machine)
    monkeypatch.setattr(torch.version, "hip", m.hip)
    monkeypatch.setattr(cuda, "MODULE", "math" if m.built else "_fastgraph_absent")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: m.gpu)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda: m.card)
    module = SimpleNamespace(architectures=m.cards, has_ptx=m.ptx, toolkit_version=m.toolkit)
    module.driver_version = lambda: m.driver
    found = cuda.why_unusable(lambda: module)
    assert found is None if reason is None else reason in found


def test_torch_switches_the_device_for_each_call_even_one_that_fails(request, backend):
    """cudaSetDevice would create a context on the device that it goes back to."""
    if backend.name != "cuda" or not emulation.requested(request.config):
        pytest.skip("needs the CUDA emulator")
    runtime = mock.Mock(wraps=emulation.HostRuntime(), host_memory=True)
    runtime.enter_device.return_value = 7
    runtime.allocate.side_effect = MemoryError
    kernels, index = backends.load("cuda").module.Kernels(runtime), torch.zeros(3000).long()
    with pytest.raises(MemoryError):
        kernels.build_csr(index, index, 1, index[:2].int(), index.int(), index.int(), None)
    names = [name for name, *_ in runtime.mock_calls]
    assert names == ["enter_device", "stream", "allocate", "leave_device"]
    runtime.leave_device.assert_called_once_with(7)


def test_a_graph_is_built_on_the_cpu_whichever_gpu_back_end_is_forced(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(backends, "load", lambda name: mock.Mock())
    serving = backends._backend_with_kernel.__wrapped__
    assert serving("build_csr", "cpu", torch.int64, "triton") in backends.CPU_BACKENDS
    assert serving("build_csr", "cuda", torch.int64, "triton") == "triton"
