"""Judge files with a run, with a bearing's geometry, or with both."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple

import numpy as np

from models.data.bearing import Bearing
from models.data.flags import NO_FLAGS, ReadingFlags
from models.data.labels import UNKNOWN
from models.data.recording import Recording
from models.data.source import Source
from models.diagnosis.baseline import Baseline
from models.diagnosis.geometry import Evidence, find_evidence
from models.diagnosis.model import Model
from models.diagnosis.reading import read_for
from models.diagnosis.verdict import Verdict, judge, probabilities_of_each, recording_json
from models.errors import InputError

BATCH_FILES, BATCH_SAMPLES = 64, 2**18


class _Loaded(NamedTuple):
    recording: Recording
    signal: np.ndarray  # preprocessed


class Finding(NamedTuple):
    """The result for one file."""

    recording: Recording
    verdict: Verdict | None  # from the run, if there is one
    evidence: Evidence | None  # from the bearing's geometry, if it was used

    def to_json(self) -> dict[str, Any]:
        """A row of `predict --json`."""
        named = self.evidence.fault if self.evidence else UNKNOWN
        if self.verdict:
            row = self.verdict.to_json() | {"hint": None if named == UNKNOWN else named}
        else:
            reasons = [self.evidence.reason] if self.evidence and named == UNKNOWN else []
            row = {
                "file": self.recording.name,
                "fault": named,
                "severity": None,
                "guess": None,
                "confidence": None,
                "unfamiliar": named == UNKNOWN,
                "warnings": reasons,
            }
            row |= recording_json(self.recording)
        row["time"] = _time(self.recording.source)
        return row | {"evidence": self.evidence and self.evidence.to_json()}


def error_json(source: Source, error: InputError) -> dict[str, Any]:
    """The row of `predict --json` for a file that could not be judged."""
    blank = dict.fromkeys(("fault", "severity", "guess", "confidence"))
    return {"file": source.name, **blank, "time": _time(source), "error": str(error)}


def _time(source: Source) -> str | float | None:
    return source.time.isoformat(" ") if isinstance(source.time, datetime) else source.time


@dataclass(frozen=True)
class Examiner:
    """Judges files. At least one of `model` and `bearing` must be given.

    With both, the geometry is used only when the run's verdict is unknown, to give a hint.
    """

    model: Model | Baseline | None
    bearing: Bearing | None
    flags: ReadingFlags = NO_FLAGS
    scale: float | None = None

    def examine(self, source: Source) -> Finding:
        (found,) = self.examine_all([source])
        if isinstance(found, InputError):
            raise found
        return found

    def examine_all(self, sources: Iterable[Source]) -> Iterator[Finding | InputError]:
        """Yield one result per source, in order. Short files are scored together in one batch."""
        waiting: list[_Loaded | InputError] = []
        samples = 0
        for source in sources:
            try:
                recording = read_for(self.model, source, self.flags, self.scale)
                signal = (
                    self.model.preprocessing.apply(recording) if self.model else recording.signal
                )
                waiting.append(_Loaded(recording, signal))
                samples += recording.signal.size
            except InputError as error:
                # A new error, because the original's traceback would keep the file's data in
                # memory.
                waiting.append(InputError(str(error)))
            if samples >= BATCH_SAMPLES or len(waiting) >= BATCH_FILES:
                yield from self._findings(waiting)
                waiting, samples = [], 0
        yield from self._findings(waiting)

    def _findings(self, batch: list[_Loaded | InputError]) -> Iterator[Finding | InputError]:
        signals = [item.signal for item in batch if isinstance(item, _Loaded)]
        rpm = [item.recording.rpm for item in batch if isinstance(item, _Loaded)]
        probabilities = iter(probabilities_of_each(self.model, signals, rpm=rpm))
        for item in batch:
            try:
                yield (
                    self._finding(*item, next(probabilities)) if isinstance(item, _Loaded) else item
                )
            except InputError as error:
                yield error

    def _finding(
        self, recording: Recording, signal: np.ndarray, probabilities: np.ndarray | None
    ) -> Finding:
        verdict = judge(self.model, recording, signal, probabilities) if self.model else None
        evidence = None
        if self.bearing and (verdict is None or verdict.unfamiliar):
            try:
                evidence = find_evidence(recording, self.bearing)
            except InputError as error:
                if verdict is None:
                    raise
                cause = str(error).removeprefix(f"{recording.name}: ")
                recording.notes.append(f"no hint from the bearing's geometry: {cause}")
        return Finding(recording, verdict, evidence)

    def is_alarm(self, fault: str) -> bool:
        """Whether a verdict needs attention.

        With a healthy class, any other verdict does. In a run without one, only "unknown" does.
        With no run, only a named fault does.
        """
        if self.model is None:
            return fault != UNKNOWN
        healthy = self.model.labels.healthy
        return fault not in healthy if healthy else fault == UNKNOWN
