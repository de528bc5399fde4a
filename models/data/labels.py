"""Tasks, labels and classes.

A task is one thing to predict: the fault, the severity or the working condition. A class is a
combination of one label per task that occurs in the training data.
"""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from models.data.source import Source, label_key
from models.errors import InputError, listing

NO_SEVERITY = "none"
UNKNOWN = "unknown"  # the verdict on a recording that resembles no class
MAX_CLASSES = 1000
_HEALTHY = re.compile(
    r"((bearing|gear) )?(healthy?|normale?|baseline|good|ok|okay|intact|undamaged|none|[hn]|"
    r"no ?(fault|defect|damage)|fault free|sain|gesund|intakt|gut|sano|saudável|正常)"
    r"( (bearing|gear|baseline|data|state|condition))*"
)


def is_healthy_word(label: str) -> bool:
    return bool(_HEALTHY.fullmatch(re.sub(r"[_-]", " ", label_key(label))))


def check_faults(faults: Iterable[str]) -> None:
    """Refuse a fault called "unknown", which could not be told from the verdict of that name."""
    if taken := [name for name in faults if label_key(name) == UNKNOWN]:
        raise InputError(
            f"the label {taken[0]!r} is reserved for recordings that resemble no class; rename it"
        )


def natural_order(label: str) -> list[tuple[float, str]]:
    """A sort key that puts 9 before 10."""
    pieces = re.split(r"(\d+(?:\.\d+)?)", label)
    return [(float(p), p) if i % 2 else (0.0, p) for i, p in enumerate(pieces)]


@dataclass(frozen=True)
class Labels:
    tasks: tuple[str, ...]  # "fault" first
    classes: tuple[tuple[str, ...], ...]  # one label per task
    healthy: tuple[str, ...] = ()  # the faults that mean "nothing wrong"

    @cached_property
    def names(self) -> dict[str, list[str]]:
        """Each task's labels, in the order of the network's outputs."""
        return {
            task: list(dict.fromkeys(labels[column] for labels in self.classes))
            for column, task in enumerate(self.tasks)
        }

    @cached_property
    def table(self) -> np.ndarray:
        """[classes, tasks]: the labels of each class, as indices into `names`."""
        return self.encode(self.classes)

    @cached_property
    def _spellings(self) -> dict[tuple[str, str], str]:
        return {(t, label_key(name)): name for t, names in self.names.items() for name in names}

    def of(self, source: Source) -> tuple[str, ...]:
        """A recording's label per task, spelt as in training; empty where it has none."""
        given = {task: getattr(source, task) for task in self.tasks}
        found = {t: self._spellings.get((t, label_key(name)), name) for t, name in given.items()}
        if found.get("severity") == "":
            known = {labels[1] for labels in self.classes if labels[0] == found["fault"]}
            found["severity"] = NO_SEVERITY if known == {NO_SEVERITY} else ""
        return tuple(found.values())

    def notes(self, sources: Sequence[Source]) -> list[str]:
        """Notes that name the recordings which have no label for some task."""
        rows = [(source.path, self.of(source)) for source in sources]
        return [
            f"no {task} is given, so that task leaves out: {listing(paths, 3)}"
            for column, task in enumerate(self.tasks)
            if (paths := [path for path, labels in rows if not labels[column]])
        ]

    def encode(self, rows: Sequence[tuple[str, ...]]) -> np.ndarray:
        """[rows, tasks]: indices into `names`, and -1 for a missing or unknown label."""
        index = [{name: i for i, name in enumerate(self.names[task])} for task in self.tasks]
        codes = [
            [table.get(name, -1) for table, name in zip(index, row, strict=True)] for row in rows
        ]
        return np.array(codes, dtype=np.int64)

    def targets(self, sources: Iterable[Source]) -> np.ndarray:
        """[sources, tasks]: the recordings' labels, encoded as by `encode`."""
        return self.encode([self.of(source) for source in sources])

    def allowed(self, targets: np.ndarray) -> np.ndarray:
        """[rows, classes]: True where a class matches every label given in `targets` [rows, tasks].

        A row with a missing label (-1) matches several classes.
        """
        return ((targets[:, None] == self.table) | (targets[:, None] < 0)).all(axis=2)


def learn_labels(
    sources: Sequence[Source], tasks: tuple[str, ...], healthy: Sequence[str] = ()
) -> Labels:
    """Collect the classes that occur in the training recordings.

    `healthy` names the healthy labels. If it is empty, they are recognised by name, such as
    "normal".
    """
    check_faults({source.fault for source in sources})
    with_severity = {source.fault for source in sources if source.severity}
    classes, without_severity = set(), []
    for source in sources:
        row = {task: getattr(source, task) for task in tasks}
        if row.get("condition") == "":
            raise InputError(f"{source.path}: has no condition, which --predict-condition needs")
        if "severity" in row and source.fault not in with_severity:
            row["severity"] = NO_SEVERITY
        if all(row.values()):
            classes.add(tuple(row.values()))
        elif "condition" in row:
            without_severity.append(source)
    seen = {(labels[0], labels[-1]) for labels in classes}
    if unmatched := [s.path for s in without_severity if (s.fault, s.condition) not in seen]:
        raise InputError(
            f"{listing(unmatched, 3)}: --predict-condition needs a severity here, as no other "
            "recording of that fault has one at that condition"
        )
    if not 2 <= len(classes) <= MAX_CLASSES:
        found = listing(sorted(" / ".join(labels) for labels in classes), 3)
        raise InputError(f"training needs 2 to {MAX_CLASSES} classes, and the data has: {found}")
    ordered = tuple(sorted(classes, key=lambda labels: [natural_order(name) for name in labels]))
    faults = {label_key(labels[0]): labels[0] for labels in ordered}
    if unknown := [name for name in healthy if label_key(name) not in faults]:
        raise InputError(f"--healthy {listing(unknown)}: the faults are {listing(faults.values())}")
    keys = [label_key(name) for name in healthy] or list(filter(is_healthy_word, faults))
    return Labels(tasks, ordered, tuple(faults[key] for key in keys))
