"""Classification metrics over windows, in the structure that `evaluate --json` prints."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.metrics import confusion_matrix, precision_recall_fscore_support, roc_auc_score

from models.data.labels import Labels
from models.data.segment import Segment
from models.diagnosis.model import Model, Scored


def truth_of(labels: Labels, segments: Sequence[Segment], scored: Scored) -> np.ndarray:
    """[windows, tasks]: each window's true labels as text, with "" where one is missing."""
    return np.array([labels.of(s.recording.source) for s in segments], dtype=object)[scored.owners]


def evaluate_segments(
    model: Model, segments: Sequence[Segment], snr_db: float | None = None
) -> dict[str, Any]:
    scored = model.score_segments(segments, snr_db)
    truth = truth_of(model.labels, segments, scored)
    return measure(model.labels, truth, model.probabilities(scored.scores))


def measure(labels: Labels, truth: np.ndarray, probabilities: np.ndarray) -> dict[str, Any]:
    """Compute all metrics from the true labels and the class probabilities [windows, classes].

    Each window is predicted as its most probable class. A true label that the run does not know
    always counts as an error.
    """
    predicted = np.array(labels.classes, dtype=object)[probabilities.argmax(axis=1)]
    result: dict[str, Any] = {}
    for column, task in enumerate(labels.tasks):
        if (given := truth[:, column] != "").any():
            names = labels.names[task]
            members = labels.table[:, column, None] == np.arange(len(names))
            label_probabilities = dict(zip(names, (probabilities[given] @ members).T, strict=True))
            result[task] = _task(
                truth[given, column], predicted[given, column], label_probabilities
            )
    is_healthy, called_healthy = (np.isin(x[:, 0], labels.healthy) for x in (truth, predicted))
    result["fault"] |= count_alarms(labels, is_healthy, called_healthy, "windows")
    result["fault"]["at_chance"] = _at_chance(result["fault"], len(labels.names["fault"]))
    right = ((truth == predicted) | (truth == "")).all(axis=1)
    groups = np.unique(truth.astype(str), axis=0, return_inverse=True)[1].ravel()
    result["joint"] = {
        "accuracy": float(right.mean()),
        "recall": float((np.bincount(groups, right) / np.bincount(groups)).mean()),
        "windows": len(right),
    }
    return result


def _task(
    truth: np.ndarray, predicted: np.ndarray, label_probabilities: dict[str, np.ndarray]
) -> dict[str, Any]:
    """One task's metrics. Macro averages cover the labels that occur, and AUC is one-vs-rest."""
    names = [*label_probabilities, *sorted(set(truth) - set(label_probabilities))]
    code = {name: index for index, name in enumerate(names)}
    actual, guess = (np.array([code[name] for name in column]) for column in (truth, predicted))
    codes = np.arange(len(names))
    scores = precision_recall_fscore_support(actual, guess, labels=codes, zero_division=0)
    classes = {}
    for index, (name, precision, recall, f1, count) in enumerate(zip(names, *scores, strict=True)):
        has_auc = name in label_probabilities and 0 < count < len(actual)
        classes[name] = {
            "precision": float(precision) if count or (guess == index).any() else None,
            "recall": float(recall) if count else None,
            "f1": float(f1) if count else None,
            "auc": float(roc_auc_score(actual == index, label_probabilities[name]))
            if has_auc
            else None,
            "windows": int(count),
        }

    def averages(weighted: bool) -> dict[str, float | None]:
        result = {}
        for key in ("auc", "precision", "recall", "f1"):
            rows = [(c[key], c["windows"]) for c in classes.values() if c["windows"]]
            values, counts = np.array([r for r in rows if r[0] is not None]).reshape(-1, 2).T
            weights = counts if weighted else None
            result[key] = float(np.average(values, weights=weights)) if values.size else None
        return result

    matrix = confusion_matrix(actual, guess, labels=codes) if len(names) > 1 else [[len(actual)]]
    return {
        "accuracy": float((actual == guess).mean()),
        **averages(weighted=False),
        "weighted": averages(weighted=True),
        "windows": len(actual),
        "classes": classes,
        "confusion": np.asarray(matrix).tolist(),
    }


def _at_chance(scores: dict[str, Any], faults: int) -> bool:
    """Whether the macro recall is not clearly better than guessing.

    To be better, it must exceed chance by two standard errors, and by a tenth of the way from
    chance to 100%.
    """
    chance = 1 / faults
    error = np.sqrt(chance * (1 - chance) / scores["windows"])
    return faults > 1 and bool(
        scores["recall"] <= min(chance + max(2 * error, 0.1 * (1 - chance)), 0.99)
    )


def count_alarms(
    labels: Labels, is_healthy: np.ndarray, called_healthy: np.ndarray, total_key: str
) -> dict[str, Any]:
    """Count false alarms (healthy but called faulty) and missed faults (the reverse).

    The masks are over windows or files. Both counts are None if no class is known to be healthy.
    """
    if not labels.healthy:
        return {"false_alarms": None, "missed_faults": None}
    return {
        "false_alarms": tally(~called_healthy[is_healthy], total_key),
        "missed_faults": tally(called_healthy[~is_healthy], total_key),
    }


def tally(mask: np.ndarray, total_key: str) -> dict[str, Any]:
    """The `rate` and `count` of True in a mask, and its length under the key `total_key`."""
    rate = float(mask.mean()) if mask.size else None
    return {"rate": rate, "count": int(mask.sum()), total_key: mask.size}
