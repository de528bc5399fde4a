"""Score a run on labelled data: the network on each window, and the verdict on each file."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from models.data.augment import add_noise
from models.data.catalog import find_sources
from models.data.flags import NO_FLAGS, ReadingFlags
from models.data.labels import is_healthy_word
from models.data.recording import collect_notes
from models.data.segment import Segment, whole
from models.data.simulator import ROTOR_FAULTS, simulated_recordings
from models.diagnosis.baseline import Baseline
from models.diagnosis.metrics import count_alarms, measure, tally, truth_of
from models.diagnosis.model import Model
from models.diagnosis.reading import read_for
from models.diagnosis.verdict import Verdict, judge, probabilities_of_each
from models.errors import InputError, listing


def evaluate(
    model: Model | Baseline,
    data: Path | None,
    flags: ReadingFlags = NO_FLAGS,
    *,
    snr_db: float | None = None,
    scale: float | None = None,
) -> tuple[dict[str, Any], list[str]]:
    """Return the metrics over all windows and files of `data`, and notes for the user.

    If `data` is None, a run that was trained on simulated data is scored on new simulated data.
    """
    if data is not None:
        catalog = find_sources(data, flags)
        recordings = [read_for(model, source, flags, scale) for source in catalog.sources]
        notes = catalog.notes + collect_notes(recordings)
    elif model.synthetic:
        has_rotor_faults = not ROTOR_FAULTS.keys().isdisjoint(model.labels.names["fault"])
        recordings, notes = simulated_recordings(seed=1, rotor_faults=has_rotor_faults), []
    else:
        raise InputError("this run was trained on real recordings; say what to score with --data")
    for recording in recordings:
        recording.replace_signal(model.preprocessing.apply(recording))
    metrics, verdicts = judge_segments(model, [whole(r) for r in recordings], snr_db)

    if unfamiliar := [f"{v.file} ({v.warnings[0]})" for v in verdicts if v.unfamiliar]:
        notes.append(f"called unknown: {listing(unfamiliar, 3)}")
    trained_on = set(model.trained_on)
    if seen := sum(recording.digest in trained_on for recording in recordings):
        notes.append(f"{seen} of these {len(recordings)} recordings were used in training")
    if isinstance(model, Model):
        labels = model.labels
        notes += labels.notes([recording.source for recording in recordings])
        truth = [labels.of(recording.source) for recording in recordings]
        for task, given in zip(labels.tasks, zip(*truth, strict=True), strict=True):
            if unseen := sorted(set(given) - {"", *labels.names[task]}):
                notes.append(
                    f"the run never saw the {task} {listing(unseen)}, so those windows count as "
                    f"errors; it knows {listing(labels.names[task])}"
                )
    return metrics, notes


def judge_segments(
    model: Model | Baseline, segments: Sequence[Segment], snr_db: float | None = None
) -> tuple[dict[str, Any], list[Verdict]]:
    """The metrics of preprocessed segments, and the verdict that `predict` would give on each."""
    metrics: dict[str, Any] = {"fault": {}}
    signals, scored = [segment.signal for segment in segments], None
    if isinstance(model, Model):
        scored = model.score_segments(segments, snr_db)
        probabilities = model.probabilities(scored.scores)
        if not np.isfinite(probabilities).all():
            raise InputError("the model gave numbers that are not finite; is it damaged?")
        metrics = measure(model.labels, truth_of(model.labels, segments, scored), probabilities)
    per_segment = probabilities_of_each(model, signals, scored)
    rng = np.random.default_rng(0)
    verdicts = []
    for segment, own in zip(segments, per_segment, strict=True):
        signal = segment.signal
        if snr_db is not None:
            signal = add_noise(signal[None], snr_db, model.preprocessing.band, rng)[0]
        verdicts.append(judge(model, segment.recording, signal, own))
    metrics["fault"]["verdicts"] = _count_verdicts(model, verdicts)
    return metrics, verdicts


def _count_verdicts(model: Model | Baseline, verdicts: Sequence[Verdict]) -> dict[str, Any]:
    """Count correct verdicts, unknown verdicts, false alarms and missed faults.

    "Unknown" is an alarm: it is a false alarm on a healthy file, and not a miss on a faulty one.
    """
    labels = model.labels
    truth = np.array([labels.of(verdict.recording.source)[0] for verdict in verdicts], dtype=object)
    named = np.array([verdict.fault for verdict in verdicts], dtype=object)
    known = labels.names["fault"]
    is_healthy = np.array(
        [name in labels.healthy if name in known else is_healthy_word(name) for name in truth]
    )
    called_healthy = np.isin(named, labels.healthy)
    # A healthy label that the run does not know, such as "normal" for its "healthy", matches too.
    is_right = (truth == named) | (is_healthy & called_healthy & ~np.isin(truth, known))

    return {
        "right": tally(is_right, "files"),
        "unknown": tally(np.array([verdict.unfamiliar for verdict in verdicts]), "files"),
        **count_alarms(labels, is_healthy, called_healthy, "files"),
    }
