"""Metrics and calibration."""

import numpy as np
import pytest
from scipy.special import softmax

from models.data.labels import Labels
from models.diagnosis.calibration import fit_temperature
from models.diagnosis.metrics import measure
from models.reports.wording import headline
from models.training.trainer import best_epoch

CLASSES = (("ok", "none"), ("inner", "mild"), ("inner", "severe"))
LABELS = Labels(("fault", "severity"), CLASSES, healthy=("ok",))


def scored(truth, guesses):
    """The metrics of a network that gives the class index in `guesses` a probability of 0.8."""
    return measure(LABELS, np.array(truth, dtype=object), 0.1 + 0.7 * np.eye(3)[guesses])


def test_metrics_match_a_worked_example():
    truth = [CLASSES[0]] * 2 + [CLASSES[1]] * 3 + [("inner", "")]
    result = scored(truth, [0, 1, 1, 2, 0, 2])
    fault, severity = result["fault"], result["severity"]
    assert (fault["accuracy"], severity["accuracy"]) == pytest.approx((4 / 6, 2 / 5))
    assert result["joint"] == pytest.approx({"accuracy": 3 / 6, "recall": 11 / 18, "windows": 6})
    assert fault["confusion"] == [[1, 1], [1, 3]]
    assert fault["classes"]["inner"] == pytest.approx(
        {"precision": 0.75, "recall": 0.75, "f1": 0.75, "auc": 0.625, "windows": 4}
    )
    assert (fault["recall"], fault["weighted"]["recall"]) == pytest.approx((0.625, 4 / 6))
    assert fault["false_alarms"] == {"rate": 0.5, "count": 1, "windows": 2}
    assert fault["missed_faults"] == {"rate": 0.25, "count": 1, "windows": 4}
    # No window has this severity, so it is left out of the average.
    assert severity["classes"]["severe"]["recall"] is None
    assert severity["recall"] == pytest.approx((1 / 2 + 1 / 3) / 2)


def test_one_class_has_no_auc_and_an_unknown_label_is_missed():
    assert scored([CLASSES[0]] * 2, [0, 0])["fault"]["auc"] is None
    result = scored([CLASSES[0], ("cage", "")], [0, 1])
    assert result["joint"]["accuracy"] == result["fault"]["recall"] == 0.5


def test_temperature_undoes_overconfidence():
    rng = np.random.default_rng(0)
    logits = rng.normal(0, 2, (5000, 4))
    drawn = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
    assert fit_temperature(3 * logits, np.eye(4, dtype=bool)[drawn]) == pytest.approx(3, rel=0.05)


def test_flawless_validation_does_not_give_certainty():
    right = np.eye(2, dtype=bool)[[0, 1] * 9]
    confidence = softmax(np.array([20, 0]) / fit_temperature(20.0 * right, right))[0]
    assert confidence == pytest.approx(19 / 20, abs=1e-3)


def test_the_best_epoch_is_the_last_one_with_the_highest_recall():
    rows = [{"validation": {"recall": r, "loss": x}} for r, x in [(1, 0.2), (1, 0.3), (0.9, 0.1)]]
    assert best_epoch(rows) is rows[1]


def test_a_result_at_chance_says_so():
    truth = [CLASSES[0], CLASSES[1]] * 50
    guessing, right = scored(truth, [0, 0, 1, 1] * 25), scored(truth, [0, 1] * 50)
    assert (guessing["fault"]["at_chance"], right["fault"]["at_chance"]) == (True, False)
    assert "not clearly better than guessing" in " ".join(headline(guessing))
    assert "guessing" not in " ".join(headline(right))
