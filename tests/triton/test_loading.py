import os
import subprocess
import sys
from types import SimpleNamespace

import pytest
import torch

from fastgraph.dispatch import backends


def pretend_triton(version):
    knobs = SimpleNamespace(runtime=SimpleNamespace(interpret=False))
    return SimpleNamespace(__version__=version, knobs=knobs)


@pytest.mark.parametrize(
    ("module", "reason"),
    [
        (None, "triton is not installed"),
        (pretend_triton("3.5.1"), "triton 3.5.1 is too old"),
        (pretend_triton("3.10.0+git1a2b"), "no GPU .TRITON_INTERPRET=1"),
    ],
)
def test_says_why_it_is_missing(monkeypatch, module, reason):
    monkeypatch.setitem(sys.modules, "triton", module)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(backends.BackendError, match=reason):
        backends._load_triton()


@pytest.mark.skipif(os.environ.get("TRITON_INTERPRET") == "1", reason="it takes CPU tensors")
def test_cpu_tensors_are_refused():
    pytest.importorskip("triton")
    from fastgraph.dispatch import triton_backend

    x, ptr = torch.ones(1, 2), torch.tensor([0, 1], dtype=torch.int32)
    with pytest.raises(ValueError, match="takes GPU tensors, got one on the CPU"):
        triton_backend.row_max(ptr, ptr[:1], ptr[:1], None, False, x, x, x)


def test_importing_fastgraph_does_not_import_triton():
    code = "import sys, fastgraph; assert 'triton' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_forcing_triton_on_a_gpu_machine_keeps_cpu_tensors_on_the_cpu():
    pytest.importorskip("triton")
    code = (
        "import torch, fastgraph as fg; torch.cuda.is_available = lambda: True\n"
        "x = torch.randn(9, 4).half(); assert fg.knn(x, x, 2).shape == (2, 18)\n"
        "assert fg.backend('cpu') != 'triton' and fg.backend('cuda') == 'triton'"
    )
    forced = os.environ | {"FASTGRAPH_BACKEND": "triton"}
    subprocess.run([sys.executable, "-c", code], check=True, env=forced)
