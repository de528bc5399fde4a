"""The experiments, and the flags of `experiment`. Nothing slow is imported here."""

import os
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

import tyro
from tyro.conf import Positional, Suppress

from models.cli import SNR_RANGE, Count, FlagError, Location, Names, check_range, flag
from models.networks import NETWORKS
from models.training.options import NETWORK_FLAGS, NOISE_DB, Options


class Experiment(NamedTuple):
    title: str
    kind: Literal["holdout", "noise", "folds", "loads", "parts"]
    models: tuple[str, ...] = ("mtagcn", "chebyat")


_GNNS = ("chebyat", "chebynet", "gat", "gcn", "gin", "graphsage")
EXPERIMENTS = {
    "mtagcn-comparison": Experiment(
        "MTAGCN and its paper's other networks",
        "holdout",
        ("mtagcn", "mtcnn", "jlcnn", "mrfgcn", "dbn"),
    ),
    "mtagcn-ablation": Experiment("MTAGCN's ablation", "holdout", ("mtagcn", "m1", "m2")),
    "chebyat-comparison": Experiment("ChebyAT and its paper's other networks", "holdout", _GNNS),
    "chebyat-ablation": Experiment(
        "ChebyAT's ablation", "holdout", ("chebyat", "s-chebya", "s-chebynet", "chebynet")
    ),
    "cross-validation": Experiment("Cross-validation", "folds", _GNNS),
    "noise": Experiment("Noise added to the test signal", "noise"),
    "loads": Experiment("From one working condition to another", "loads"),
    "parts": Experiment("Unseen parts", "parts"),
}
# The flags that only some kinds of experiment take.
_KINDS = {
    "split": ("holdout", "noise"),
    "test_on": ("holdout", "noise"),
    "per_condition": ("holdout",),
    "predict_condition": ("holdout", "noise", "folds", "parts"),
    "folds": ("folds",),
    "snr": ("noise",),
}
_EXPERIMENT_HELP = f"One of {', '.join(EXPERIMENTS)}."
_MODELS_HELP = f"Instead of the experiment's own. Any of {', '.join(NETWORKS)}."


@dataclass(frozen=True, kw_only=True)
class Flags(Options):
    """Train several models, and compare them with each other and with a linear baseline.

    If it is stopped, run the same command again to continue.
    """

    name: Annotated[Positional[str], tyro.conf.arg(metavar="NAME", help=_EXPERIMENT_HELP)]
    out: Location = None
    """A folder for one data set and one set of training flags. The experiments in it share runs.
    Default: runs/experiments-DATA."""
    models: Annotated[Names, tyro.conf.arg(help=_MODELS_HELP, aliases=["--model"])] = ()
    seeds: Count = None
    """How many seeds to run, counting from --seed. Default: 3, or 1 for cross-validation."""
    conditions: Names = ()
    """Use only these conditions."""
    faults: Names = ()
    """Use only these faults."""
    per_condition: bool = False
    """Comparisons and ablations: train and test at each condition by itself."""
    folds: int = 10
    """For cross-validation."""
    snr: Annotated[tuple[float, ...], tyro.conf.arg(metavar="DB...")] = NOISE_DB
    """For noise: the signal-to-noise ratios."""
    model: Suppress[str] = Options.model
    resume: Suppress[bool] = False
    start_from: Suppress[str | None] = None

    @property
    def experiment(self) -> Experiment:
        return EXPERIMENTS[self.name.lower()]

    @property
    def chosen_models(self) -> list[str]:
        return list(dict.fromkeys(name.lower() for name in self.models or self.experiment.models))

    @property
    def chosen_seeds(self) -> range:
        usual = 1 if self.experiment.kind == "folds" else 3
        return range(self.seed, self.seed + (self.seeds or usual))

    @property
    def folder(self) -> Path:
        data = Path(self.data).resolve() if self.data else Path("synthetic")
        name = data.parent.name if data.name.lower() == "manifest.csv" else data.stem
        return Path(self.out or f"runs/experiments-{name}")

    @property
    def options(self) -> Options:
        """The flags that `train` has too."""
        return Options(**{field.name: getattr(self, field.name) for field in fields(Options)})

    def options_for(self, model: str, **changes: Any) -> Options:
        """The options of one run. A flag that its network lacks keeps its default."""
        lacking = NETWORK_FLAGS - set(NETWORKS[model].flags if model in NETWORKS else ())
        defaults = {name: getattr(Options, name) for name in lacking}
        return replace(self.options, model=model, **defaults, **changes)

    def check(self) -> None:
        if self.name.lower() not in EXPERIMENTS:
            choices = ", ".join(EXPERIMENTS)
            raise FlagError(f"there is no experiment {self.name!r}; choose from {choices}")
        if os.environ.get("WORLD_SIZE", "1") != "1":
            raise FlagError("experiments take no torchrun; start several with one --out instead")
        check_range(self, "seeds", 1, 100)
        check_range(self, "folds", 3, 100)
        lowest, highest = SNR_RANGE
        if not self.snr or not all(lowest <= snr <= highest for snr in self.snr):
            raise FlagError(f"--snr needs values from {lowest} to {highest}")
        for name, kinds in _KINDS.items():
            if self.is_given(name) and self.experiment.kind not in kinds:
                raise FlagError(f"{flag(name)} has no effect on the experiment {self.name}")
        if self.per_condition and self.split == "condition":
            raise FlagError("--per-condition leaves --split condition nothing to hold out")
        for model in self.chosen_models:
            self.options_for(model).check()
        taken = {name for model in self.chosen_models for name in NETWORKS[model].flags}
        for name in sorted(NETWORK_FLAGS - taken):
            if self.is_given(name):
                raise FlagError(f"{flag(name)} has no effect on {', '.join(self.chosen_models)}")
