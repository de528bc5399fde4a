"""Walk through docs/diagnosing.md."""

import re
import shlex
import shutil
from pathlib import Path

import numpy as np

from tests.models.samples import QUICK, ROOT, command, vibration


def blocks(language):
    page = (ROOT / "docs/diagnosing.md").read_text("utf-8")
    return re.findall(rf"```{language}\n(.*?)```", page, re.S)


def test_the_walk_from_a_folder_to_a_verdict(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (manifest,) = blocks("csv")
    Path("pump").mkdir()
    Path("pump/manifest.csv").write_text(manifest)
    for seed, row in enumerate(manifest.splitlines()[1:]):
        name, fault = row.split(",")[:2]
        np.savetxt(f"pump/{name}", vibration(fault.split()[0], seed=seed))
    np.savetxt("today.csv", vibration("outer", seed=9))
    shutil.copytree("pump", "pump-june")

    lines = "".join(blocks("sh")).replace("\\\n", "").splitlines()
    for _, _, module, *arguments in (shlex.split(x) for x in lines if x.startswith("python -m")):
        quick = ["--epochs", 2, *QUICK] if module == "models.train" else []
        assert command(module.removeprefix("models."), *arguments, *quick) == 0
    assert "BPFO 107.5 Hz" in Path("today.html").read_text("utf-8")
    capsys.readouterr()
    exec(*blocks("python"), {})
    assert re.fullmatch(r"outer race mild 0\.\d+ False\n", capsys.readouterr().out)
