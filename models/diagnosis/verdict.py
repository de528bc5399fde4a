"""One verdict on one file."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from models.data.recording import Recording
from models.data.source import Source
from models.diagnosis.model import Model


@dataclass
class Verdict:
    file: str
    labels: dict[str, str]  # by task
    confidence: float  # that all the labels are right
    agreement: float  # the share of windows with this verdict
    warnings: list[str]  # the ways in which the recording is unlike training
    synthetic: bool  # whether the model has seen only simulated data
    recording: Recording = field(repr=False)  # as read, before preprocessing
    probabilities: np.ndarray = field(repr=False)  # [windows, classes]

    @property
    def fault(self) -> str:
        return self.labels["fault"]

    @property
    def severity(self) -> str | None:
        return self.labels.get("severity")

    @property
    def unfamiliar(self) -> bool:
        return bool(self.warnings)

    def to_json(self) -> dict[str, Any]:
        return {
            "file": self.file,
            "fault": self.fault,
            "severity": self.severity,
            **self.labels,
            "confidence": self.confidence,
            "agreement": self.agreement,
            "windows": len(self.probabilities),
            "unfamiliar": self.unfamiliar,
            "warnings": self.warnings,
            "channel": self.recording.channel,
            "sample_rate": self.recording.sample_rate,
            "rpm": self.recording.rpm,
            "notes": self.recording.notes,
            "synthetic": self.synthetic,
        }


def diagnose(
    model: Model,
    file: str | Path,
    *,
    channel: str | None = None,
    sample_rate: float | None = None,
    rpm: float | None = None,
) -> Verdict:
    """Name the class whose probability, averaged over the file's windows, is highest.

    Windows of one file err together, so their number adds no confidence. Calibration says nothing
    about an unfamiliar recording, whose confidence is therefore that of a guess.
    Raises `models.errors.InputError` for a file that cannot be judged.
    """
    recording = model.read(Source(Path(file)), channel, sample_rate, rpm)
    signal = model.preprocessing.apply(recording)
    probabilities = model.probabilities(model.score([signal]).scores)
    mean = probabilities.mean(axis=0)
    best = int(mean.argmax())
    warnings = model.objections(recording, signal)
    return Verdict(
        str(file),
        dict(zip(model.labels.tasks, model.labels.classes[best], strict=True)),
        1 / mean.size if warnings else float(mean[best]),
        float((probabilities.argmax(axis=1) == best).mean()),
        warnings,
        model.synthetic,
        recording,
        probabilities,
    )
