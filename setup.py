"""Builds the extension modules with pybind11 and ninja. Neither of them links libtorch."""

import os
import platform
import re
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
fingerprint = runpy.run_path(str(ROOT / "fastgraph" / "dispatch" / "sources.py"))["fingerprint"]

# Each kernel is compiled once per instruction set, and the module picks one at run time.
X86 = {
    "avx512": "-mavx512f -mavx512dq -mavx512bw -mavx512vl -mavx512vnni -mfma -mbmi -mbmi2",
    "avx2": "-mavx2 -mfma -mbmi -mbmi2",
    "sse2": "",
}
ARM = {"neon": ""}
INSTRUCTION_SETS = {"x86_64": X86, "aarch64": ARM, "arm64": ARM}

# `-ffp-contract=off` allows a fused multiply-add only where a kernel asks for one, so that a
# formula is rounded identically wherever it is inlined.
CXX_FLAGS = ["-std=c++17", "-fPIC", "-fvisibility=hidden", "-ffp-contract=off", "-Wall"]
KERNEL_FLAGS = ["-O2", "-fno-math-errno"]

# The names that torch accepts in TORCH_CUDA_ARCH_LIST.
CARD_FAMILIES = {
    **dict.fromkeys(["Maxwell", "Pascal", "Volta", "Turing"], ()),
    "Ampere": (80, 86),
    "Ada": (89,),
    "Hopper": (90,),
    "Blackwell": (100, 120),
}

GET_A_COMPILER = (
    "Install GCC 12 or Clang 14, or newer (`apt install g++`, `dnf install gcc-c++`, "
    "`xcode-select --install`), or set CXX to one."
)
WITHOUT_CUDA = "Set FASTGRAPH_BUILD_CUDA=0 to install without the CUDA kernels."

# A test program that uses the vector extensions which older compilers lack.
PROBE = """#include <type_traits>
typedef float V __attribute__((vector_size(16)));
V reversed(V v) { return __builtin_shufflevector(v, v, 3, 2, 1, 0); }
"""

Job = tuple[Path, list[str]]  # an output file, and the command that makes it


def environment(name: str, default: str = "") -> list[str]:
    return shlex.split(os.environ.get(name, default))


def compiler() -> list[str]:
    chosen = environment("CXX")
    for command in [chosen] if chosen else [["c++"], ["g++"], ["clang++"]]:
        if shutil.which(command[0]):
            return command
    found = f"CXX names {chosen[0]}, which was not found" if chosen else "none is on PATH"
    sys.exit(f"fastgraph needs a C++17 compiler, and {found}. {GET_A_COMPILER}")


def check_tools() -> None:
    """Exits with a short message if a tool is missing, instead of pages of compiler errors."""
    if sys.platform == "win32" or platform.machine() not in INSTRUCTION_SETS:
        here = f"{platform.system()} on {platform.machine()}"
        sys.exit(f"fastgraph needs Linux or macOS on x86-64 or ARM64, and this is {here}.")
    command = [*compiler(), *CXX_FLAGS, *environment("CXXFLAGS"), "-fsyntax-only", "-x", "c++", "-"]
    probe = subprocess.run(command, input=PROBE, capture_output=True, text=True)
    if probe.returncode:
        sys.exit(f"{probe.stderr}{shlex.join(compiler())} cannot build fastgraph. {GET_A_COMPILER}")
    if not Path(sysconfig.get_path("include"), "Python.h").is_file():
        version = sysconfig.get_python_version()
        sys.exit(
            f"fastgraph needs Python's headers. Install them (`apt install python{version}-dev`, "
            f"`dnf install python{version}-devel`)."
        )


def binding_flags(module: str) -> list[str]:
    includes = [f"-I{pybind11.get_include()}", f"-I{sysconfig.get_path('include')}"]
    return [*includes, f"-DFG_FINGERPRINT={fingerprint(module)}u"]


def cpu_jobs(temp: Path, target: Path) -> tuple[list[Job], Job]:
    def job(source: Path, tag: str, flags: list[str]) -> Job:
        out = temp / f"{source.parent.name}_{source.stem}_{tag}.o"
        command = [*compiler(), *CXX_FLAGS, *flags, *environment("CXXFLAGS"), "-c", str(source)]
        return out, [*command, "-MD", "-MF", f"{out}.d", "-o", str(out)]

    jobs = [job(CSRC / "cpu_module.cpp", "all", ["-O1", *binding_flags("_fastgraph_cpu")])]
    for name, flags in INSTRUCTION_SETS[platform.machine()].items():
        options = [*KERNEL_FLAGS, f"-DFG_ISA={name}", *flags.split()]
        jobs += [job(source, name, options) for source in sorted(CSRC.glob("*/cpu*.cpp"))]
    link = [*compiler(), "-shared", *(str(out) for out, _ in jobs), *environment("LDFLAGS")]
    if sys.platform == "darwin":
        link += ["-undefined", "dynamic_lookup"]
    return jobs, (target, [*link, "-o", str(target)])


def find_nvcc() -> str | None:
    """Finds nvcc in `CUDA_HOME`, `PATH` or /usr/local/cuda. None if `FASTGRAPH_BUILD_CUDA=0`."""
    if os.environ.get("FASTGRAPH_BUILD_CUDA") == "0" or sys.platform != "linux":
        return None
    home = [f"{os.environ['CUDA_HOME']}/bin/nvcc"] if os.environ.get("CUDA_HOME") else []
    return next(filter(None, map(shutil.which, [*home, "nvcc", "/usr/local/cuda/bin/nvcc"])), None)


def cuda_architectures() -> tuple[list[int], bool]:
    """The compute capabilities to build for, such as [80, 90], and whether to add PTX.

    GPUs before 8.0 lack instructions that the kernels use, so they are left to Triton.
    """
    listed = os.environ.get("TORCH_CUDA_ARCH_LIST", "").strip() or "8.0 9.0+PTX"
    found = set()
    for entry in listed.replace(";", " ").split():
        name = entry.removesuffix("+PTX")
        if number := re.fullmatch(r"(\d+)\.(\d)[af]?", name):
            found.add(int(number[1] + number[2]))
        elif name in CARD_FAMILIES:
            found.update(CARD_FAMILIES[name])
        else:
            sys.exit(f"TORCH_CUDA_ARCH_LIST must list cards such as 8.0 or 9.0+PTX, got {entry!r}")
    return sorted(card for card in found if card >= 80), "+PTX" in listed


def host_compiler() -> list[str]:
    """The flags that make nvcc use our C++ compiler, without any wrapper or options in `CXX`."""
    if "NVCC_CCBIN" in os.environ:
        return []
    return ["-ccbin", [word for word in compiler() if shutil.which(word)][-1]]


def cuda_toolkit(nvcc: str) -> tuple[int, list[str]]:
    """nvcc's major version and include flags, from a dry run, since `nvcc` may be a wrapper."""
    command = [nvcc, "--dryrun", "-E", "-x", "cu", os.devnull]
    plan = subprocess.run([*command, *host_compiler()], capture_output=True, text=True).stderr
    major = re.search(r"__CUDACC_VER_MAJOR__=(\d+)", plan)
    if major is None:
        sys.exit(f"{plan}{nvcc} does not run. {WITHOUT_CUDA}")
    includes = re.findall(r"^#\$ (?:SYSTEM_)?INCLUDES=(.*)", plan, re.MULTILINE)
    return int(major[1]), shlex.split(" ".join(includes))


def cuda_jobs(temp: Path, target: Path) -> tuple[list[Job], Job]:
    nvcc = find_nvcc() or "nvcc"
    cards, ptx = cuda_architectures()
    # The kernels use no feature newer than the oldest target, so all targets share one PTX.
    virtual = f"compute_{cards[0]}"
    code = [*(f"sm_{card}" for card in cards), *([virtual] if ptx else [])]
    start = [nvcc, f"-gencode=arch={virtual},code=[{','.join(code)}]", *host_compiler()]
    device = [*start, "-std=c++17", "-O2", "-fmad=false", "-Xcompiler=-fPIC,-fvisibility=hidden"]
    host = [*compiler(), *CXX_FLAGS, "-O1", "-Wno-unknown-pragmas", *cuda_toolkit(nvcc)[1]]
    host += [f"-DFG_ARCHITECTURES={','.join(map(str, cards))}", f"-DFG_PTX={int(ptx)}"]
    host += [*binding_flags("_fastgraph_cuda"), *environment("CXXFLAGS"), "-x", "c++"]

    def job(source: Path, command: list[str]) -> Job:
        out = temp / f"{source.parent.name}_{source.stem}.o"
        return out, [*command, "-c", str(source), "-MD", "-MF", f"{out}.d", "-o", str(out)]

    jobs = [job(source, device) for source in sorted(CSRC.glob("*/cuda*.cu"))]
    jobs.append(job(CSRC / "cuda_module.cu", host))
    # The CUDA runtime is linked statically with hidden symbols, so it cannot clash with torch's.
    link = [*start, "-shared", "-cudart=static", "-Xlinker=--exclude-libs=libcudart_static.a"]
    return jobs, (target, [*link, *(str(out) for out, _ in jobs), "-o", str(target)])


def builds_cuda() -> bool:
    nvcc = find_nvcc()
    return nvcc is not None and bool(cuda_architectures()[0]) and cuda_toolkit(nvcc)[0] >= 12


def run_ninja(temp: Path, jobs: list[Job], link: Job) -> bool:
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
    return subprocess.run([*start, "-C", str(temp), *parallel]).returncode == 0


CPU, CUDA = "_fastgraph_cpu", "_fastgraph_cuda"
MODULES = {CPU: cpu_jobs, CUDA: cuda_jobs} if builds_cuda() else {CPU: cpu_jobs}


class BuildWithNinja(build_ext):
    def build_extensions(self) -> None:
        check_tools()
        if CUDA not in MODULES:  # or the wheel would include one left by an earlier build
            Path(self.get_ext_fullpath(CUDA)).unlink(missing_ok=True)
        super().build_extensions()

    def build_extension(self, ext: Extension) -> None:
        temp = Path(self.build_temp, ext.name).resolve()
        target = Path(self.get_ext_fullpath(ext.name)).resolve()
        temp.mkdir(parents=True, exist_ok=True)
        if not run_ninja(temp, *MODULES[ext.name](temp, target)):
            sys.exit(f"{ext.name} did not build. {WITHOUT_CUDA if ext.name == CUDA else ''}")


setup(
    ext_modules=[Extension(name, sources=[]) for name in MODULES],
    cmdclass={"build_ext": BuildWithNinja},
)
