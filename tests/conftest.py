"""Shared fixtures and options. A test that takes `backend` runs once on each back end.

By default those are the back ends that this machine runs natively. `--backend NAME` picks others.
"""

import contextlib
import os
from pathlib import Path
from typing import NamedTuple

import hypothesis
import pytest
import torch

from fastgraph.dispatch import backends
from tests.cuda import emulation
from tests.cuda.pretend import pretended_gpu
from tests.qemu import host as qemu
from tests.triton import interpreter

hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=25,
    suppress_health_check=list(hypothesis.HealthCheck),
)
hypothesis.settings.load_profile("seeded")


class Backend(NamedTuple):
    name: str
    device: str
    emulated: bool  # GPU kernels run on the CPU, thousands of times slower: keep inputs tiny

    @property
    def dtypes(self):
        """The types that this back end's own kernels compute in."""
        if self.name in backends.GPU_BACKENDS:
            return torch.float32, torch.float16, torch.bfloat16
        return torch.float32, torch.float64


def pytest_addoption(parser):
    parser.addoption("--backend", action="append", choices=backends.BACKENDS)
    parser.addoption(
        "--tiny", action="store_true", help="use the tiny inputs meant for emulated GPUs"
    )
    parser.addoption("--examples", type=int, help="examples per property test (default 25)")
    parser.addoption("--thread-order", choices=emulation.ORDERS, default="shuffled")
    parser.addoption(
        "--pretend-gpu", action="store_true", help="under emulation, refuse to mix devices"
    )
    parser.addoption("--qemu", choices=qemu.PROCESSORS, help="emulate this processor with qemu")
    parser.addoption("--install", action="store_true", help="try each way of installing")


def pytest_configure(config):
    if examples := config.getoption("examples"):
        hypothesis.settings.register_profile("fewer", hypothesis.settings(), max_examples=examples)
        hypothesis.settings.load_profile("fewer")
    if emulation.requested(config):
        emulation.install(config)
    if processor := config.getoption("qemu"):
        config.add_cleanup(qemu.install(processor).stop)


def pytest_sessionstart(session):
    if "triton" in (session.config.getoption("backend") or ()) and not torch.cuda.is_available():
        interpreter.install()


def pytest_generate_tests(metafunc):
    if "backend" in metafunc.fixturenames:
        native = backends.CPU_BACKENDS + (
            backends.GPU_BACKENDS if torch.cuda.is_available() else ()
        )
        names = metafunc.config.getoption("backend") or [
            name for name in (*native, "reference") if backends.why_missing(name) is None
        ]
        metafunc.parametrize("backend", names, indirect=True)


@pytest.fixture
def backend(request, monkeypatch):
    name = request.param
    monkeypatch.setenv("FASTGRAPH_BACKEND", name)
    for_gpu = name in backends.GPU_BACKENDS
    device = "cuda" if for_gpu and torch.cuda.is_available() else "cpu"
    emulated = for_gpu and device == "cpu"
    pretends = emulated and request.config.getoption("pretend_gpu")
    with pretended_gpu() if pretends else contextlib.nullcontext(device) as device:
        yield Backend(name, device, emulated or request.config.getoption("tiny"))


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture
def unwritten_is_nan(monkeypatch):
    """Fills new tensors with NaN or a huge index, so a value that no kernel writes is caught."""

    def poisoned(allocate):
        def call(*args, **kwargs):
            out = allocate(*args, **kwargs)
            return out.fill_(torch.nan if out.is_floating_point() else torch.iinfo(out.dtype).max)

        return call

    monkeypatch.setattr(torch.Tensor, "new_empty", poisoned(torch.Tensor.new_empty))
    monkeypatch.setattr(torch, "empty_like", poisoned(torch.empty_like))


@pytest.fixture
def no_product_is_tiny(monkeypatch):
    """Sends small dense products to the kernel too."""
    monkeypatch.setattr("fastgraph.ops.dense.products._TINY", 0)


@pytest.fixture
def data_folder():
    """The folder of real recordings and graphs, which are not in the repository."""
    if not os.environ.get("FASTGRAPH_DATA"):
        pytest.skip("FASTGRAPH_DATA is not set")
    return Path(os.environ["FASTGRAPH_DATA"])
