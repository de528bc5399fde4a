"""Training recipes. The networks of each paper share two: "default" and "paper"."""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Literal

from models.data.augment import Augmentation
from models.data.sizes import PAPER_WINDOW
from models.frontends import FRONT_ENDS


@dataclass(frozen=True)
class Recipe:
    optimizer: Literal["adam", "sgd"]
    learning_rate: float
    batch: int  # windows per step
    weight_decay: float = 0.0
    anneal: bool = False  # warm up, then fall to zero along a cosine
    epochs: int | None = None  # None: as many as `budget` allows
    budget: int = 0  # the number of windows to train on in all epochs together
    window: int | None = None  # samples; None: a third of a second or so, to fit the data
    windows_per_class: int | None = None  # the size of a fixed training set; None: all the data
    overlap: float = 0.0  # between consecutive training windows, unless --stride is given
    augmentation: Augmentation | None = None
    split: str | None = None  # None: the hardest split that the data allows
    settings: dict[str, Any] = field(default_factory=dict)  # for the network's constructor


# The settings that add a rhythm head and a direct path; see `Network.add_heads`.
_HEADS = {
    "rhythm": True,
    "taper": True,
    "line_dropout": 0.25,
    "direct": list(FRONT_ENDS),
}


def with_additions(
    recipes: dict[str, Recipe], settings: dict[str, Any], **changes: Any
) -> dict[str, Recipe]:
    """Copy `recipes`, giving the default one a rhythm head, a direct path, and more `settings`.

    `changes` replace that recipe's other fields. They usually lower the budget: the direct path is
    fitted beforehand and does much of the work, so the rest of the network needs fewer epochs.
    """
    default = recipes["default"]
    settings = default.settings | _HEADS | settings
    return recipes | {"default": replace(default, settings=settings, **changes)}


_default = partial(
    Recipe, "adam", weight_decay=0.01, anneal=True, overlap=0.5, augmentation=Augmentation()
)
_paper = partial(Recipe, window=PAPER_WINDOW, split="random", settings={"standardize": False})

MTAGCN_RECIPES = {
    "default": _default(6e-3, batch=32, budget=128_000),
    "paper": _paper("adam", 1e-3, batch=32, epochs=300, windows_per_class=200),
}
CHEBYAT_RECIPES = {
    "default": _default(1e-3, batch=128, budget=48_000, settings={"bands": 256}),
    "paper": _paper("sgd", 1e-3, batch=640, weight_decay=5e-4, epochs=100, windows_per_class=750),
}
