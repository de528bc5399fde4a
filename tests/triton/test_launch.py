"""A repeated launch skips Triton's look-up, but starts the same code with the same arguments."""

import inspect
import os
from itertools import product
from types import SimpleNamespace
from unittest import mock

import pytest
import torch

if os.environ.get("TRITON_INTERPRET") == "1":
    pytest.skip("a process that interprets kernels cannot compile them", allow_module_level=True)
triton = pytest.importorskip("triton")

import triton.language as tl  # noqa: E402
from triton.compiler import CompiledKernel  # noqa: E402

from fastgraph.dispatch.triton_launch import _variants, launch  # noqa: E402
from tests.triton.compiler import TARGETS  # noqa: E402
from tests.triton.test_compile import NODES, ON_ALL_TARGETS, ON_HOPPER  # noqa: E402


@triton.jit
def fill(out, pair, count, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    tl.store(out + at, pair[0], at < count)


@pytest.fixture
def started():
    """A driver that starts nothing. Yields its list of (compiled kernel, grid, arguments)."""
    calls = []

    def launcher(source, metadata):
        return lambda *given: calls.append((metadata.hash, given[:3], given[9:]))

    driver = SimpleNamespace(
        get_current_device=lambda: "no device",
        get_current_stream=lambda device: 0,
        get_current_target=lambda: TARGETS["sm_90"],
        launcher_cls=launcher,
        utils=mock.Mock(
            load_binary=lambda *_: (1, 1, 32, 0, 1024),
            get_device_properties=lambda device: {"max_shared_mem": 1 << 16},
        ),
    )
    with (
        mock.patch.object(triton.runtime.driver, "_active", driver),
        mock.patch.object(torch.Tensor, "is_cpu", False),
        mock.patch("torch.version.hip", None),
    ):
        yield calls
        fill.device_caches.clear()
        _variants.pop(id(fill))


def test_each_launch_matches_tritons_own(started):
    x = torch.empty(64)
    cases = [(x, (0.5, None), count, 16) for count in (3, 5, 1, 32, 48, 2**31)]
    cases += [(out, (1.5, None), 3, 16) for out in (x[1:], x[4:], x.half())]
    cases += [(x, (2, None), 3, 16), (x, (0.5, x), 3, 16), (x, (0.5, None), 3, 32)]
    for programs, (*arguments, block) in product((1, 7), cases):
        launch(fill, programs, x, *arguments, BLOCK=block)
        fill[(programs,)](*arguments, BLOCK=block, enable_fp_fusion=True)
        assert started[-1] == started[-2]
    with mock.patch.object(triton.JITFunction, "run", side_effect=AssertionError):
        launch(fill, 2, x, x[8:], (2.5, None), 7, BLOCK=16)
    assert started[-1][0] == started[0][0]


def test_every_kernel_of_the_library_skips_the_look_up_when_repeated():
    """Nothing is compiled here. Each launch only records its arguments, in the kernel's order."""
    looked_up, calls = [], []

    def described(x):
        if isinstance(x, torch.Tensor):
            return x.dtype, x.shape
        return [described(item) for item in x] if isinstance(x, (tuple, list)) else x

    def look_up(kernel, *arguments, grid, warmup, **keywords):
        def start(*given):
            calls.append((kernel.__name__, described(given)))

        named = {name: value for name, value in keywords.items() if name in kernel.arg_names}
        start(*inspect.signature(kernel.fn).bind(*arguments, **named).args)
        looked_up.append(kernel.__name__)
        compiled = mock.MagicMock(spec=CompiledKernel)
        compiled.__getitem__.return_value = start
        return compiled

    def launch_all():
        looked_up.clear(), calls.clear()
        for launcher, *shape in ON_ALL_TARGETS + ON_HOPPER:
            launcher(NODES, *shape)
        return calls.copy()

    with (
        mock.patch.object(triton.JITFunction, "run", look_up),
        mock.patch.dict(_variants, clear=True),
        mock.patch("torch.version.hip", None),
    ):
        first, again = launch_all(), launch_all()
    assert first and again == first
    assert not looked_up
