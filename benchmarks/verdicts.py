"""Measures diagnosis accuracy on public recordings.

    python -m benchmarks.verdicts DATA TRIAL [FLAG...]

DATA holds `femto/`, `uestc/` and `cwru/`. TRIAL is `baseline`, `femto`, `uestc` or `cwru`, and any
flags after it go to `models.train`. FEMTO has no labels. They are derived from how far into its
bearing's life each file was recorded, and from its RMS relative to the median at 5 to 20% of life.
"""

import contextlib
import io
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy.signal import welch
from scipy.spatial.distance import cdist

from models import train
from models.data.catalog import find_sources
from models.data.flags import ReadingFlags
from models.data.recording import load_recording
from models.data.source import Source
from models.diagnosis import Baseline, Model, diagnose, load_model

FEMTO_FLAGS = ["--channel", "4", "--sample-rate", "25600"]
STATES = {"N": "healthy", "B": "ball", "I": "inner", "O": "outer"}
SPEEDS = ("800", "1000", "1200", "1400")
PEER_MARGINS = (1.0, 1.25, 1.5, 2.0, 3.0)


@dataclass
class Life:
    """The recordings of one FEMTO bearing, from new until it failed."""

    name: str
    files: np.ndarray
    age: np.ndarray  # as a fraction of the bearing's life
    signals: np.ndarray

    def between(self, start: float, stop: float) -> np.ndarray:
        return (self.age > start) & (self.age <= stop)

    @property
    def level(self) -> np.ndarray:
        rms = self.signals.std(axis=1)
        return rms / np.median(rms[self.between(0.05, 0.2)])

    def lasting_from(self, marked: np.ndarray) -> str:
        """The age from which every file is marked."""
        return f"{self.age[np.flatnonzero(~marked).max(initial=-1) + 1]:.1%}" if marked[-1] else "-"

    def tally(self, alarms: np.ndarray) -> np.ndarray:
        """Returns [missed, damaged, false alarms, healthy], as numbers of files.

        A file counts as damaged above 3 times the early RMS, and as healthy at 20 to 35% of life.
        """
        loud, early = self.level > 3, self.between(0.2, 0.35)
        return np.array([(loud & ~alarms).sum(), loud.sum(), (early & alarms).sum(), early.sum()])

    def describe(self, alarms: np.ndarray) -> str:
        counts = "missed {} of {}, false alarms {} of {}".format(*self.tally(alarms))
        return f"{counts}, lasting from {self.lasting_from(alarms)}"


def lives(data: Path) -> list[Life]:
    found = []
    for folder in sorted((data / "femto").glob("Bearing*")):
        files = sorted(folder.glob("acc_*.csv"))
        numbers = np.array([int(path.stem[4:]) for path in files])
        signals = [load_recording(Source(path), ReadingFlags(channel="4")).signal for path in files]
        found.append(Life(folder.name, np.array(files), numbers / numbers[-1], np.array(signals)))
    return found


def trained(header: str, rows: list[str], flags: list[str]) -> Model | Baseline:
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
        Path(folder, "files.csv").write_text("\n".join([header, *rows]))
        train.main(["--data", f"{folder}/files.csv", "--out", f"{folder}/run", *flags])
        return load_model(f"{folder}/run")


def peer_alarms(life: Life, logarithmic: bool, margin: float) -> np.ndarray:
    """A simple rival detector: the distance to the nearest healthy file in 32 band levels.

    Its limit is `margin` times the largest such distance among the healthy files themselves.
    """
    power = welch(life.signals, nperseg=1024)[1]
    edges = np.geomspace(8, 512 + 7, 33) - 7 if logarithmic else np.linspace(1, 512, 33)
    levels = 10 * np.log10(np.add.reduceat(power, edges[:-1].round().astype(int), axis=1))
    known = life.between(0.05, 0.2)
    distances = np.sort(cdist(levels, levels[known]), axis=1)
    return distances[:, 0] > margin * distances[known, 1].max()


def baseline(data: Path, flags: list[str]) -> None:
    found = lives(data)
    for life in found:
        rows = [f"{path},healthy" for path in life.files[life.between(0.05, 0.2)]]
        model = trained("file,fault", rows, FEMTO_FLAGS + flags)
        alarms = np.array([diagnose(model, path).unfamiliar for path in life.files])
        print(life.name, life.describe(alarms), "; RMS doubled", life.lasting_from(life.level > 2))
    for logarithmic in (False, True):
        for margin in PEER_MARGINS:
            alarms = [peer_alarms(life, logarithmic, margin) for life in found]
            counts = [life.tally(own) for life, own in zip(found, alarms, strict=True)]
            print(
                f"32 {'logarithmic' if logarithmic else 'equal'} bands, margin {margin}:",
                f"missed {sum(row[0] for row in counts)}, false alarms",
                *(row[2] for row in counts),
                "lasting from",
                *map(Life.lasting_from, found, alarms),
            )
    rows = [f"{data}/uestc/N_{speed}_1.mat,healthy" for speed in ("800", "1400")]
    model = trained("file,fault", rows, flags)
    for state in STATES:
        print(STATES[state], _uestc_verdicts(model, data, [(state, speed) for speed in SPEEDS]))


def femto(data: Path, flags: list[str]) -> None:
    """Each bearing is left out in turn. Healthy is the first 20% of a life, and then 35%."""
    found = lives(data)
    for until in (0.2, 0.35):
        for left_out in found:
            rows = [
                f"{path},{'healthy' if age <= until else 'damaged'},{life.name}"
                for life in found
                for path, age, level in zip(life.files, life.age, life.level, strict=True)
                if life is not left_out and (age <= until or level > 3)
            ]
            model = trained("file,fault,part", rows, FEMTO_FLAGS + flags)
            verdicts = [diagnose(model, path) for path in left_out.files]
            alarms = np.array([[v.fault != "healthy", v.guess != "healthy"] for v in verdicts]).T
            print(
                until, left_out.name, " | the network alone: ".join(map(left_out.describe, alarms))
            )


def _uestc_verdicts(model: Model | Baseline, data: Path, files: list[tuple[str, str]]) -> list[str]:
    verdicts = [diagnose(model, f"{data}/uestc/{state}_{speed}_1.mat") for state, speed in files]
    return [f"{v.fault} (guess {v.guess}, deviation {v.deviation:.1f})" for v in verdicts]


def uestc(data: Path, flags: list[str]) -> None:
    """Each fault, and then each speed, is left out in turn."""
    files = [(state, speed) for state in STATES for speed in SPEEDS]
    for left_out in ("B", "I", "O", *SPEEDS):
        rows = [
            f"{data}/uestc/{s}_{v}_1.mat,{STATES[s]}" for s, v in files if left_out not in (s, v)
        ]
        model = trained("file,fault", rows, flags)
        print(left_out, _uestc_verdicts(model, data, [file for file in files if left_out in file]))


def cwru(data: Path, flags: list[str]) -> None:
    """Each load is left out in turn. If there is only one healthy file, it is always trained on."""
    sources = find_sources(data / "cwru").sources
    has_spare = sum(source.fault == "normal" for source in sources) > 1
    for load in "0123":
        tested = [s for s in sources if s.condition == load and (has_spare or s.fault != "normal")]
        rows = [
            f"{s.path},{s.fault},{s.severity},{s.condition}" for s in sources if s not in tested
        ]
        model = trained("file,fault,severity,condition", rows, flags)
        right = [diagnose(model, source.path).fault == source.fault for source in tested]
        print(f"{load} hp: {sum(right)} of {len(right)} correct")


if __name__ == "__main__":
    trials = {function.__name__: function for function in (baseline, femto, uestc, cwru)}
    if len(sys.argv) < 3 or sys.argv[2] not in trials:
        sys.exit(__doc__)
    trials[sys.argv[2]](Path(sys.argv[1]).absolute(), sys.argv[3:])
