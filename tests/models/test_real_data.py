"""Tests on public recordings, in the folder that the variable FASTGRAPH_DATA names."""

import json

import numpy as np
import pytest

from models.data.catalog import find_sources
from models.data.recording import load_recording
from models.data.source import Source
from models.diagnosis.limits import fit_resemblance
from models.networks.mtagcn import MTAGCN
from models.training.options import Options
from models.training.prepare import prepare
from tests.models.samples import command


def test_cwru_is_familiar_and_other_rigs_are_not(data_folder):
    data = prepare(Options(str(data_folder / "cwru"), split="file"), MTAGCN.recipes["default"])
    plan = data.preprocessing
    assert (plan.sample_rate, plan.lowpass, len(data.labels.classes)) == (12_000, 4800, 10)
    resemblance = fit_resemblance(data.split.train + data.split.validation, plan, ["normal"])

    def resembles(signal, fault):
        own = resemblance.describe(signal, plan)
        return np.median(resemblance.compare(own, fault, fault == "normal", plan).deviation) <= 1

    assert all(resembles(s.signal, s.recording.source.fault) for s in data.split.test)
    others = [Source(path) for path in (data_folder / "mfpt").glob("*.mat")]
    for source in find_sources(data_folder / "gearbox").sources:
        others += [Source(source.path, channel=str(channel)) for channel in range(4)]
    signals = [plan.apply(load_recording(source)) for source in others]
    assert signals and not any(resembles(signal, "normal") for signal in signals)
    # A fault may be louder by any amount, so only the spectrum's shape is compared, and a few
    # signals match by chance.
    assert np.mean([resembles(x, f) for x in signals for f in ("inner", "outer", "ball")]) < 0.05


@pytest.mark.parametrize(
    ("name", "flags", "rate"), [("gearbox", ["--channel", "a1"], None), ("mfpt", [], 48_828)]
)
def test_other_rigs_train(data_folder, tmp_path, name, flags, rate):
    flags = [*flags, "--epochs", 2, "--window", 256, "--stride", 1024]
    flags += ["--split", "file", "--out", tmp_path]
    assert command("train", "--data", data_folder / name, *flags) == 0
    record = json.loads((tmp_path / "metrics.json").read_text())
    assert record["data"]["sample_rate"] == rate
    assert len(record["test"]["fault"]["classes"]) == 2
    assert sum(record["history"][-1]["loss"].values()) < sum(record["history"][0]["loss"].values())
