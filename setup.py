"""Builds the extension modules with pybind11 and ninja. Neither of them links libtorch."""

import os
import platform
import runpy
import shlex
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pybind11
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

ROOT = Path(__file__).resolve().parent
CSRC = ROOT / "csrc"
fingerprint = runpy.run_path(str(ROOT / "fastgraph" / "sources.py"))["fingerprint"]

# Each kernel is compiled once per instruction set, and the module picks one at run time.
X86 = {
    "avx512": "-mavx512f -mavx512dq -mavx512bw -mavx512vl -mavx512vnni -mfma -mbmi -mbmi2",
    "avx2": "-mavx2 -mfma -mbmi -mbmi2",
    "sse2": "",
}
INSTRUCTION_SETS = X86 if platform.machine() in ("x86_64", "AMD64") else {"neon": ""}

# No contraction: a fused multiply-add appears only where a kernel asks for one, so that a formula
# gives the same bits wherever it is inlined.
CXX_FLAGS = ["-std=c++17", "-fPIC", "-fvisibility=hidden", "-ffp-contract=off", "-Wall"]

Job = tuple[Path, list[str]]  # an output file, and the command that makes it


def environment(name: str, default: str = "") -> list[str]:
    return shlex.split(os.environ.get(name, default))


def compiler() -> list[str]:
    command = environment("CXX", "c++")
    if not command or shutil.which(command[0]) is None:
        sys.exit(
            "fastgraph needs a C++17 compiler. Install GCC 12 or Clang 14, or newer "
            "(`apt install g++`, `dnf install gcc-c++`, `xcode-select --install`), or set CXX."
        )
    return command


def binding_flags(module: str) -> list[str]:
    includes = [f"-I{pybind11.get_include()}", f"-I{sysconfig.get_path('include')}"]
    return [*includes, f"-DFG_FINGERPRINT={fingerprint(module)}u"]


def cpu_jobs(temp: Path, target: Path) -> tuple[list[Job], Job]:
    def job(source: Path, tag: str, flags: list[str]) -> Job:
        out = temp / f"{source.parent.name}_{source.stem}_{tag}.o"
        command = [*compiler(), *CXX_FLAGS, *flags, *environment("CXXFLAGS"), "-c", str(source)]
        return out, [*command, "-MD", "-MF", f"{out}.d", "-o", str(out)]

    jobs = [job(CSRC / "cpu_module.cpp", "all", ["-O1", *binding_flags("_fastgraph_cpu")])]
    for name, flags in INSTRUCTION_SETS.items():
        options = ["-O2", f"-DFG_ISA={name}", *flags.split()]
        jobs += [job(source, name, options) for source in sorted(CSRC.glob("*/cpu*.cpp"))]
    link = [*compiler(), "-shared", *(str(out) for out, _ in jobs), *environment("LDFLAGS")]
    if sys.platform == "darwin":
        link += ["-undefined", "dynamic_lookup"]
    return jobs, (target, [*link, "-o", str(target)])


def run_ninja(temp: Path, jobs: list[Job], link: Job) -> None:
    def escape(path: Path) -> str:
        return str(path).replace("$", "$$").replace(" ", "$ ").replace(":", "$:")

    lines = ["rule run", "  command = $line", "  description = $out"]
    for out, command in [*jobs, link]:
        inputs = [escape(path) for path, _ in jobs] if out == link[0] else []
        lines.append(f"build {escape(out)}: run {' '.join(inputs)}")
        lines.append(f"  line = {shlex.join(command).replace('$', '$$')}")
        if not inputs:
            lines.append(f"  depfile = {escape(out)}.d")
    (temp / "build.ninja").write_text("\n".join(lines) + "\n")
    ninja = shutil.which("ninja")
    parallel = ["-j", os.environ["MAX_JOBS"]] if "MAX_JOBS" in os.environ else []
    start = [ninja] if ninja else [sys.executable, "-m", "ninja"]
    subprocess.run([*start, "-C", str(temp), *parallel], check=True)


MODULES = {"_fastgraph_cpu": cpu_jobs}


class BuildWithNinja(build_ext):
    def build_extension(self, ext: Extension) -> None:
        temp = Path(self.build_temp, ext.name).resolve()
        target = Path(self.get_ext_fullpath(ext.name)).resolve()
        temp.mkdir(parents=True, exist_ok=True)
        run_ninja(temp, *MODULES[ext.name](temp, target))


setup(
    ext_modules=[Extension(name, sources=[]) for name in MODULES],
    cmdclass={"build_ext": BuildWithNinja},
)
