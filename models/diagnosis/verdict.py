"""The verdict on one file, and `diagnose`, which gives it from Python."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from models.data.flags import ReadingFlags
from models.data.labels import UNKNOWN
from models.data.recording import Recording, channel_names
from models.data.source import Source, title
from models.diagnosis.baseline import Baseline
from models.diagnosis.changes import Change
from models.diagnosis.indicators import indicators
from models.diagnosis.lasting import lasting_value
from models.diagnosis.model import Model, Scored
from models.diagnosis.reading import mismatches, read_for
from models.diagnosis.rule import decide
from models.errors import InputError


@dataclass
class Verdict:
    """The result for one file.

    A `Baseline` has no network, so its verdicts have no guess, confidence or class probabilities.
    """

    file: str
    labels: dict[str, Any]  # by task. If unfamiliar, the fault is "unknown" and the rest are None.
    guessed: dict[str, str]  # the network's own best class, by task
    confidence: float | None  # the probability that all the labels are right
    agreement: float  # the share of windows that agree with the guess, or else with the verdict
    # Each class's mean probability, over the windows that are not healthy, or else all.
    chances: dict[str, float]
    onset: float | None  # when it stops being healthy: in seconds, or samples if there is no rate
    unfamiliar: bool  # whether it resembles no class
    warnings: list[str]  # why the verdict is unknown, or why the network's fault was overruled
    changes: list[Change]  # the measurements behind the warnings
    synthetic: bool  # whether the model has seen only simulated data
    recording: Recording = field(repr=False)  # in the run's units, before preprocessing
    probabilities: np.ndarray = field(repr=False)  # [windows, classes]
    deviations: np.ndarray = field(repr=False)  # [windows]

    @property
    def fault(self) -> str:
        return self.labels["fault"]

    @property
    def severity(self) -> str | None:
        return self.labels.get("severity")

    @property
    def guess(self) -> str | None:
        return self.guessed.get("fault")

    @property
    def deviation(self) -> float:
        """The distance from healthy data, as a multiple of the limit. Above 1 is not healthy.

        A few isolated windows do not raise it; see `lasting.py`.
        """
        return lasting_value(self.deviations)

    def to_json(self) -> dict[str, Any]:
        return {
            "file": self.file,
            "fault": self.fault,
            "severity": self.severity,
            **self.labels,
            "guess": self.guess,
            "confidence": self.confidence,
            "agreement": self.agreement,
            "probabilities": self.chances,
            "windows": len(self.probabilities),
            "deviation": self.deviation,
            "onset": self.onset,
            "unfamiliar": self.unfamiliar,
            "warnings": self.warnings,
            "changes": [change.to_json() for change in self.changes],
            **recording_json(self.recording),
            "synthetic": self.synthetic,
        }


def recording_json(recording: Recording) -> dict[str, Any]:
    """The keys of a `predict --json` row that describe the signal, and not the verdict."""
    return {
        **indicators(recording),
        "unit": recording.unit,
        "channel": recording.channel,
        "sample_rate": recording.sample_rate,
        "rpm": recording.rpm,
        "notes": recording.notes,
    }


def diagnose(
    model: Model | Baseline, file: str | Path, *, scale: float | None = None, **reading: Any
) -> Verdict:
    """Judge one file. Raises `models.errors.InputError` if it cannot be judged.

    Args:
        model: The result of `load_model`.
        file: The recording.
        scale: Multiplies the samples, to undo a change of units or sensor gain since training.
        reading: The flags that say how to read it, such as `channel`, `sample_rate` and `rpm`.
    """
    verdict = judge(model, read_for(model, Source(Path(file)), ReadingFlags(**reading), scale))
    verdict.file = str(file)
    return verdict


def probabilities_of_each(
    model: Model | Baseline | None,
    signals: Sequence[np.ndarray],
    scored: Scored | None = None,
    rpm: Sequence[float | None] | None = None,
) -> Sequence[np.ndarray | None]:
    """Each signal's class probabilities [windows, classes], for `judge`.

    The signals are scored together, which is faster, unless `scored` already holds their scores.
    The entries are None if there is no network, or if its result for one signal would depend on the
    others in the batch; `judge` then scores each signal alone.
    """
    if not isinstance(model, Model) or model.network.group > 1 or not signals:
        return [None] * len(signals)
    scored = scored or model.score(signals, rpm=rpm)
    return np.split(model.probabilities(scored.scores), np.flatnonzero(np.diff(scored.owners)) + 1)


def judge(
    model: Model | Baseline,
    recording: Recording,
    signal: np.ndarray | None = None,
    probabilities: np.ndarray | None = None,
) -> Verdict:
    """Give the verdict on a recording that has been read.

    Pass the preprocessed `signal` and its windows' `probabilities` if they are already computed.

    The confidence is the mean probability over the windows. It does not grow with their number,
    because the errors of one file's windows are correlated. If the network's answer is not
    accepted, its calibration does not apply, and the confidence is 1 / (number of classes).
    """
    preprocessing, labels = model.preprocessing, model.labels
    signal = preprocessing.apply(recording) if signal is None else signal
    if isinstance(model, Baseline):
        probabilities = np.ones((signal.shape[-1] // preprocessing.window, 1))
    elif probabilities is None:
        probabilities = model.probabilities(model.score([signal], rpm=[recording.rpm]).scores)
    if not (np.isfinite(probabilities).all() and np.isfinite(signal).all()):
        raise InputError(
            f"{recording.name}: the model gave numbers that are not finite; "
            "is it damaged, or the signal far too large?"
        )
    decision = decide(
        model, signal, probabilities, channel_names(recording.channel, preprocessing.channels)
    )
    warnings = decision.objections + mismatches(model, recording)
    unfamiliar = bool(warnings)
    best = dict(zip(labels.tasks, labels.classes[decision.best], strict=True))
    named: dict[str, Any] = best
    if unfamiliar:
        named = dict.fromkeys(best) | {"fault": UNKNOWN}
    elif decision.healthy_instead is not None:
        named = dict(zip(labels.tasks, labels.classes[decision.healthy_instead], strict=True))
        warnings = [
            f"the network finds {best['fault']}, but the recording is typical of the "
            f"{named['fault']} data, and has under half the RMS of any {best['fault']} data"
        ]
    step = preprocessing.window_duration(recording)
    verdict = Verdict(
        file=recording.name,
        labels=named,
        guessed={},
        confidence=None,
        agreement=float(((decision.deviations > 1) == unfamiliar).mean()),
        chances={},
        onset=None if decision.onset is None else decision.onset * step,
        unfamiliar=unfamiliar,
        warnings=warnings,
        changes=decision.changes,
        synthetic=model.synthetic,
        recording=recording,
        probabilities=probabilities,
        deviations=decision.deviations,
    )
    if isinstance(model, Model):
        mean = probabilities[decision.part].mean(axis=0)
        verdict.guessed = best
        verdict.confidence = 1 / mean.size if warnings else float(mean[decision.best])
        verdict.agreement = float((probabilities.argmax(axis=1) == decision.best).mean())
        verdict.chances = dict(zip(map(title, labels.classes), mean.tolist(), strict=True))
    return verdict
