"""The module picks the kernels that an emulated processor can run."""

import subprocess
import sys

import pytest

import fastgraph as fg

BEST = {"aarch64": "neon", "x86-sse2": "sse2", "x86-avx2": "avx2"}

LAYERS = """
import os, torch, fastgraph as fg
torch.manual_seed(0)
x = torch.randn(200, 12, dtype=torch.float64, requires_grad=True)
cheb, gat = fg.nn.ChebConv(12, 40, 3).double(), fg.nn.GATConv(40, 4, heads=3).double()

def run():
    graph = fg.topk_graph(x, 5)
    out = gat(cheb(x, graph), graph)
    return out, *torch.autograd.grad(out.square().sum(), x)

print(fg.backend())
got = run()
os.environ["FASTGRAPH_BACKEND"] = "reference"
torch.testing.assert_close(got, run())
"""


@pytest.fixture
def processor(request):
    return request.config.getoption("qemu") or pytest.skip("ask for it with --qemu")


def test_the_best_kernels_are_picked(processor):
    assert fg.backend() == BEST[processor]


def test_with_torch_itself_on_a_processor_without_avx(processor):
    if processor != "x86-sse2":
        pytest.skip("runs with --qemu x86-sse2")
    command = ["qemu-x86_64", "-cpu", "Nehalem", sys.executable, "-c", LAYERS]  # NumPy's minimum
    assert subprocess.check_output(command, text=True).split() == ["sse2"]
