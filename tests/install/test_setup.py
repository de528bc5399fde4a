"""What setup.py says when a tool is missing, and which tools it picks."""

import shutil
import sys
import sysconfig
from pathlib import Path

import pytest

from tests.cuda import builds


@pytest.fixture
def setup(monkeypatch):
    names = builds.setup()
    for variable in ("CXX", "CXXFLAGS", "NVCC_CCBIN", "CUDA_HOME", "FASTGRAPH_BUILD_CUDA"):
        monkeypatch.delenv(variable, raising=False)
    return names


@pytest.fixture
def only(monkeypatch, tmp_path):
    """Makes PATH contain only programs of these names, each of which runs `script`."""

    def make(*names, script=""):
        monkeypatch.setenv("PATH", str(tmp_path))
        for name in names:
            (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
            (tmp_path / name).chmod(0o755)

    return make


@pytest.mark.parametrize(("programs", "step"), [([], "check_tools"), (["nvcc"], "builds_cuda")])
def test_no_compiler(setup, only, monkeypatch, programs, step):
    monkeypatch.setattr(sys, "platform", "linux")
    only(*programs)
    with pytest.raises(SystemExit, match=r"needs a C\+\+17 compiler.*`apt install g\+\+`"):
        setup[step]()


def test_a_compiler_that_was_asked_for_is_not_replaced(setup, only, monkeypatch):
    only("clang++")
    assert setup["compiler"]() == ["clang++"]
    monkeypatch.setenv("CXX", "g++-99")
    with pytest.raises(SystemExit, match=r"CXX names g\+\+-99, which was not found"):
        setup["compiler"]()


def test_a_compiler_that_is_too_old(setup, only):
    only("c++", script="echo no such builtin >&2; exit 1")
    with pytest.raises(SystemExit, match=r"builtin\nc\+\+ cannot build fastgraph. Install GCC 12"):
        setup["check_tools"]()


def test_no_python_headers(setup, only, monkeypatch, tmp_path):
    only("c++")
    monkeypatch.setattr(sysconfig, "get_path", lambda name: str(tmp_path))
    with pytest.raises(SystemExit, match=r"Python's headers.*`apt install python3\.\d+-dev`"):
        setup["check_tools"]()


def test_another_processor(setup, monkeypatch):
    monkeypatch.setattr("platform.machine", lambda: "riscv64")
    with pytest.raises(SystemExit, match=r"x86-64 or ARM64, and this is \w+ on riscv64"):
        setup["check_tools"]()


@pytest.mark.parametrize("cxx", ["g++", "ccache g++", "g++ -m64", "ccache g++ -B /"])
def test_nvcc_gets_the_compiler_alone(setup, only, monkeypatch, cxx):
    only("ccache", "g++")
    monkeypatch.setenv("CXX", cxx)
    assert setup["host_compiler"]() == ["-ccbin", "g++"]


def test_without_nvcc_only_the_cpu_module_is_built(setup, monkeypatch):
    monkeypatch.setattr(shutil, "which", lambda name: None if "nvcc" in name else name)
    assert not setup["builds_cuda"]()


def test_an_earlier_builds_cuda_module_stays_out_of_the_wheel(setup, only, monkeypatch, tmp_path):
    only("c++")
    command = setup["BuildWithNinja"]
    monkeypatch.delitem(command.build_extensions.__globals__["MODULES"], setup["CUDA"], False)

    class Setuptools:
        def get_ext_fullpath(self, name):
            return str(tmp_path / f"{name}.so")

        def build_extensions(self):
            Path(self.get_ext_fullpath(setup["CPU"])).touch()

    (tmp_path / "_fastgraph_cuda.so").touch()
    type("Build", (command, Setuptools), {})().build_extensions()
    assert [path.name for path in tmp_path.glob("*.so")] == ["_fastgraph_cpu.so"]
