"""A run trained on healthy recordings alone. It has no network, only limits around that data."""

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
