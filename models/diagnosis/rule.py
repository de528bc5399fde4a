"""The rule behind a verdict: a class is named only if the recording resembles its training data.

- To be called healthy, the whole recording must resemble the healthy data.
- For a fault to be named, at least half of the windows that are not healthy must resemble that
  fault's data. They may be louder than it.
- If no class is known to be healthy, any class might be, so the rule for healthy applies to all.

A network that has seen few healthy machines tends to find faults in new ones. Its fault is replaced
by healthy only if the recording is typical of the healthy data, and both its level and its spectrum
rule that fault out.
"""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np

from models.diagnosis.baseline import Baseline
from models.diagnosis.changes import Change
from models.diagnosis.lasting import first_lasting, lasting_value, lasting_windows
from models.diagnosis.model import Model
from models.diagnosis.resemblance import Comparison, Resemblance

# A recording that is this many times nearer to the healthy data does not resemble a fault.
NEARER = 2.0
# A fault's level is ruled out this far below its quietest training window (half the RMS).
QUIETER_DB = 6.0


class Decision(NamedTuple):
    best: int  # the index of the network's most probable class over `part`
    part: np.ndarray  # [windows]: a mask of the windows that the verdict is about
    objections: list[str]  # why `best` cannot be named; empty if it can
    changes: list[Change]  # the measurements behind the objections
    # [windows]: the deviation from healthy, or from the likeliest class if none is healthy.
    deviations: np.ndarray
    onset: int | None  # the first window that is not healthy
    healthy_instead: int | None = None  # the class to name, if `best` is a fault that is ruled out


def decide(
    model: Model | Baseline, signal: np.ndarray, probabilities: np.ndarray, channels: list[str]
) -> Decision:
    """Apply the rule to a preprocessed signal and its class probabilities [windows, classes].

    `channels` holds the names of the signal's channels, for the objections.
    """
    healthy = model.labels.healthy
    faults = np.array([labels[0] for labels in model.labels.classes], dtype=object)
    profiles = model.familiarity.describe(signal, model.preprocessing)

    @cache
    def compare(fault: str) -> Comparison:
        strict = fault in healthy or not healthy
        return model.familiarity.compare(profiles, fault, strict, model.preprocessing)

    def best_over(windows: np.ndarray) -> int:
        return int(probabilities[windows].mean(axis=0).argmax())

    def is_clearly(name: str) -> bool:
        """Whether the whole recording is clearly of this healthy class, despite the network."""
        own = compare(name)
        # Runs of format 1 did not store which class their data belonged to.
        if not isinstance(model.familiarity, Resemblance) or lasting_value(own.deviation) > 1:
            return False
        references = model.familiarity.references
        not_cleared = (own.deviation > 1) | ~references[name].is_typical(profiles)
        for fault in {likeliest, *window_faults} - set(healthy):
            ruled_out = NEARER * own.distance < compare(fault).distance
            ruled_out &= references[fault].quieter_db(profiles) > QUIETER_DB
            not_cleared |= ~ruled_out & ((window_faults == fault) | (fault == likeliest))
        return not lasting_windows(not_cleared).any()

    everything = np.ones(len(probabilities), dtype=bool)
    likeliest = faults[best_over(everything)]
    normal = [compare(fault) for fault in healthy or [likeliest]]
    deviations = np.min([comparison.deviation for comparison in normal], axis=0)
    window_faults = faults[probabilities.argmax(axis=1)]
    seems_faulty = bool(healthy) and likeliest not in healthy
    if seems_faulty:
        if clear := [name for name in healthy if is_clearly(name)]:
            instead = np.where(np.isin(faults, clear), probabilities.mean(axis=0), -1).argmax()
            best = best_over(everything)
            return Decision(best, everything, [], [], deviations, None, int(instead))
        suspect = ~np.isin(window_faults, healthy)
    elif healthy:
        suspect = _confirmed_faults(window_faults, healthy, compare)
    else:
        suspect = ~everything
    changed = lasting_windows(suspect | (deviations > 1))
    part = changed if changed.any() else everything
    best = best_over(part)
    onset = first_lasting(part) if changed.any() or seems_faulty else None

    comparison = compare(faults[best]) if healthy else normal[0]
    failed = part & (comparison.deviation > 1)
    if healthy and faults[best] not in healthy:
        resembles = 2 * failed.sum() <= part.sum()
        to_healthy = np.min([own.distance for own in normal], axis=0)
        looks_healthy = (deviations <= 1) & (NEARER * to_healthy < comparison.distance)
        if resembles and 2 * looks_healthy[part].sum() > part.sum():
            reason = f"the network finds {faults[best]}, but it is far more like the healthy data"
            return Decision(best, part, [reason], [], deviations, onset)
    else:  # with several healthy classes, it must resemble the very one that is named
        resembles = onset is None and lasting_value(comparison.deviation) <= 1
    if resembles:
        return Decision(best, part, [], [], deviations, onset)
    changes = comparison.changes(failed) if failed.any() else []
    objections = [change.warning(channels) for change in changes]
    objections = objections or ["the network finds faults in part of it, but no single one"]
    return Decision(best, part, objections, changes, deviations, onset)


def _confirmed_faults(
    window_faults: np.ndarray, healthy: tuple[str, ...], compare: Callable[[str], Comparison]
) -> np.ndarray:
    """A mask of the windows that the network calls faulty and that are nearer to that fault.

    Nearer means that the profile is at least as close to that fault's data as to the healthy data.
    A network errs on some windows of any recording, so without this there would be false alarms.
    """
    to_healthy = np.min([compare(fault).distance for fault in healthy], axis=0)
    confirmed = np.zeros(len(window_faults), dtype=bool)
    for fault in set(window_faults) - set(healthy):
        confirmed |= (window_faults == fault) & (compare(fault).distance <= to_healthy)
    return confirmed
