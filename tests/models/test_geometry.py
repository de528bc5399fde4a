"""Naming a fault from a bearing's dimensions alone."""

import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.io import wavfile
from scipy.signal import lfilter

from models.data.bearing import Bearing
from models.data.catalog import find_sources
from models.data.recording import Recording, load_recording
from models.data.simulator import BEARING
from models.data.source import Source
from models.diagnosis.geometry import find_evidence
from tests.models.samples import RATE, command, noise, vibration

GEOMETRY = ["--balls", 9, "--ball-diameter", 7.94, "--pitch-diameter", 39.04]
# Two of these are hard cases. In the second, BPFO and BPFI are close to shaft harmonics. In the
# third, BPFI is close to twice BSF.
BEARINGS = [BEARING, Bearing(8, 0.2375, 1), Bearing(13, 3.5, 25.6)]
TIME = np.arange(3 * RATE) / RATE


def impacts(hertz, modulation=0.0, seed=0, slip=0.003, size=12):
    """Noise plus a resonance struck `hertz` times a second, modulated at `modulation` Hz."""
    rng = np.random.default_rng(seed)
    moments = np.cumsum(1 + slip * rng.standard_normal(int(4 * hertz))) / hertz
    moments = moments[moments < TIME[-1]]
    force = np.zeros(TIME.size)
    force[(moments * RATE).astype(int)] = size * (
        1 + 0.8 * np.cos(2 * np.pi * modulation * moments)
    )
    return lfilter([0, 1], [1, -1.9 * np.cos(1.5), 0.9025], force) + rng.standard_normal(TIME.size)


def evidence(signal, bearing=BEARING, rpm=1800):
    return find_evidence(Recording(Source(Path("a")), np.float32(signal), RATE, rpm), bearing)


@pytest.mark.parametrize("fault", ["outer", "inner", "ball", "cage"])
@pytest.mark.parametrize("bearing", BEARINGS)
@pytest.mark.parametrize("rpm", [1730, 1830])
def test_each_fault_is_named_although_the_stated_speed_is_off(fault, bearing, rpm):
    hz = bearing.frequencies(rpm)
    rate, modulation = {
        "outer": (0.992 * hz["BPFO"], 0),
        "inner": (1.005 * hz["BPFI"], rpm / 60),
        "ball": (2 * hz["BSF"], hz["FTF"]),
        "cage": (hz["FTF"], 0),
    }[fault]
    found = evidence(impacts(rate, modulation), bearing)
    assert found.fault == fault, found.reason
    assert min(abs(line.hz - rate) for line in found.lines) < 0.375  # half a frequency bin
    if modulation:
        assert any(line.name.endswith(("+ shaft", "+ FTF")) for line in found.lines)


@pytest.mark.parametrize("bearing", BEARINGS)
@pytest.mark.parametrize("hertz", [29.5, 59, 100, 120])
def test_impacts_at_the_shaft_or_mains_frequency_are_not_a_bearing_fault(bearing, hertz):
    assert evidence(impacts(hertz, slip=0), bearing, rpm=1770).fault == "unknown"


@settings(max_examples=25, deadline=None)
@given(st.integers(6, 14), st.floats(0.1, 0.2), st.floats(20, 200), st.integers(0, 99))
def test_beating_tones_are_not_a_bearing_fault(balls, size, beat, seed):
    tones = sum(np.sin(2 * np.pi * (2000 + n * beat) * TIME + n * n) for n in range(4))
    assert evidence(tones + noise(TIME.size, seed), Bearing(balls, size, 1)).fault == "unknown"


def test_the_command_needs_no_run(tmp_path, capsys):
    for fault in ("healthy", "inner"):
        wavfile.write(tmp_path / f"{fault}.wav", RATE, vibration(fault, seconds=2))
    files = [tmp_path / "healthy.wav", tmp_path / "inner.wav"]
    page = tmp_path / "page.html"
    assert command("predict", *files, "--rpm", 1800, *GEOMETRY, "--json", "--report", page) == 0
    healthy, inner = json.loads(capsys.readouterr().out)
    assert (healthy["fault"], healthy["evidence"]["lines"]) == ("unknown", [])
    assert (healthy["unfamiliar"], healthy["warnings"]) == (True, [healthy["evidence"]["reason"]])
    assert (inner["unfamiliar"], inner["warnings"], inner["guess"]) == (False, [], None)
    assert inner["fault"] == "inner" and "BPFI + shaft" in page.read_text("utf-8")
    assert command("predict", tmp_path, "--rpm", 1800, *GEOMETRY) == 0
    assert "; BPFI 162." in capsys.readouterr().out


def test_a_mistyped_run_is_not_taken_for_a_missing_recording(tmp_path, capsys):
    wavfile.write(file := tmp_path / "a.wav", RATE, vibration("inner"))
    assert command("predict", tmp_path / "runs/pmup", file, "--rpm", 1800, *GEOMETRY) == 2
    out, err = capsys.readouterr()
    assert not out and "pmup: no such run" in err
    assert command("predict", tmp_path / "gone.wav", file, "--rpm", 1800, *GEOMETRY) == 1
    assert "a.wav: inner" in capsys.readouterr().out


def test_with_a_run_the_geometry_gives_a_hint_on_unknown_verdicts(run, tmp_path, capsys):
    wavfile.write(tmp_path / "a.wav", RATE, vibration("inner", seconds=2))
    wavfile.write(tmp_path / "b.wav", RATE, vibration("ball", seconds=2) / 100)
    wavfile.write(tmp_path / "c.wav", RATE, vibration("ball", seconds=0.1) / 100)
    assert command("predict", run, tmp_path, "--rpm", 1800, *GEOMETRY, "--json") == 0
    known, new, short = json.loads(capsys.readouterr().out)
    assert (known["hint"], new["fault"], new["hint"]) == (None, "unknown", "ball")
    assert short["hint"] is None and "too short to resolve" in short["notes"][0]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("", "give --rpm"),
        ("--rpm 300", "too short to resolve the bearing's lines; at 300 rpm that takes 2 s"),
        ("--rpm 30000", "too slow to show the bearing's harmonics"),
        ("--rpm 1800 --balls 16", "16 balls do not fit: that pitch circle has room for 15"),
        ("--rpm 1800 --balls 2", "at least 3 balls"),
        ("--rpm 1800 --ball-diameter 40", "below its pitch diameter"),
        ("--rpm 1800 --ball-diameter nan", "below its pitch diameter"),
        ("--rpm 1800 --ball-diameter 1e-320", "too small for that pitch diameter"),
        ("--rpm 1800 --contact-angle 91", "0 to 90 degrees"),
    ],
)
def test_what_cannot_be_judged_is_refused(tmp_path, capsys, flags, message):
    wavfile.write(tmp_path / "a.wav", RATE, vibration("inner"))
    assert command("predict", tmp_path / "a.wav", *GEOMETRY, *flags.split()) == 1
    assert message in capsys.readouterr().err


@pytest.mark.parametrize(
    ("name", "bearing"), [("cwru", BEARING), ("mfpt", Bearing(8, 0.235, 1.245))]
)
def test_public_recordings(data_folder, name, bearing):
    for source in find_sources(data_folder / name).sources:
        # Ball faults and CWRU's 0.014 inch outer race fault have no clear lines.
        is_faint = (source.fault, source.severity) == ("outer", "0.014")
        shows = source.fault in ("inner", "outer") and not is_faint
        found = find_evidence(load_recording(source), bearing).fault
        assert found in ({source.fault} if shows else {source.fault, "unknown"}), source.path
