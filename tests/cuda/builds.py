"""Builds the CUDA sources for the tests: with nvcc as an install does, and with g++ to emulate."""

import functools
import os
import platform
import re
import runpy
import shutil
import subprocess
import sys
import zlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

from filelock import FileLock

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent.parent
CACHE = ROOT / "build" / "cuda-tests"
LIBRARY = "_fastgraph_cuda.so"
SANITIZERS = ["-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all"]
CCACHE = ["ccache"] if shutil.which("ccache") else []


@functools.cache
def setup():
    """The names in setup.py, which builds nothing when setuptools is a mock."""
    stand_in = mock.Mock(build_ext=object)
    modules = dict.fromkeys(["setuptools", "setuptools.command.build_ext"], stand_in)
    with mock.patch.dict(sys.modules, modules):
        return runpy.run_path(str(ROOT / "setup.py"))


def with_toolkit():
    """FASTGRAPH_BUILD_CUDA=0 only applies to installs, and must not make these checks skip."""
    return mock.patch.dict(os.environ, FASTGRAPH_BUILD_CUDA="1")


def why_no_toolkit():
    with with_toolkit():
        found = setup()["builds_cuda"]()
    return None if found else "the CUDA toolkit (nvcc 12 or newer) is absent"


def why_no_emulator():
    if platform.machine() != "x86_64" or shutil.which("g++") is None:
        return "the CUDA emulator needs g++ on x86-64"
    return why_no_toolkit()


def _run(command):
    done = subprocess.run(command, capture_output=True, text=True, cwd=ROOT)
    if done.returncode:
        raise RuntimeError(f"{' '.join(command)}\n{done.stdout}{done.stderr}")
    return done.stdout + done.stderr


def _make(out, command, inputs):
    """Runs the command unless it has run on these inputs before, and returns what it printed."""
    key = zlib.crc32(b"".join([" ".join(command).encode(), *(p.read_bytes() for p in inputs)]))
    log = out.with_suffix(".log")
    out.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(out.with_suffix(".lock")):
        if not (out.exists() and log.exists() and log.read_text().startswith(f"{key}\n")):
            log.write_text(f"{key}\n{_run(command)}")
        return log.read_text()


def _included(source):
    """The file, and the project's headers that it includes, directly or not."""
    found, waiting = set(), [source]
    while waiting:
        path = waiting.pop().resolve()
        if path.is_file() and path not in found:
            found.add(path)
            names = re.findall(r'^#include "(.+)"', path.read_text(), re.MULTILINE)
            waiting += [path.parent / name for name in names]
    return found


def _build(jobs, link):
    def compile_one(job):
        out, command = job
        source = Path(command[command.index("-c") + 1])
        return _make(out, command, sorted(_included(source) | _included(HERE / "emulator.h")))

    with ThreadPoolExecutor(int(os.environ.get("MAX_JOBS", len(os.sched_getaffinity(0))))) as pool:
        logs = list(pool.map(compile_one, jobs))
    _make(*link, [out for out, _ in jobs])
    return "".join(logs)


def with_nvcc():
    """The module that `pip install` would build, and the assembler's report on its kernels."""
    with with_toolkit():
        jobs, link = setup()["cuda_jobs"](CACHE / "nvcc", CACHE / "nvcc" / LIBRARY)
        nvcc = setup()["find_nvcc"]()
    jobs = [(out, [*c, "--resource-usage"] if c[0] == nvcc else c) for out, c in jobs]
    return link[0], _build(jobs, link)


def emulated(planted=None):
    """The module under emulation. `planted` is an edited copy of a source, in a copy of csrc."""
    with with_toolkit():
        includes = setup()["cuda_toolkit"](setup()["find_nvcc"]())[1]
    start = [*CCACHE, "g++", "-std=c++17", "-fPIC", "-fvisibility=hidden", "-ffp-contract=off"]
    start += [*includes, "-fno-strict-aliasing", "-x", "c++"]
    kernel = [*start, "-include", str(HERE / "emulator.h"), "-Og", "-g1", *SANITIZERS]
    # The real fingerprint would rebuild the binding, the slowest file, after any change.
    flags = setup()["binding_flags"]("_fastgraph_cuda")
    binding = [*start, *(f for f in flags if "FINGERPRINT" not in f), "-DFG_FINGERPRINT=0u"]
    binding += ["-include", str(HERE / "emulator.h"), "-DFG_ARCHITECTURES=80", "-DFG_PTX=0"]
    commands = dict.fromkeys(sorted(ROOT.glob("csrc/*/cuda*.cu")), kernel)
    commands |= {ROOT / "csrc" / "cuda_module.cu": binding, HERE / "emulator.cpp": [*start, "-O2"]}

    jobs, folder = [], CACHE / "emulated"
    for source, command in commands.items():
        out = folder / f"{source.parent.name}_{source.stem}.o"
        if planted and planted.parts[-2:] == source.parts[-2:]:
            source, out = planted, planted.with_suffix(".o")
        jobs.append((out, [*command, "-c", str(source), "-o", str(out)]))
    target = (planted.parent if planted else folder) / LIBRARY
    link = ["g++", "-shared", *SANITIZERS, *(str(out) for out, _ in jobs), "-o", str(target)]
    _build(jobs, (target, link))
    return target


def sanitizer_environment():
    """ASan must load before Python does, and libstdc++ with it, so that it can see exceptions."""
    names = ("libasan.so", "libstdc++.so")
    return {
        "LD_PRELOAD": " ".join(_run(["g++", f"-print-file-name={n}"]).strip() for n in names),
        "ASAN_OPTIONS": "detect_leaks=0:detect_stack_use_after_return=0:malloc_context_size=0",
    }
