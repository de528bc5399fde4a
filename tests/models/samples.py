"""Helpers for the tests: simulated signals, small data sets on disk, and running the commands."""

import importlib
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import torch
from scipy.io import wavfile

from models import cli
from models.data.flags import ReadingFlags
from models.data.recording import Recording, load_recording
from models.data.simulator import simulate
from models.data.source import Source
from models.frontends.base import Inputs

ROOT = Path(__file__).parents[2]
RATE = 12_000
# Labels that would break a page, a plot or a terminal if they were not escaped.
HEALTHY = "healthy"
INNER = "_défaut [bold]$x^{$ 内圈"
OUTER = "<script>document.title='run'</script>&amp;"
SIMULATED = {HEALTHY: "healthy", INNER: "inner", OUTER: "outer"}
QUICK = ["--window", "256", "--stride", "256", "--device", "cpu"]


def noise(size=2000, seed=0):
    return np.random.default_rng(seed).standard_normal(size).round(5)


def vibration(fault, severity="severe", seconds=0.5, seed=0):
    """A simulated bearing signal at 1800 rpm, sampled at RATE."""
    return simulate(fault, severity, 1800, seconds, np.random.default_rng(seed))


def recording(fault="a", size=5000, seed=0, rate=RATE, name=None, **labels):
    """A labelled recording of white noise, in memory."""
    source = Source(Path(name or f"{fault}{seed}"), fault, **labels)
    return Recording(source, noise(size, [seed, *fault.encode()]).astype(np.float32), rate)


def inputs(windows, lengths=None, **known):
    """A batch from [windows, samples] or [windows, channels, samples]."""
    lengths = torch.as_tensor([1] * len(windows) if lengths is None else lengths)
    return Inputs(windows.reshape(len(windows), -1, windows.shape[-1]), lengths, **known)


def load(path, **flags):
    """Read a file. The keywords are reading flags, `trained_channel` or `assumed_rate`."""
    remembered = {k: flags.pop(k) for k in ("trained_channel", "assumed_rate") if k in flags}
    return load_recording(Source(Path(path)), ReadingFlags(**flags), **remembered)


def write_rig(folder, seed=0):
    """Write three classes at three conditions each, and return the path of their manifest."""
    folder.mkdir(exist_ok=True)
    rows = ["file,fault,severity,condition,rpm"]
    for number, (label, fault) in enumerate(SIMULATED.items()):
        for condition in range(3):
            name = f"{fault}{condition}.wav"
            wavfile.write(folder / name, RATE, vibration(fault, seed=[seed, number, condition]))
            rows.append(f"{name},{label},{'severe' if number else ''},{condition},1800")
    (folder / "manifest.csv").write_text("\n".join(rows), encoding="utf-8")
    return folder / "manifest.csv"


def command(name, *arguments):
    """Run a command in this process, and return its exit status."""
    main = importlib.import_module(f"models.{name}").main
    return cli.exit_status(main, [str(argument) for argument in arguments])


def start(*arguments, **keywords):
    """Start Python with these arguments in a new process, capturing its output."""
    path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    return subprocess.Popen(
        [sys.executable, *map(str, arguments)],
        env=os.environ | {"PYTHONPATH": path},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        **keywords,
    )
