"""Run the code samples in the README and in docs/. New pages are found automatically."""

import importlib.util
import re
import shlex
import shutil
import textwrap
from pathlib import Path

import numpy as np
import pytest
from scipy.io import wavfile

from models import cli
from tests.models.samples import QUICK, RATE, ROOT, command, vibration

PAGES = ["README.md", *sorted(f"docs/{page.name}" for page in ROOT.glob("docs/*.md"))]
TUTORIAL = "docs/diagnosing.md"  # its samples depend on each other, so it has a test of its own
RUNNABLE = ("models.train", "models.evaluate", "models.predict")


def blocks(page, *languages):
    found = re.findall(r"^ *```(\w*)\n(.*?)^ *```", (ROOT / page).read_text("utf-8"), re.S | re.M)
    return [textwrap.dedent(text) for language, text in found if language in languages]


def commands(page):
    """(launcher, module, arguments) for each `-m` in a page's shell samples."""
    for line in "".join(blocks(page, "sh", "bash", "")).replace("\\\n", "").splitlines():
        for launcher, rest in re.findall(r"\b(python|torchrun) [^&;|#]*?-m ([^&;|#>]*)", line):
            module, *arguments = shlex.split(rest)
            yield launcher, module, arguments


def run_commands(page, epochs):
    """Run a page's train, evaluate and predict commands, with short training.

    torchrun, and training with no flags, are skipped here because test_train.py covers them.
    """
    for launcher, module, arguments in commands(page):
        if launcher == "python" and arguments and module in RUNNABLE:
            quick = ["--epochs", epochs, *QUICK] if module == "models.train" else []
            assert command(module.removeprefix("models."), *arguments, *quick) == 0


@pytest.mark.parametrize("page", [p for p in PAGES if p != TUTORIAL and blocks(p, "python")])
def test_python_samples(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {}
    for sample in blocks(page, "python"):
        exec(compile(sample, page, "exec"), namespace)


@pytest.mark.parametrize("page", [page for page in PAGES if any(commands(page))])
def test_every_command_exists_and_takes_its_flags(page, monkeypatch):
    """Many commands need a data set or take hours, so each is stopped after parsing its flags."""
    parse = cli.parse

    def parse_and_stop(*arguments):
        parse(*arguments)
        raise KeyboardInterrupt

    monkeypatch.setattr(cli, "parse", parse_and_stop)
    for _, module, arguments in commands(page):
        assert importlib.util.find_spec(module), module
        has_variables = any("$" in argument for argument in arguments)
        if module.startswith("models.") and not has_variables:
            assert command(module.removeprefix("models."), *arguments) == cli.INTERRUPTED


def test_the_readmes_commands_lead_from_class_folders_to_a_verdict(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for fault in ("healthy", "outer"):
        Path("recordings", fault).mkdir(parents=True)
        np.savetxt(f"recordings/{fault}/a.csv", vibration(fault))
    np.savetxt("today.csv", vibration("outer", seed=9))
    run_commands("README.md", epochs=1)
    assert "today.csv" in Path("verdict.html").read_text("utf-8")


def test_the_monitoring_pages_commands_lead_to_a_trend(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for folder, faults in {"healthy": ["healthy"], "history": ["healthy", "outer"]}.items():
        Path(folder).mkdir()
        for number, fault in enumerate(faults):
            wavfile.write(
                f"{folder}/{number}.wav", RATE, vibration(fault, seed=len(folder) + len(faults))
            )
    np.savetxt("today.csv", vibration("outer", seed=9))
    run_commands("docs/monitoring.md", epochs=1)
    out = capsys.readouterr().out
    assert "0.wav: healthy" in out and "1.wav: unknown" in out and "today.csv: outer" in out
    assert "mm/s from 10 to 1000 Hz" in Path("trend.html").read_text("utf-8")


def test_the_diagnosing_pages_commands_lead_to_a_verdict(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (manifest,) = blocks(TUTORIAL, "csv")
    Path("pump").mkdir()
    Path("pump/manifest.csv").write_text(manifest)
    for seed, row in enumerate(manifest.splitlines()[1:]):
        name, fault = row.split(",")[:2]
        np.savetxt(f"pump/{name}", vibration(fault.split()[0], seed=seed))
    np.savetxt("today.csv", vibration("outer", seed=9))
    shutil.copytree("pump", "pump-june")

    run_commands(TUTORIAL, epochs=2)
    assert "BPFO 107.5 Hz" in Path("today.html").read_text("utf-8")
    capsys.readouterr()
    exec(*blocks(TUTORIAL, "python"), {})
    assert re.fullmatch(r"outer race mild 0\.\d+ False\n", capsys.readouterr().out)
