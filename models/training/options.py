"""The flags of `train`."""

import json
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, get_args, get_origin, get_type_hints

import tyro
from tyro.conf import Suppress

from models.cli import (
    Count,
    FlagError,
    Hertz,
    Location,
    Name,
    Names,
    check_exists,
    check_range,
    flag,
)
from models.data.flags import READING_FLAGS, ReadingFlags
from models.data.sizes import MAX_WINDOW, MIN_WINDOW
from models.errors import InputError
from models.networks import NETWORKS, network_class
from models.storage import OPTIONS, read_json

if TYPE_CHECKING:
    from models.networks.recipe import Recipe

ModelName = Annotated[str, tyro.conf.arg(metavar="NAME", help=f"One of {', '.join(NETWORKS)}.")]
SplitName = Annotated[
    Literal["time", "file", "random", "condition", "part"] | None,
    tyro.conf.arg(metavar="{time,file,random,condition,part}", help_behavior_hint=""),
]
NOISE_DB = (10, 4, 0, -4, -8)  # the signal-to-noise ratios of a noise sweep


@dataclass(frozen=True)
class Options(ReadingFlags):
    """Train a fault-diagnosis model, test it, and write a run with a report.

    With one class, such as a folder of healthy recordings, learn the machine's baseline (its
    normal range) instead.
    """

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
    """Continue the run in --out, with the flags that it was started with."""
    start_from: Location = None
    """An earlier run, whose network the new one starts with. The classes may differ."""
    split: SplitName = None
    """What to test on. Default: part if a manifest names parts, file if each class has five
    files or they are too short to cut, and otherwise time."""
    test_on: Names = ()
    """The conditions, parts or files to hold out."""
    resample: Hertz = None
    """The rate to work at. Default: the lowest in the data."""
    window: Count = None
    """Samples per window. Default: about a third of a second."""
    stride: Count = None
    """Samples between training windows. Default: half a window."""
    healthy: Names = ()
    """The labels that mean no fault, which need the most evidence. Default: healthy, normal, ..."""
    predict_condition: bool = False
    """Learn the working condition too, as the ChebyAT paper does."""
    nodes: Literal["time", "channels", "bands"] = "time"
    """MTAGCN: what its graphs link: time steps, feature channels, or frequency bands."""
    attention: Literal["eca", "se"] = "eca"
    """MTAGCN: efficient channel attention, or squeeze-and-excitation."""
    fault_weight: float = 1.0
    """MTAGCN: the fault task's weight in the loss."""
    severity_weight: float = 1.0
    """MTAGCN: the severity task's weight in the loss."""
    symmetrize: Literal["operator", "literal"] = "operator"
    """ChebyAT: how to interpret the symmetrisation in its Eq. 8."""
    reconstruction_weight: float = 1.0
    """ChebyAT: the reconstruction error's weight in the loss."""

    # Experiments set these. They are not flags of `train`, but `train --resume` restores them.
    conditions: Suppress[tuple[str, ...]] = ()  # if given, only these conditions are used
    faults: Suppress[tuple[str, ...]] = ()
    paired: Suppress[bool] = False  # whether to leave out the classes that only one condition has
    fold: Suppress[tuple[int, ...]] = ()  # the index from 0, and the number of folds
    # Set by --start-from: the digests of the recordings that the earlier run was trained on.
    trained_before: Suppress[tuple[str, ...]] = ()
    # These two are False in runs of format 1, which must resume with the default split and the
    # simulated faults that they began with.
    hold_out_by_default: Suppress[bool] = True
    simulate_rotor_faults: Suppress[bool] = True

    def __post_init__(self) -> None:
        object.__setattr__(self, "model", self.model.lower())

    def check(self) -> None:
        if self.model not in NETWORKS:
            raise FlagError(f"there is no model {self.model!r}; choose from {', '.join(NETWORKS)}")
        check_range(self, "epochs", 1, 100_000)
        check_range(self, "seed", 0, 2**32 - 1)
        check_range(self, "window", MIN_WINDOW, MAX_WINDOW)
        check_range(self, "stride", 1)
        check_range(self, "resample", 1e-3)
        self.check_reading()
        for name in ("fault_weight", "severity_weight", "reconstruction_weight"):
            check_range(self, name, 0, 1e6)
        for name in ("data", "out", "start_from"):
            if getattr(self, name) == "":
                raise FlagError(f"{flag(name)} is empty")
        if self.test_on and self.split not in ("file", "condition", "part"):
            raise FlagError("--test-on needs --split condition, part or file")
        if self.predict_condition and self.split == "condition":
            raise FlagError("--predict-condition cannot learn what --split condition holds out")
        if self.nodes == "bands" and self.recipe == "paper":
            raise FlagError("--nodes bands needs a spectrogram, which --recipe paper does not have")
        if self.resume and self.out is None:
            raise FlagError("--resume needs --out, the run to continue")
        check_exists(self.data, None if self.resume else self.start_from)
        unused = NETWORK_FLAGS - set(self.settings)
        unused |= set(READING_FLAGS) if self.data is None else set()
        for name in sorted(unused):
            if self.is_given(name):
                needs = f"with --model {self.model}" if name in NETWORK_FLAGS else "without --data"
                raise FlagError(f"{flag(name)} has no effect {needs}")

    def is_given(self, name: str) -> bool:
        """Whether the flag `name` differs from its default."""
        return getattr(self, name) != getattr(type(self), name)

    @property
    def chosen_recipe(self) -> "Recipe":
        """The network's recipe that --recipe names. This imports torch."""
        return network_class(self.model).recipes[self.recipe]

    @property
    def settings(self) -> dict[str, Any]:
        """The flags that go to this network's constructor."""
        return {name: getattr(self, name) for name in NETWORKS[self.model].flags}

    def to_json(self) -> dict[str, Any]:
        paths = {k: (path := getattr(self, k)) and str(Path(path).absolute()) for k in _PATHS}
        return {k: v for k, v in asdict(self).items() if k not in _PER_CALL} | paths

    def check_same_run(self, stored: "Options") -> None:
        started = self.difference(stored)
        if self.to_json()["start_from"] != stored.start_from:
            started = f"from {stored.start_from or 'no other run'}"
        if started:
            raise FlagError(f"{self.out} was started {started}; --resume cannot change that")

    def difference(self, stored: "Options") -> str | None:
        """The first flag in which `stored` differs, as a phrase such as "with --seed 1", or None.

        Paths are ignored, since the data may have moved. Its contents are compared later.
        """
        for name in (f.name for f in fields(Options) if f.name not in _PER_CALL + _PATHS):
            if (before := getattr(stored, name)) != getattr(self, name):
                if before is None or before is False or before == ():
                    return f"without {flag(name)}"
                values = () if before is True else before if type(before) is tuple else (before,)
                return " ".join(["with", flag(name), *map(str, values)])
        return None


NEWER_DEFAULTS = ("hold_out_by_default", "simulate_rotor_faults")  # False if a run lacks them
_PER_CALL = ("out", "resume", "device")  # not stored, and free to differ on --resume
_PATHS = ("data", "start_from")
NETWORK_FLAGS = {name for entry in NETWORKS.values() for name in entry.flags}


def stored_options(run: Path) -> Options | None:
    """The flags that a run was started with, if it got that far."""
    path = run / OPTIONS
    return from_json(read_json(path), path) if path.is_file() else None


def from_json(content: dict[str, Any], path: Path) -> Options:
    """Read stored options. `path` names their file in the error for a value of the wrong type."""
    stored: dict[str, Any] = dict.fromkeys(NEWER_DEFAULTS, False)
    for name, kind in get_type_hints(Options).items():
        if name in content:
            value = content[name]
            stored[name] = tuple(value) if isinstance(value, list) else value
            if not _has_type(stored[name], kind):
                raise InputError(f"{path}: damaged: {name} cannot be {json.dumps(value)[:60]}")
    return Options(**stored)


def _has_type(value: object, kind: Any) -> bool:
    origin, arguments = get_origin(kind), get_args(kind)
    if origin is Literal:
        return value in arguments
    if origin is tuple:
        return isinstance(value, tuple) and all(_has_type(item, arguments[0]) for item in value)
    if origin is not None:  # a union
        return any(_has_type(value, member) for member in arguments)
    return type(value) is kind or (kind is float and type(value) is int)
