"""What `pip install` builds with nvcc."""

import re
import subprocess
import sys
from unittest import mock

import pytest

from tests.cuda import builds


@pytest.fixture(scope="module")
def built(request):
    if "cuda" not in (request.config.getoption("backend") or ()):
        pytest.skip("takes a minute: ask for it with --backend cuda")
    if reason := builds.why_no_toolkit():
        pytest.skip(reason)
    with mock.patch.dict("os.environ", TORCH_CUDA_ARCH_LIST=""):
        return builds.with_nvcc()


def test_no_kernel_spills_or_has_an_array_in_local_memory(built):
    report = r"entry function '(\S+)' for '(\S+)'.*?(\d+) bytes stack frame"
    kernels = re.findall(report, built[1], re.DOTALL)
    assert {card for _, card, _ in kernels} == {"sm_80", "sm_90"}
    for name in ("Step", "Dots", "RowMax", "Attend", "Targets", "Sources", "filter", "descend"):
        assert any(name in kernel for kernel, _, _ in kernels)
    assert [kernel for kernel in kernels if kernel[2] != "0"] == []


def test_it_compiles_without_a_warning(built):
    assert "warning" not in built[1]


def test_the_module_loads_with_no_driver_and_links_neither_torch_nor_cudart(built):
    show = "import _fastgraph_cuda as m; print(m.architectures, m.has_ptx, m.driver_version() >= 0)"
    shown = subprocess.check_output([sys.executable, "-c", show], cwd=built[0].parent, text=True)
    assert shown.strip() == "(80, 90) True True"
    libraries = subprocess.check_output(["ldd", built[0]], text=True)
    assert not re.search(r"lib(torch|c10|cuda)", libraries)


@pytest.mark.parametrize(
    ("listed", "expected"),
    [
        ("", ([80, 90], True)),
        ("9.0a", ([90], False)),
        ("7.5;8.6 12.0+PTX", ([86, 120], True)),
        ("Turing;Hopper", ([90], False)),
        ("7.0", ([], False)),
    ],
)
def test_the_architecture_list(monkeypatch, listed, expected):
    monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", listed)
    assert builds.setup()["cuda_architectures"]() == expected


def test_an_unknown_architecture_stops_the_install(monkeypatch):
    monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", "sm_90")
    with pytest.raises(SystemExit, match=r"must list cards such as .*, got 'sm_90'"):
        builds.setup()["cuda_architectures"]()


def test_the_environment_variable_skips_the_module(monkeypatch):
    monkeypatch.setenv("FASTGRAPH_BUILD_CUDA", "0")
    assert not builds.setup()["builds_cuda"]()
