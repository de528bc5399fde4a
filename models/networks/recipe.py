"""How networks are trained. Those of one paper share a default recipe, and the paper's."""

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


MTAGCN_RECIPES = {
    "default": Recipe(
        "adam",
        6e-3,
        batch=32,
        weight_decay=0.01,
        anneal=True,
        budget=64_000,
        overlap=0.5,
        # With one window of context, stronger changes blur severities on clean signals.
        augmentation=Augmentation(noisy_share=0.25, snr_db=(10, 30), equaliser_db=0),
    ),
    "paper": Recipe(
        "adam",
        1e-3,
        batch=32,
        epochs=300,
        windows_per_class=200,
        split="random",
        settings={"standardize": False},
    ),
}


CHEBYAT_RECIPES = {
    "default": Recipe(
        "adam",
        1e-3,
        batch=128,
        weight_decay=0.01,
        anneal=True,
        budget=96_000,
        overlap=0.5,
        augmentation=Augmentation(),
    ),
    "paper": Recipe(
        "sgd",
        1e-3,
        batch=640,
        weight_decay=5e-4,
        epochs=100,
        windows_per_class=750,
        split="random",
        settings={"standardize": False},
    ),
}
