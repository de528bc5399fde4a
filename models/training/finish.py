"""Test the saved model, and write the report and the metrics."""

from pathlib import Path
from typing import Any

import numpy as np

from models.data.segment import Segment
from models.data.selection import labels_of
from models.data.splits import Split
from models.diagnosis.checkpoint import load_classifier
from models.diagnosis.evaluation import judge_segments
from models.diagnosis.metrics import evaluate_segments, measure, truth_of
from models.diagnosis.model import Model
from models.reports.feature_map import feature_map
from models.reports.run_page import run_page
from models.reports.wording import split_meaning
from models.storage import METRICS, REPORT, STATE, write_atomically, write_json
from models.training.linear import fit_linear
from models.training.options import NOISE_DB, Options
from models.training.prepare import Prepared

SWEEP_WINDOWS = 2000
MAP_WINDOWS = 600


def finish(
    run: Path, options: Options, data: Prepared, record: dict[str, Any], device: str, brief: bool
) -> dict[str, Any]:
    """Complete `record`, the content of `metrics.json`, and write it and the report into `run`."""
    model = load_classifier(run, device)  # reloaded, so that the figures are the saved file's
    context = model.network.context
    sample = sample_of_test(data, context, SWEEP_WINDOWS)
    linear = fit_linear(options, data, model.network.direct)

    def sweep(scorer: Model) -> list[dict[str, float]]:
        return [
            {"snr_db": snr}
            | {task: m["accuracy"] for task, m in evaluate_segments(scorer, sample, snr).items()}
            for snr in (() if brief else NOISE_DB)
        ]

    record = {
        **score_test(model, data.split),
        "complete": len(record["history"]) == record["epochs"],
        "best_epoch": model.epoch,
        "context": context,
        "group": model.network.group,
        **record,
        "split": record["split"] | {"shows": split_meaning(data.split.kind, data.split.test_on)},
        "noise": sweep(model),
        "linear": score_test(linear, data.split) | {"noise": sweep(linear)},
        "fingerprint": data.fingerprint,
    }
    # Add the verdicts on files. A random split tests scattered windows, which make up no file.
    if not brief and data.split.kind != "random":
        record["test"] = judge_segments(model, data.split.test)[0]
    page = run_page(record, None if brief else map_of_test(model, data, context))
    write_atomically(run / REPORT, page.encode())
    write_json(run / METRICS, record)
    if record["complete"]:
        (run / STATE).unlink(missing_ok=True)
    return record


def score_test(model: Model, split: Split, snr_db: float | None = None) -> dict[str, Any]:
    """The metrics under `test`, and if conditions were held out, each one's under `conditions`."""
    scored = model.score_segments(split.test, snr_db)
    truth = truth_of(model.labels, split.test, scored)
    probabilities = model.probabilities(scored.scores)
    result = {"test": measure(model.labels, truth, probabilities)}
    if split.kind == "condition":
        sources = [segment.recording.source for segment in split.test]
        where = np.array([source.condition for source in sources], dtype=object)[scored.owners]
        result["conditions"] = {
            name: measure(model.labels, truth[where == name], probabilities[where == name])
            for name in labels_of(sources, "condition")
        }
    return result


def map_of_test(model: Model, data: Prepared, context: int) -> dict[str, Any] | None:
    """The t-SNE map of the last hidden layer, for a sample of the test windows."""
    sample = sample_of_test(data, context, MAP_WINDOWS)
    scored = model.score_segments(sample, features=True)
    return feature_map(scored.features, truth_of(model.labels, sample, scored))


def sample_of_test(data: Prepared, context: int, most: int) -> list[Segment]:
    """Paths spread evenly over the test part, with no more than about `most` windows in all."""
    window = data.preprocessing.window
    paths = [
        Segment(s.recording, start, min(start + window * context, s.stop))
        for s in data.split.test
        for start in range(s.start, s.stop - window + 1, window * context)
    ]
    count = max(1, len(paths) * most * window // sum(path.signal.shape[-1] for path in paths))
    return [paths[i] for i in np.linspace(0, len(paths) - 1, min(count, len(paths)), dtype=int)]
