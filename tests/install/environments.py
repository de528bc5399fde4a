"""Fresh virtual environments that hold the declared dependencies and nothing else."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
import tomllib
import venv
import zlib
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
CACHE = ROOT / "build" / "install-tests"
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
DEPENDENCIES = PROJECT["project"]["dependencies"]
BUILD_TOOLS = PROJECT["build-system"]["requires"]


def oldest(requirements):
    """Pins each requirement that has a minimum version to that release series."""
    return [f"{r.replace('>=', '==')}.*" for r in requirements if ">=" in r]


def _packages(folder):
    return Path(sysconfig.get_path("purelib", "venv", {"base": folder}))


def _template(pins):
    """An environment with the dependencies installed. It is cached for later runs."""
    requirements = [*DEPENDENCIES, *pins]
    folder = CACHE / f"{zlib.crc32(repr([sys.version, requirements]).encode()):08x}"
    if not (folder / "filled").exists():
        venv.create(folder, clear=True, symlinks=True, with_pip=True)
        install = [folder / "bin" / "python", "-m", "pip", "install", "-q", "--no-compile"]
        subprocess.run([*install, *requirements], check=True)
        (folder / "filled").touch()
    return folder


def _link(source, target):
    try:
        os.link(source, target)
    except OSError:
        shutil.copy2(source, target)


class Environment:
    """A user's environment, and an empty folder outside the checkout for them to work in."""

    def __init__(self, folder, pins):
        self.prefix, self.home = folder / "venv", folder / "home"
        self.home.mkdir(parents=True)
        venv.create(self.prefix, symlinks=True)
        self.packages = _packages(self.prefix)
        template = _packages(_template(pins))
        shutil.copytree(template, self.packages, copy_function=_link, dirs_exist_ok=True)

        # Hide the test environment's own ninja, so that a missing build dependency is noticed.
        path = [p for p in os.get_exec_path() if Path(p) != Path(sys.executable).parent]
        ours = ("PYTHON", "FASTGRAPH_", "CXX")
        self.variables = {k: v for k, v in os.environ.items() if not k.startswith(ours)}
        self.variables["PATH"] = os.pathsep.join([str(self.prefix / "bin"), *path])

    def python(self, *arguments, cwd=None, succeeds=True, under=(), **variables):
        """Runs Python, and returns all that it printed."""
        done = subprocess.run(
            [*under, self.prefix / "bin" / "python", *arguments],
            cwd=cwd or self.home,
            env=self.variables | variables,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        assert (done.returncode == 0) == succeeds, done.stdout
        return done.stdout

    def install(self, *arguments, **options):
        return self.python("-m", "pip", "install", "--no-compile", *arguments, **options)

    def train(self, *arguments, cwd=None, flags=()):
        """Runs `python -m models.train`, which must use the compiled kernels and leave a report."""
        print(self.python(*flags, "-m", "models.train", *arguments, cwd=cwd))
        [report] = (cwd or self.home).glob("runs/*/report.html")
        assert "</html>" in report.read_text()
        record = json.loads(report.with_name("metrics.json").read_text())
        assert record["complete"] and record["backend"] != "reference"
        shutil.rmtree(report.parent)
        return record
