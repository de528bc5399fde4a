"""Unpacks Debian's Python for ARM64 under `build/`, and builds the CPU module with it."""

import importlib.util
import os
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
CACHE = ROOT / "build" / "aarch64"
SYSTEM = CACHE / "system"


def _unpack_python():
    """Runs apt with a private state directory, so it needs no root and installs nothing."""
    for folder in ("lists/partial", "archives/partial"):
        (CACHE / folder).mkdir(parents=True, exist_ok=True)
    settings = ["APT::Architecture=arm64", "APT::Architectures=arm64", "Debug::NoLocking=1"]
    settings += [f"Dir::State={CACHE}", f"Dir::Cache={CACHE}", f"Dir::State::status={os.devnull}"]
    apt = ["apt-get", "-qq", *(f"-o{setting}" for setting in settings)]
    subprocess.run([*apt, "update"], check=True)
    wanted = ["python3", "libpython3-dev", "libstdc++6"]
    subprocess.run([*apt, "install", "-d", "--no-install-recommends", *wanted], check=True)
    for package in (CACHE / "archives").glob("*.deb"):
        subprocess.run(["dpkg-deb", "--extract", package, SYSTEM], check=True)
    if not (SYSTEM / "lib").exists():
        (SYSTEM / "lib").symlink_to("usr/lib")
    (CACHE / "unpacked").touch()


def python():
    if not (CACHE / "unpacked").exists():
        _unpack_python()
    return ["qemu-aarch64", "-cpu", "cortex-a53", "-L", SYSTEM, SYSTEM / "usr" / "bin" / "python3"]


def module():
    """setup.py runs under qemu, and starts this machine's ninja and cross-compiler."""
    tools = [
        Path(importlib.util.find_spec(n).origin).parents[1] for n in ("setuptools", "pybind11")
    ]
    variables = {
        "CXX": os.environ.get("CXX_AARCH64", "aarch64-linux-gnu-g++"),
        "CXXFLAGS": f"-idirafter {SYSTEM}/usr/include",  # pyconfig.h
        "FASTGRAPH_BUILD_CUDA": "0",
        "PYTHONPATH": os.pathsep.join(map(str, tools)),
    }
    build = ["setup.py", "--quiet", "build_ext", "--build-lib", CACHE, "--build-temp", CACHE]
    subprocess.run([*python(), "-S", *build], cwd=ROOT, env=os.environ | variables, check=True)
    [path] = CACHE.glob("_fastgraph_cpu.*.so")
    return path
