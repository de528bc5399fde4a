"""Tests specific to the CPU module: threads, the bindings' checks, and loading."""

import shutil
import subprocess
import sys

import pytest
import torch

import fastgraph as fg
from fastgraph.dispatch import backends, sources
from tests.graphs import awkward_edges


@pytest.fixture
def kernels(backend):
    if backend.name not in backends.CPU_BACKENDS:
        pytest.skip("not a CPU back end")
    return backends.load(backend.name)


@pytest.fixture
def restore_threads():
    count = torch.get_num_threads()
    yield
    torch.set_num_threads(count)


def run_all_kernels():
    """Runs each kernel on inputs large enough to be split between threads."""
    torch.manual_seed(0)
    x = torch.randn(6000, 20, requires_grad=True)
    graph = fg.Graph(awkward_edges(6000, 6000, 60_000, hub=9000), num_nodes=6000)
    weight = torch.rand(graph.num_edges, requires_grad=True)
    values, scores, att = (
        torch.randn(s, requires_grad=True) for s in [(6000, 3, 7), (6000, 3), (3, 7)]
    )
    dense = fg.nn.Linear(20, 33)
    outputs = [
        fg.topk_neighbors(x, 5, "dot").score,
        fg.topk_neighbors(x[:, :2], 5, "euclidean").score,
        fg.topk_neighbors(x[:1100].repeat(1, 4), 2, "euclidean").score,
        fg.topk_neighbors(x, 5, batch=torch.arange(6000).sqrt().long()).score,
        fg.chebyshev_basis(x, graph, 3, edge_weight=weight),
        fg.gat_attention(values, scores, scores, graph, dropout=0.3, self_loops=True),
        fg.gatv2_attention(values, values, att, graph),
        dense(x),
        fg.batch_norm_relu(x, torch.nn.BatchNorm1d(20), 3),
        fg.batch_norm_relu(x.repeat(1, 5), torch.nn.BatchNorm1d(100)),
    ]
    leaves = [x, weight, values, scores, att, *dense.parameters()]
    grads = torch.autograd.grad(outputs, leaves, [y.detach() for y in outputs])
    return [*outputs, *grads, fg.knn(x, x[:3], 4), *graph.incoming[:3]]


@pytest.mark.usefixtures("kernels", "restore_threads")
def test_the_same_bits_on_any_number_of_threads():
    torch.set_num_threads(1)
    first = run_all_kernels()
    for threads in (2, 5):
        torch.set_num_threads(threads)
        for got, want in zip(run_all_kernels(), first, strict=True):
            assert torch.equal(got, want)


def test_a_kernel_refuses_arrays_that_do_not_fit(kernels):
    ptr, col, edge, _ = fg.Graph(awkward_edges(4, 4, 6), num_nodes=4).incoming
    x, out = torch.ones(2, 4, 3)
    for bad in (torch.ones(3, 3), out.double(), torch.ones(3, 4).T):
        with pytest.raises(ValueError, match="row_max: ties"):
            kernels.row_max(ptr, col, edge, None, False, x, out, bad)
    with pytest.raises(TypeError):
        kernels.row_max(ptr, col, edge, None, False, x, out, [1.0])


def test_a_missing_or_stale_extension_names_the_fix(monkeypatch):
    monkeypatch.setattr(sources, "fingerprint", lambda module: -1)
    with pytest.raises(backends.BackendError, match=r"other sources: run `pip install (-e )?\.`"):
        backends._extension("_fastgraph_cpu")
    monkeypatch.setitem(sys.modules, "_fastgraph_cpu", None)
    with pytest.raises(backends.BackendError, match=r"cannot be imported.*`pip install \.`"):
        backends._extension("_fastgraph_cpu")


def test_an_unknown_back_end_is_refused(monkeypatch):
    monkeypatch.setenv("FASTGRAPH_BACKEND", "avx3")
    with pytest.raises(ValueError, match="FASTGRAPH_BACKEND must be one of"):
        fg.backend()


def test_the_report_names_every_back_end(capsys):
    from fastgraph.__main__ import main

    assert main() == 0
    report = capsys.readouterr().out
    assert f"cpu tensors are served by {fg.backend()}" in report
    assert all(f"\n{name} " in report for name in backends.BACKENDS)


@pytest.mark.skipif(not shutil.which("readelf"), reason="needs binutils")
def test_the_extension_does_not_link_torch():
    path = backends._extension("_fastgraph_cpu").__file__
    needed = subprocess.check_output(["readelf", "--dynamic", path], text=True)
    assert "libc.so" in needed and "libtorch" not in needed and "libc10" not in needed
