"""A stretch of a recording. Splits are made of segments, and windows are cut from them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from models.data.recording import Recording


@dataclass(frozen=True, eq=False)
class Segment:
    recording: Recording
    start: int
    stop: int

    @property
    def signal(self) -> np.ndarray:
        """The segment's samples, as a view of the recording's signal."""
        return self.recording.signal[..., self.start : self.stop]


def whole(recording: Recording) -> Segment:
    return Segment(recording, 0, recording.signal.shape[-1])


def speeds(segments: Sequence[Segment]) -> list[float | None]:
    """The shaft speed of each segment in rpm, or None where it is not known."""
    return [segment.recording.rpm for segment in segments]


def joined(segments: Sequence[Segment]) -> list[Segment]:
    """Merge each segment with the next if they touch, so that a window may lie across both."""
    result: list[Segment] = []
    for segment in segments:
        if (
            result
            and result[-1].recording is segment.recording
            and result[-1].stop == segment.start
        ):
            segment = Segment(segment.recording, result.pop().start, segment.stop)
        result.append(segment)
    return result
