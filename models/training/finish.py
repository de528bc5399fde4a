"""Test the saved model, and write the report and the metrics."""

from pathlib import Path
from typing import Any

import numpy as np

from models.data.segment import Segment
from models.diagnosis.checkpoint import load_model
from models.diagnosis.metrics import evaluate_segments, truth_of
from models.diagnosis.model import Model
from models.reports.run_page import run_page
from models.reports.wording import split_meaning
from models.storage import METRICS, REPORT, STATE, write_atomically, write_json
from models.training.prepare import Prepared

NOISE_DB = (10, 4, 0, -4, -8)
SWEEP_WINDOWS = 2000
MAP_WINDOWS = 600


def finish(run: Path, data: Prepared, record: dict[str, Any], device: str) -> dict[str, Any]:
    model = load_model(run, device)  # so the figures are those of the file that the user keeps
    test = data.split.test
    sample = _sample(model, test, SWEEP_WINDOWS)
    noise = [
        {"snr_db": snr}
        | {task: m["accuracy"] for task, m in evaluate_segments(model, sample, snr).items()}
        for snr in NOISE_DB
    ]
    record = {
        "test": evaluate_segments(model, test),
        "complete": len(record["history"]) == record["epochs"],
        "best_epoch": model.epoch,
        "context": model.network.context,
        **record,
        "split": record["split"] | {"shows": split_meaning(data.split.kind, data.split.test_on)},
        "noise": noise,
    }
    sample = _sample(model, test, MAP_WINDOWS)
    scored = model.score([segment.signal for segment in sample], features=True)
    page = run_page(record, scored.features, truth_of(model.labels, sample, scored))
    write_atomically(run / REPORT, page.encode())
    write_json(run / METRICS, record)
    if record["complete"]:
        (run / STATE).unlink(missing_ok=True)
    return record


def _sample(model: Model, segments: list[Segment], most: int) -> list[Segment]:
    """Paths spread evenly over the segments, with no more than about `most` windows in all."""
    window, context = model.preprocessing.window, model.network.context
    paths = [
        Segment(s.recording, start, min(start + window * context, s.stop))
        for s in segments
        for start in range(s.start, s.stop - window + 1, window * context)
    ]
    count = len(paths) * most * window // sum(path.signal.size for path in paths)
    return [paths[i] for i in np.linspace(0, len(paths) - 1, min(count, len(paths)), dtype=int)]
