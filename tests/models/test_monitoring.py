"""A healthy machine's baseline, and the trend over a machine's life."""

import csv
import json
import shutil
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import pytest
from scipy.io import wavfile

from models.data.recording import Recording
from models.data.source import Source
from models.diagnosis import Baseline, diagnose, load_model
from models.diagnosis.indicators import indicators
from models.diagnosis.trend import Point, Trend
from tests.models.samples import RATE, command, vibration

FILES, DAMAGE_FROM = 40, 25


def write(path, signal):
    path.parent.mkdir(parents=True, exist_ok=True)
    wavfile.write(path, RATE, np.float32(signal))
    return path


def train_baseline(folder, signals, *flags, label="healthy"):
    for number, signal in enumerate(signals):
        write(folder / "data" / label / f"{number}.wav", signal)
    return command("train", "--data", folder / "data", "--out", folder / "run", *flags)


def snippet(seed, damage=0.0):
    """0.1 s of a healthy signal, plus `damage` times the signal of an outer race fault."""
    healthy = vibration("healthy", seconds=0.1, seed=seed)
    return healthy + damage * vibration("outer", seconds=0.1, seed=[seed, 1])


@pytest.fixture(scope="module")
def baseline(tmp_path_factory):
    folder = tmp_path_factory.mktemp("baseline")
    assert train_baseline(folder, map(snippet, range(100, 110))) == 0
    return folder / "run"


@pytest.fixture(scope="module")
def life(tmp_path_factory):
    """One bearing's files: an isolated bad one at 10, and growing damage from DAMAGE_FROM on."""
    folder = tmp_path_factory.mktemp("life")
    for number in range(1, FILES + 1):
        damage = 1.2 ** (number - DAMAGE_FROM) * (number >= DAMAGE_FROM or number == 10)
        write(folder / f"{number}.wav", snippet(number, 1 if number == 10 else damage))
    return folder


def rows_of(capsys, *arguments, status=0):
    capsys.readouterr()
    assert command("predict", *arguments, "--json") == status
    return json.loads(capsys.readouterr().out)


def test_a_bearings_life_gives_a_trend_a_table_and_a_report(baseline, life, tmp_path, capsys):
    page, table = tmp_path / "page.html", tmp_path / "table.csv"
    rows = rows_of(capsys, baseline, life, "--report", page, "--csv", table)
    rows.sort(key=lambda row: int(Path(row["file"]).stem))
    alarms = [number for number, row in enumerate(rows, 1) if row["fault"] != "healthy"]
    assert alarms == [10, *range(DAMAGE_FROM, FILES + 1)] and rows[-1]["fault"] == "unknown"
    deviations = [row["deviation"] for row in rows]
    assert deviations[0] < 1 < deviations[25] < deviations[32] < deviations[39]
    changes = {change["what"]: change for change in rows[-1]["changes"]}
    assert changes["level"]["db"] == pytest.approx(
        20 * np.log10(rows[-1]["rms"] / rows[0]["rms"]), abs=1.5
    )
    assert any(band["from"] < 3400 < band["to"] for band in changes["spectrum"]["bands"])

    text = page.read_text("utf-8")
    assert f"The alarm began at 25.wav, file 25 of {FILES}" in text
    assert "The latest file: 40.wav" in text and 3 <= text.count("<h2") <= 4
    with table.open(encoding="utf-8-sig", newline="") as file:
        written = {row["file"]: row for row in csv.DictReader(file)}
    for row in rows:
        assert written[row["file"]]["fault"] == row["fault"]
        for key in ("deviation", "rms", "kurtosis"):
            assert float(written[row["file"]][key]) == pytest.approx(row[key], rel=1e-5)


def test_a_sensor_that_died_is_in_the_headline_and_its_rows_keep_their_time(
    baseline, life, tmp_path, capsys
):
    dead = write(tmp_path / "dead.wav", np.zeros(1200))
    rows = [f"{dead},9", "gone.wav,0", *(f"{life}/{number}.wav,{number}" for number in range(1, 6))]
    manifest, page = tmp_path / "files.csv", tmp_path / "page.html"
    manifest.write_text("\n".join(["file,time", *rows]))
    found = rows_of(capsys, baseline, manifest, "--report", page, status=1)
    assert [row["time"] for row in found] == [0, 1, 2, 3, 4, 5, 9]
    assert "is healthy, but the file since could not be judged" in page.read_text("utf-8")


def test_a_missing_time_never_reorders_a_trend_silently(baseline, life, tmp_path, capsys):
    manifest = tmp_path / "files.csv"
    manifest.write_text(f"file,time\n{life}/1.wav,5\n{life}/2.wav,\n{life}/3.wav,1")
    for flags, status in ([], 0), (["--report", tmp_path / "page.html"], 1):
        assert command("predict", baseline, manifest, *flags) == status
        assert f"none is given for {life / '2.wav'}" in capsys.readouterr().err


@pytest.mark.parametrize("damage", [0, 1])
def test_a_faulty_file_among_the_healthy_ones_is_named(tmp_path, capsys, damage):
    assert (
        train_baseline(tmp_path, [snippet(seed, damage * (seed == 3)) for seed in range(10)]) == 0
    )
    notes = [line for line in capsys.readouterr().out.splitlines() if "unlike the other" in line]
    assert len(notes) == damage
    assert all(note.count(".wav") == 1 and "3.wav" in note for note in notes)


def test_a_trend_is_ordered_by_time_and_not_by_name():
    start = datetime(2024, 5, 1)
    sources = [Source(Path(f"{n}.wav"), time=start - timedelta(days=n)) for n in range(12)]
    trend = Trend([Point(s, "", n < 4, 0, 0, 0, None) for n, s in enumerate(sources)])
    assert [point.source for point in trend.points] == sources[::-1]
    assert trend.alarm == range(8, 12) and trend.is_standing


@pytest.mark.parametrize(
    ("pattern", "alarm", "is_standing"),
    [
        ("....x.....x.....", None, False),
        ("......x.xxxx.xxx", range(8, 16), True),
        ("..xxxx..........", range(2, 6), False),
        ("xxx.......xxxx..", range(10, 14), True),
    ],
)
def test_when_an_alarm_began(pattern, alarm, is_standing):
    trend = Trend(
        [
            Point(Source(Path(f"{n}")), "", mark == "x", 0, 0, 0, None)
            for n, mark in enumerate(pattern)
        ]
    )
    assert (trend.alarm, trend.is_standing) == (alarm, is_standing)


def test_the_table_is_safe_in_a_spreadsheet_and_replaces_no_recording(
    run, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    write(Path("=1+1;@A1.wav"), vibration("inner"))
    for _ in range(2):  # the second time, the first table is in the folder of recordings
        (row,) = rows_of(capsys, run, ".", "--csv", "table.csv")
    with Path("table.csv").open(encoding="utf-8-sig", newline="") as file:
        (written,) = csv.DictReader(file)
    assert written["file"] == "'=1+1;'@A1.wav"
    assert sum(row["probabilities"].values()) == pytest.approx(1)
    for name, chance in row["probabilities"].items():
        assert float(written[f"p({name})"]) == pytest.approx(chance, rel=1e-5)
    Path("signal.csv").write_text("1\n2\n")
    assert command("predict", run, "=1+1;@A1.wav", "--csv", "signal.csv") == 2
    assert Path("signal.csv").read_text() == "1\n2\n"


@pytest.mark.parametrize("seed", range(3))
def test_one_second_in_one_file_is_enough(tmp_path, seed):
    assert train_baseline(tmp_path, [vibration("healthy", seconds=1, seed=seed)]) == 0
    model = load_model(tmp_path / "run")
    assert isinstance(model, Baseline)
    for fault, named in {"healthy": "healthy", "inner": "unknown", "ball": "unknown"}.items():
        verdict = diagnose(model, write(tmp_path / "new.wav", vibration(fault, "mild", 20, seed=9)))
        assert (verdict.fault, verdict.guess, verdict.confidence) == (named, None, None)


def test_a_knock_in_a_short_file_is_an_alarm_only_if_it_nearly_doubles_the_rms(baseline, tmp_path):
    model, found = load_model(baseline), []
    for ratio in (1.6, 2.2):
        signal = snippet(0)
        signal[600] = signal.std() * np.sqrt((ratio**2 - 1) * signal.size)
        found.append(diagnose(model, write(tmp_path / "a.wav", signal)).fault)
    assert found == ["healthy", "unknown"]


def test_a_speed_between_those_recorded_is_healthy(tmp_path):
    def at(level, seed):
        return level * vibration("healthy", seconds=2, seed=seed)

    assert train_baseline(tmp_path, [at(1, 0), at(3, 1)]) == 0
    model = load_model(tmp_path / "run")
    found = [diagnose(model, write(tmp_path / "a.wav", at(level, 2))).fault for level in (1.7, 5)]
    assert found == ["healthy", "unknown"]


def test_reports_and_warnings_name_each_of_several_channels(tmp_path, capsys):
    def axes(path, seed, gain_of_y=1):
        path.parent.mkdir(exist_ok=True)
        table = np.stack([snippet(seed), gain_of_y * snippet(100 + seed)], axis=1)
        np.savetxt(path, table, delimiter=",", header="x,y", comments="")
        return path

    for seed in range(8):
        axes(tmp_path / f"healthy/{seed}.csv", seed)
    run, page = tmp_path / "run", tmp_path / "page.html"
    assert command("train", "--data", tmp_path / "healthy", "--channel", "y,x", "--out", run) == 0
    assert "y (dB)" in (run / "report.html").read_text("utf-8")
    (row,) = rows_of(capsys, run, axes(tmp_path / "loud.csv", 9, gain_of_y=4), "--report", page)
    assert (
        row["warnings"][0].startswith("in channel y, it is") and row["changes"][0]["channel"] == 0
    )
    assert "are of the first" in page.read_text("utf-8")


def test_a_baseline_can_be_resumed_and_evaluated_but_not_overwritten(
    baseline, rig, tmp_path, capsys
):
    out = shutil.copytree(baseline, tmp_path / "run")
    assert command("train", "--out", out, "--resume") == 0
    assert command("train", "--out", out, "--resume", "--data", rig) == 1
    assert command("train", "--out", out, "--data", baseline.parent / "data") == 1
    assert "Baseline of healthy" in (out / "report.html").read_text("utf-8")
    assert command("evaluate", out, "--data", rig) == 0
    assert "False alarms: 0 of 3 healthy files.\nMissed faults: 0 of 6" in capsys.readouterr().out


def test_too_little_data_is_refused_and_an_unusual_healthy_label_is_noted(tmp_path, capsys):
    assert train_baseline(tmp_path / "a", [snippet(0)[:300]]) == 1
    assert "a baseline needs 3 windows" in capsys.readouterr().err
    assert train_baseline(tmp_path / "b", [snippet(0)], "--epochs", 3, label="june") == 0
    out = capsys.readouterr().out
    assert "'june', is taken to be the healthy one" in out and "unused: --epochs" in out


@pytest.mark.parametrize(
    ("unit", "size"), [("g", 1 / 9806.65), ("m/s²", 1e-3), ("mm/s", None), ("V", 1)]
)
def test_velocity_of_a_tone(unit, size):
    """The signal has 4 mm/s RMS at 50 Hz, and two more tones outside the band of 10 to 1000 Hz."""
    time = np.arange(3 * RATE) / RATE
    signal = np.zeros(time.size)
    for hertz in (3, 50, 1500):
        to_unit = 2 * np.pi * hertz * size if size else 1  # from a velocity to an acceleration
        signal += 4 * np.sqrt(2) * to_unit * np.sin(2 * np.pi * hertz * time)
    found = indicators(Recording(Source(Path("a")), np.float32(signal + 1), RATE, unit=unit))
    assert found["velocity_rms"] == (None if unit == "V" else pytest.approx(4, rel=0.01))
    assert found["rms"] == pytest.approx(signal.std(), rel=1e-4)


def test_a_report_works_for_a_single_window_and_for_a_missing_file(run, tmp_path):
    write(tmp_path / "a.wav", vibration("inner")[:256])
    flags = ["--rpm", 10, "--report", tmp_path / "a.html"]
    assert command("predict", run, tmp_path / "a.wav", *flags) == 0
    assert command("predict", run, tmp_path / "gone.wav", "--report", tmp_path / "a.html") == 1
    assert "1 could not be judged" in (tmp_path / "a.html").read_text("utf-8")
