"""How a network is trained. Each network has a default recipe, and its paper's."""

from dataclasses import dataclass, field
from typing import Any, Literal

from models.data.augment import Augmentation


@dataclass(frozen=True)
class Recipe:
    optimizer: Literal["adam", "sgd"]
    learning_rate: float
    batch: int  # windows per step
    weight_decay: float = 0.0
    anneal: bool = False  # warm up, then fall to zero along a cosine
    epochs: int | None = None  # None: as many as `budget` allows
    budget: int = 0  # windows in a whole training, however large the data
    windows_per_class: int | None = None  # per epoch; None: the data once over
    overlap: float = 0.0  # of training windows, unless --stride is given
    augmentation: Augmentation | None = None
    split: str | None = None  # None: by time, where the recordings are long enough
    settings: dict[str, Any] = field(default_factory=dict)  # for the network's constructor
