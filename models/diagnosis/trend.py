"""The trend of one machine over many files, and when its alarm began.

Only a few numbers are kept for each file, so memory stays small with thousands of files.
"""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from models.data.order import time_order
from models.data.source import Source
from models.diagnosis.lasting import SPAN, first_lasting, lasting_windows

WORST = 3  # how many of the worst files get figures in the report


class Point(NamedTuple):
    """What the trend keeps of one file."""

    source: Source
    fault: str
    is_alarm: bool
    deviation: float  # with geometry alone, this is the best fault's score in dB instead
    rms: float
    kurtosis: float
    velocity_rms: float | None

    @classmethod
    def of(cls, source: Source, row: dict[str, Any], is_alarm: bool) -> "Point":
        """From a row of `predict --json`."""
        worst = row["deviation"] if "deviation" in row else max(row["evidence"]["scores"].values())
        measures = row["rms"], row["kurtosis"], row["velocity_rms"]
        return cls(source, row["fault"], is_alarm, worst, *measures)


@dataclass
class Trend:
    points: list[Point]  # sorted by time on construction
    unjudged: list[Source] = field(default_factory=list)  # the files that gave an error

    def __post_init__(self) -> None:
        self.points = [self.points[i] for i in time_order([p.source for p in self.points])]

    @property
    def unjudged_since(self) -> int:
        """How many files after the latest verdict could not be judged, as when a sensor dies."""
        order = time_order([*(point.source for point in self.points[-1:]), *self.unjudged])
        return len(order) - 1 - order.index(0) if self.points else len(order)

    @cached_property
    def alarm(self) -> range | None:
        """The indices of the files in the latest lasting alarm, or None if there was none.

        An alarm begins by the rule in `lasting.py`, applied to files instead of windows. It ends
        after five files that are not part of it.
        """
        alarms = np.array([point.is_alarm for point in self.points])
        lasting = lasting_windows(alarms) if alarms.size else alarms
        places = np.flatnonzero(lasting)
        if not places.size:
            return None
        latest = np.split(places, np.flatnonzero(np.diff(places) > SPAN) + 1)[-1]
        return range(int(latest[0]) + first_lasting(lasting[latest[0] :]), int(latest[-1]) + 1)

    @property
    def is_standing(self) -> bool:
        """Whether the latest alarm has not ended yet."""
        return self.alarm is not None and len(self.points) - self.alarm.stop < SPAN

    def notable(self) -> dict[int, str]:
        """The indices of the latest and the worst files, each with a heading for the report."""
        rank = [(point.is_alarm, point.deviation) for point in self.points]
        worst = sorted(range(len(rank)), key=rank.__getitem__, reverse=True)[:WORST]
        chosen = {len(rank) - 1: "The latest file"}
        for place, index in enumerate(worst):
            if index not in chosen:
                chosen[index] = "Among the worst" if place else "The worst file"
        return chosen
