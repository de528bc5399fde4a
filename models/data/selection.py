"""Select some of a data set's conditions and faults, by their labels and without reading files."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from models.data.labels import natural_order
from models.data.source import Source, label_key, title
from models.errors import InputError, listing


def class_title(source: Source) -> str:
    return title(source.fault_and_severity)


def labels_of(sources: Iterable[Source], kind: str) -> list[str]:
    """The distinct values of the label `kind` (such as "fault"), in natural order."""
    return sorted({getattr(source, kind) for source in sources} - {""}, key=natural_order)


def find_group(value: str, groups: list[str], kind: str, flag: str) -> str:
    """Find the one condition, fault, part or file among `groups` that the user's `value` means.

    A number matches with any unit, so `1` finds `1 hp`. A file may be given by its name alone.
    `kind` and `flag` are used in the error message.
    """

    def quantity(text: str) -> float | str:
        match = re.fullmatch(r"(\d*[.,]?\d+) ?[a-z%]*", label_key(text))
        return float(match[1].replace(",", ".")) if match else text

    def same_file(group: str) -> bool:
        tail = Path(value).parts
        return (
            Path(group).parts[-len(tail) :] == tail
            or Path(group).resolve() == Path(value).resolve()
        )

    if not groups:
        raise InputError(f"{flag} {value}: the data has no {kind}; use a manifest with that column")
    matches = [group for group in groups if label_key(group) == label_key(value)] or [
        group
        for group in groups
        if (same_file(group) if kind == "file" else quantity(group) == quantity(value))
    ]
    if len(matches) != 1:
        choices = listing(sorted(matches or groups, key=natural_order), 30)
        raise InputError(f"{flag} {value}: name one {kind} of {choices}")
    return matches[0]


def select(
    sources: list[Source], conditions: Sequence[str], faults: Sequence[str], paired: bool
) -> tuple[list[Source], list[str]]:
    """Return the sources with those conditions and faults (all, if none is named), and notes.

    With `paired`, classes that occur in only one condition are left out too.
    """
    kept = sources
    for kind, values in (("condition", conditions), ("fault", faults)):
        if values:
            known = labels_of(sources, kind)
            wanted = {find_group(value, known, kind, f"--{kind}s") for value in values}
            kept = [source for source in kept if getattr(source, kind) in wanted]
    if not kept:
        raise InputError("no recording has one of those --conditions and one of those --faults")
    if not paired:
        return kept, []
    found = defaultdict(set)
    for source in kept:
        found[class_title(source)].add(source.condition)
    unpaired = {name: min(where) for name, where in found.items() if len(where) == 1}
    notes = [
        f"the class {name} is left out, as only the condition {condition} has it"
        for name, condition in unpaired.items()
    ]
    return [source for source in kept if class_title(source) not in unpaired], notes
