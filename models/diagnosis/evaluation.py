"""Score a trained model on labelled data."""

from pathlib import Path
from typing import Any

from models.data.catalog import find_sources
from models.data.recording import collect_notes
from models.data.segment import whole
from models.data.simulator import simulated_recordings
from models.diagnosis.metrics import evaluate_segments
from models.diagnosis.model import Model
from models.errors import InputError, listing


def evaluate(
    model: Model,
    data: Path | None,
    *,
    snr_db: float | None = None,
    channel: str | None = None,
    sample_rate: float | None = None,
) -> tuple[dict[str, Any], list[str]]:
    """Metrics over every window of `data`, and notes on what they do not show."""
    if data is not None:
        catalog = find_sources(data)
        recordings = [model.read(source, channel, sample_rate) for source in catalog.sources]
        notes = catalog.notes + collect_notes(recordings)
    elif model.synthetic:
        recordings, notes = simulated_recordings(seed=1), []
    else:
        raise InputError("this run was trained on real recordings; say what to score with --data")

    unfamiliar = []
    for recording in recordings:
        recording.replace_signal(model.preprocessing.apply(recording))
        if objections := model.objections(recording, recording.signal):
            unfamiliar.append(f"{recording.name} ({objections[-1]})")
    if unfamiliar:
        notes.append(f"unlike anything in training: {listing(unfamiliar, 3)}")
    trained_on = set(model.trained_on)
    if seen := sum(recording.digest in trained_on for recording in recordings):
        notes.append(f"{seen} of these {len(recordings)} recordings were used in training")

    labels = model.labels
    notes += labels.notes([recording.source for recording in recordings])
    truth = [labels.of(recording.source) for recording in recordings]
    for task, given in zip(labels.tasks, zip(*truth, strict=True), strict=True):
        unknown = sorted(set(given) - {"", *labels.names[task]})
        if task == "fault" and len(unknown) == len(set(given)):
            raise InputError(
                f"{data}: has the faults {listing(unknown)}, "
                f"but the run knows only {listing(labels.names[task])}"
            )
        if unknown:
            notes.append(f"the run never saw the {task} {listing(unknown)}; those count as errors")
    return evaluate_segments(model, [whole(r) for r in recordings], snr_db), notes
