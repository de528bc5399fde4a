"""The scores of an experiment's runs, grouped by model, test and seed."""

from collections import defaultdict
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any

from models.experiments.flags import Flags
from models.experiments.plan import Plan
from models.networks import LINEAR

CLEAN = "clean"
SCORES = ("auc", "precision", "recall", "f1")

Figures = dict[str, float]  # such as "accuracy", "fault_accuracy" and "fault_weighted_f1"


def noise_key(snr_db: float) -> str:
    return f"SNR {snr_db:g} dB"


def pair(source: str, target: str) -> str:
    return f"{source} → {target}"


@dataclass
class Outcome:
    """One model's result for one case and seed."""

    model: str
    seed: int
    case: str
    path: str  # within --out
    record: dict[str, Any]  # `metrics.json`, or as much of it as the linear baseline has
    measured: dict[str, Any]  # further measurements: cost, t-SNE map and scores in noise

    @property
    def seconds(self) -> float:
        """The time spent training, including the validation after each epoch."""
        record = self.record
        return record.get("seconds") or sum(row["seconds"] for row in record["history"])


def figures(metrics: dict[str, Any]) -> Figures:
    """The defined scores of one test, under flat names."""
    found = {"accuracy": metrics["joint"]["accuracy"], "recall": metrics["joint"]["recall"]}
    for task, scores in metrics.items():
        if task != "joint":
            found |= {f"{task}_{key}": scores[key] for key in ("accuracy", *SCORES)}
            found |= {f"{task}_weighted_{key}": scores["weighted"][key] for key in SCORES}
    for key in ("false_alarms", "missed_faults"):
        found[key] = (metrics["fault"][key] or {}).get("rate")
    return {key: value for key, value in found.items() if value is not None}


@dataclass
class Results:
    flags: Flags
    plan: Plan
    outcomes: list[Outcome] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)

    @property
    def models(self) -> list[str]:
        return [*self.flags.chosen_models, LINEAR]

    def of(self, model: str) -> list[Outcome]:
        return [outcome for outcome in self.outcomes if outcome.model == model]

    def tests(self, outcome: Outcome) -> dict[str, dict[str, Any]]:
        """The metrics of each test of a run, by the test's name."""
        kind, record = self.flags.experiment.kind, outcome.record
        if kind == "loads":
            return {pair(outcome.case, name): m for name, m in record["conditions"].items()}
        if kind == "noise":
            keys = map(noise_key, sorted(self.flags.snr, reverse=True))
            return {CLEAN: record["test"]} | {key: outcome.measured[key]["test"] for key in keys}
        return {outcome.case: record["test"]}

    @property
    def test_names(self) -> list[str]:
        ordered = sorted(self.outcomes, key=lambda outcome: self.plan.cases.index(outcome.case))
        return list(dict.fromkeys(name for outcome in ordered for name in self.tests(outcome)))

    def samples(self, model: str, test: str) -> list[Figures]:
        """A model's scores in one test, with one entry for each seed."""
        found = (self.tests(outcome).get(test) for outcome in self.of(model))
        return [figures(metrics) for metrics in found if metrics]

    def overall(self, model: str) -> list[Figures]:
        """A model's scores without added noise: each fold's, or each seed's mean over the tests.

        A seed with a missing run is left out, since its mean would not be comparable.
        """
        kind, cases = self.flags.experiment.kind, {outcome.case for outcome in self.outcomes}
        if kind == "noise":
            return self.samples(model, CLEAN)
        by_seed = defaultdict(list)
        for outcome in self.of(model):
            by_seed[outcome.seed].append(outcome)
        samples = []
        for runs in (runs for runs in by_seed.values() if len(runs) == len(cases)):
            rows = [figures(metrics) for run in runs for metrics in self.tests(run).values()]
            keys = dict.fromkeys(key for row in rows for key in row)
            mean = {key: fmean(row[key] for row in rows if key in row) for key in keys}
            samples += rows if kind == "folds" else [mean]
        return samples
