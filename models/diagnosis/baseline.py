"""A healthy machine's baseline: a run with no network, only limits around healthy recordings.

It is unrelated to the linear baseline, the simple classifier in `models/networks/linear.py`.
"""

from dataclasses import dataclass, field

from models.data.labels import Labels
from models.data.preprocess import Preprocessing
from models.diagnosis.resemblance import Resemblance


@dataclass
class Baseline:
    """The fields have the same meaning as in `Model`, so `judge` accepts either class."""

    labels: Labels
    preprocessing: Preprocessing
    familiarity: Resemblance
    channel: str | None = None
    synthetic: bool = False
    trained_on: list[str] = field(default_factory=list)
    unit: str | None = None
