"""The runs that an experiment asks for. Identical runs get the same name in every experiment."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from models.data.selection import class_title, labels_of, select
from models.data.source import Source
from models.errors import InputError, listing
from models.experiments.flags import Flags
from models.training.options import Options


class Case(NamedTuple):
    """One way to split the data. Every model is trained on it with every seed."""

    name: str  # in tables
    tag: str  # in the runs' names
    changes: dict[str, Any]  # to the options


@dataclass(frozen=True)
class Job:
    case: str
    variant: str  # the run's name without the model's
    options: Options

    @property
    def name(self) -> str:
        return f"{self.options.model}-{self.variant}"


@dataclass
class Plan:
    name: str  # of the result files
    selection: str  # a short name for the chosen conditions and faults; empty if all are used
    cases: list[str]
    jobs: list[Job] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def make_plan(flags: Flags, sources: list[Source]) -> Plan:
    """List the runs for the selected `sources`, with all those of one seed before the next."""
    kind, notes = flags.experiment.kind, list[str]()
    chosen = {
        name: tuple(labels_of(sources, name[:-1])) if getattr(flags, name) else ()
        for name in ("conditions", "faults")
    }
    if kind == "folds":
        count = flags.folds
        cases = [
            Case(f"fold {i + 1}", f"fold{i + 1}of{count}", {"fold": (i, count)})
            for i in range(count)
        ]
    elif kind == "loads":
        cases = _unseen_conditions(sources, notes)
    elif kind == "parts":
        cases = _unseen_parts(sources, notes)
    elif flags.per_condition:
        cases = [Case(c, "", {"conditions": (c,)}) for c in _required_labels(sources, "condition")]
    else:
        cases = [Case("test", "", {})]
    selection = _selection(replace(flags.options, **chosen))  # type: ignore[arg-type]
    split = _tag(flags.split, flags.test_on or ("",)) if flags.split else ""
    differs = (flags.per_condition and "per-condition", flags.folds != Flags.folds and flags.folds)
    name = _join(flags.name.lower(), selection, split, *differs)
    plan = Plan(name, selection, [case.name for case in cases], notes=notes)
    for seed in flags.chosen_seeds:
        for case in cases:
            for model in flags.chosen_models:
                options = flags.options_for(model, seed=seed, **chosen | case.changes)
                variant = _join(_selection(options), split, case.tag, f"seed{seed}")
                plan.jobs.append(Job(case.name, variant, options))
    return plan


def _required_labels(sources: list[Source], kind: str) -> list[str]:
    """The distinct conditions or parts. Raises `InputError` if a file has none."""
    if lacking := [source.path for source in sources if not getattr(source, kind)]:
        raise InputError(
            f"{listing(lacking, 3)}: no {kind} is given, which this experiment needs; "
            f"use a manifest with a {kind} column"
        )
    return labels_of(sources, kind)


def _unseen_conditions(sources: list[Source], notes: list[str]) -> list[Case]:
    """Train at one condition, and test at all the others."""
    _required_labels(sources, "condition")
    sources = select(sources, (), (), paired=True)[0]
    conditions, classes = labels_of(sources, "condition"), defaultdict(set)
    for source in sources:
        classes[source.condition].add(class_title(source))
    cases = []
    for condition in conditions:
        if lacking := sorted(set(map(class_title, sources)) - classes[condition]):
            notes.append(f"the condition {condition} lacks {listing(lacking)}, and so do its pairs")
        if len(classes[condition]) < 2:
            notes.append(f"the condition {condition} has one class, so nothing is trained on it")
            continue
        others = tuple(other for other in conditions if other != condition)
        changes = {"split": "condition", "test_on": others, "paired": True}
        cases.append(Case(condition, _tag("from", [condition]), changes))
    if not cases:
        raise InputError("this experiment needs two classes that each occur in two conditions")
    return cases


def _unseen_parts(sources: list[Source], notes: list[str]) -> list[Case]:
    """Hold out each part whose fault also occurs on another part."""
    parts, of_fault = _required_labels(sources, "part"), defaultdict(set)
    for source in sources:
        of_fault[source.fault].add(source.part)
    spare = {part for members in of_fault.values() if len(members) > 1 for part in members}
    if not spare:
        raise InputError("this experiment needs a fault that was recorded on two parts or more")
    if kept := [part for part in parts if part not in spare]:
        notes.append(f"never held out, as no other part has their fault: {listing(kept)}")
    return [
        Case(part, _tag("part", [part]), {"split": "part", "test_on": (part,)})
        for part in parts
        if part in spare
    ]


def _selection(options: Options) -> str:
    return _join(_tag("at", options.conditions), _tag("of", options.faults))


def _tag(word: str, labels: Sequence[str]) -> str:
    """A piece of a file name. Labels that are long or unsafe there are shortened and hashed."""
    text = "+".join(labels)
    if len(text) > 24 or not all(re.fullmatch(r"[a-z0-9._]*", label) for label in labels):
        digest = hashlib.sha256(ascii(list(labels)).encode()).hexdigest()[:8]
        text = f"{re.sub(r'[^a-z0-9.+]+', '_', text.lower())[:24]}_{digest}"
    return _join(word, text) if labels else ""


def _join(*pieces: object) -> str:
    return "-".join(str(piece) for piece in pieces if piece)
