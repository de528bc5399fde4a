"""The flags of `train`."""

from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Annotated, Any, Literal

import tyro
from tyro.conf import Suppress

from models.cli import (
    Count,
    FlagError,
    Hertz,
    Location,
    Name,
    Names,
    Number,
    check_exists,
    check_range,
    flag,
)
from models.data.sizes import MAX_WINDOW, MIN_WINDOW
from models.networks import NETWORKS
from models.storage import OPTIONS, read_json

ModelName = Annotated[str, tyro.conf.arg(metavar="NAME", help=f"One of {', '.join(NETWORKS)}.")]
SplitName = Annotated[
    Literal["time", "file", "random", "condition", "part"] | None,
    tyro.conf.arg(metavar="{time,file,random,condition,part}", help_behavior_hint=""),
]
NOISE_DB = (10, 4, 0, -4, -8)  # the signal-to-noise ratios of a noise sweep


@dataclass(frozen=True)
class Options:
    """Train a fault-diagnosis model, test it, and write a run with a report."""

    data: Location = None
    """A known data set as downloaded, a folder of class folders, or a manifest CSV.
    Without it, the recordings are synthetic."""
    out: Location = None
    """The run's folder, which must be new or empty. Default: runs/MODEL-1, -2 and so on."""
    model: ModelName = "mtagcn"
    recipe: Literal["default", "paper"] = "default"
    """How to train it. `paper` uses the paper's optimiser, epochs, scaling and split."""
    epochs: Count = None
    """Default: chosen from the size of the data."""
    seed: int = 0
    """Decides the split, the first weights and the batches."""
    device: Name = None
    """cpu, cuda, cuda:1 and so on. Default: a GPU if there is one."""
    resume: bool = False
    """Go on with the run in --out, with the flags that it was started with."""
    split: SplitName = None
    """What to test on. Default: time, or file if the recordings are too short to cut."""
    test_on: Names = ()
    """The conditions, parts or files to hold out."""
    channel: Name = None
    """The signal's name, or its column number from 0, in files that have several."""
    sample_rate: Hertz = None
    """For files that do not state theirs."""
    resample: Hertz = None
    """The rate to work at. Default: the lowest in the data."""
    window: Count = None
    """Samples per window. Default: about a third of a second."""
    stride: Count = None
    """Samples between training windows. Default: half a window."""
    rpm: Number = None
    """Shaft speed. A slow shaft gets a longer window."""
    healthy: Names = ()
    """The labels that mean no fault, for counting false alarms. Default: healthy, normal, ..."""
    predict_condition: bool = False
    """Learn the working condition too, as the ChebyAT paper does."""
    nodes: Literal["time", "channels"] = "time"
    """MTAGCN: what the graph blocks link."""
    attention: Literal["eca", "se"] = "eca"
    """MTAGCN: efficient channel attention, or squeeze-and-excitation."""
    fault_weight: float = 1.0
    """MTAGCN: the fault task's weight in the loss."""
    severity_weight: float = 1.0
    """MTAGCN: the severity task's weight in the loss."""
    symmetrize: Literal["operator", "literal"] = "operator"
    """ChebyAT: the reading of its Eq. 8."""
    reconstruction_weight: float = 1.0
    """ChebyAT: the reconstruction error's weight in the loss."""

    # Experiments set these. They are no flags of `train`, which resumes such a run all the same.
    conditions: Suppress[tuple[str, ...]] = ()  # the only ones to use
    faults: Suppress[tuple[str, ...]] = ()
    paired: Suppress[bool] = False  # leave out the classes that only one condition has
    fold: Suppress[tuple[int, ...]] = ()  # the index from 0, and the number of folds

    def __post_init__(self) -> None:
        object.__setattr__(self, "model", self.model.lower())

    def check(self) -> None:
        if self.model not in NETWORKS:
            raise FlagError(f"there is no model {self.model!r}; choose from {', '.join(NETWORKS)}")
        check_range(self, "epochs", 1, 100_000)
        check_range(self, "seed", 0, 2**32 - 1)
        check_range(self, "window", MIN_WINDOW, MAX_WINDOW)
        check_range(self, "stride", 1)
        for name in ("sample_rate", "resample", "rpm"):
            check_range(self, name, 1e-3)
        for name in ("fault_weight", "severity_weight", "reconstruction_weight"):
            check_range(self, name, 0, 1e6)
        for name in ("data", "out"):
            if getattr(self, name) == "":
                raise FlagError(f"{flag(name)} is empty")
        if self.test_on and self.split not in ("file", "condition", "part"):
            raise FlagError("--test-on needs --split condition, part or file")
        if self.predict_condition and self.split == "condition":
            raise FlagError("--predict-condition cannot learn what --split condition holds out")
        if self.resume and self.out is None:
            raise FlagError("--resume needs --out, the run to go on with")
        check_exists(self.data)
        unused = NETWORK_FLAGS - set(self.settings)
        unused |= {"channel", "sample_rate", "rpm"} if self.data is None else set()
        for name in sorted(unused):
            if getattr(self, name) != getattr(Options, name):
                needs = f"with --model {self.model}" if name in NETWORK_FLAGS else "without --data"
                raise FlagError(f"{flag(name)} has no effect {needs}")

    @property
    def settings(self) -> dict[str, Any]:
        """The flags that go to this network's constructor."""
        return {name: getattr(self, name) for name in NETWORKS[self.model].flags}

    def to_json(self) -> dict[str, Any]:
        data = self.data and str(Path(self.data).absolute())
        return {k: v for k, v in asdict(self).items() if k not in _PER_CALL} | {"data": data}

    def check_same_run(self, stored: "Options") -> None:
        if started := self.difference(stored):
            raise FlagError(f"{self.out} was started {started}; --resume cannot change that")

    def difference(self, stored: "Options") -> str | None:
        """How `stored` was started otherwise. The data may have moved, so it is compared later."""
        for name in (f.name for f in fields(Options) if f.name not in (*_PER_CALL, "data")):
            if (before := getattr(stored, name)) != getattr(self, name):
                if before is None or before is False or before == ():
                    return f"without {flag(name)}"
                values = () if before is True else before if type(before) is tuple else (before,)
                return " ".join(["with", flag(name), *map(str, values)])
        return None


_PER_CALL = ("out", "resume", "device")
NETWORK_FLAGS = {name for entry in NETWORKS.values() for name in entry.flags}


def stored_options(run: Path) -> Options | None:
    """The flags that a run was started with, if it got that far."""
    return from_json(read_json(run / OPTIONS)) if (run / OPTIONS).is_file() else None


def from_json(content: dict[str, Any]) -> Options:
    known = {field.name for field in fields(Options)}
    stored: dict[str, Any] = {
        name: tuple(value) if isinstance(value, list) else value
        for name, value in content.items()
        if name in known
    }
    return Options(**stored)
