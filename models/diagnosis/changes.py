"""Describe in words and numbers how a recording differs from a class's training data."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from models.data.preprocess import Preprocessing
from models.diagnosis.profiles import LOW_BANDS, band_plan

MAX_RANGES = 3  # the most frequency ranges that one sentence names

# For each check in `resemblance.CHECKS`: its category in the JSON output, and its sentence.
_WORDING = {
    "louder": ("level", "it is {db} louder than all {data}"),
    "louder_than_similar": ("level", "it is {db} louder than {data} with a similar spectrum"),
    "quieter": ("level", "it is {db} quieter than all {data}"),
    "spectrum": ("spectrum", "its spectrum's shape is {db} from {data}"),
    "low_orders": ("low_orders", "its lowest frequencies stand {db} above {data}"),
    "band": ("spectrum", "a band of its spectrum stands {db} above {data}"),
    "impulsive": ("impulsiveness", "it is more impulsive than {data}, by {db} in kurtosis"),
    "knocks": ("impulsiveness", "it has repeated knocks, {db} above {data} in kurtosis"),
    "smooth": ("impulsiveness", "it is less impulsive than {data}, by {db} in kurtosis"),
    "featureless": ("spectrum", "its spectrum is {db} nearer to white noise than to {data}"),
}
_CAUSES = {
    "louder": "damage, or other units (--scale)",
    "quieter": "a stopped machine, a dead sensor, or other units (--scale)",
    "spectrum": "a new fault, or another machine or sensor",
    "low_orders": "unbalance, misalignment or looseness",
    "featureless": "a loose or dead sensor",
}


@dataclass(frozen=True)
class Change:
    """One failed check."""

    what: str  # level, spectrum, low_orders or impulsiveness
    db: float  # how far it is outside the training data; negative if quieter or smoother
    limit_db: float
    sentence: str
    # The frequency ranges that changed, each with `from`, `to` and `db`.
    bands: list[dict[str, float]] = field(default_factory=list)
    channel: int | None = None  # the channel's index among those read, if there are several

    def warning(self, channels: list[str]) -> str:
        """The sentence, which names the channel if there are several. `channels` has the names."""
        if self.channel is None:
            return self.sentence
        return f"in channel {channels[self.channel]}, {self.sentence}"

    def to_json(self) -> dict[str, Any]:
        found = {"what": self.what, "db": self.db, "limit_db": self.limit_db, "bands": self.bands}
        return found if self.channel is None else found | {"channel": self.channel}


def describe_change(
    check: str,
    db: float,
    limit_db: float,
    fault: str | None = None,
    difference: np.ndarray | None = None,
    preprocessing: Preprocessing | None = None,
    channel: int | None = None,
) -> Change:
    """Describe a check that measured `db` against a limit of `limit_db`.

    `difference` [bands] is the recording's band levels minus those of similar training windows.
    """
    what, wording = _WORDING[check]
    data = "the training data" if fault is None else f"the {fault} data"
    sentence = wording.format(db=f"{db:.1f} dB", data=data) + f" (limit {limit_db:.1f})"
    bands = []
    if what in ("spectrum", "low_orders") and difference is not None and preprocessing:
        bands = _moved_bands(difference, preprocessing, low=what == "low_orders")
        unit, form = ("Hz", ".0f") if preprocessing.sample_rate else ("cycles per sample", ".2g")
        places = [f"{b['db']:+.0f} dB at {b['from']:{form}} to {b['to']:{form}}" for b in bands]
        sentence += f", with {', '.join(places)} {unit}"
    if check in _CAUSES:
        sentence += f": {_CAUSES[check]}?"
    return Change(
        what, -db if check in ("quieter", "smooth") else db, limit_db, sentence, bands, channel
    )


def _moved_bands(
    difference: np.ndarray, preprocessing: Preprocessing, low: bool
) -> list[dict[str, float]]:
    """The frequency ranges whose level changed at least half as much as the largest change."""
    edges = band_plan(preprocessing).edges * (preprocessing.sample_rate or 1)
    if low:  # the low bands all start at zero and overlap, so report only the one that rose most
        runs = [np.array([difference[:LOW_BANDS].argmax()])]
    else:
        kept = np.arange(LOW_BANDS - 1, difference.size)  # the widest low band, and all above it
        far = kept[np.abs(difference[kept]) >= np.abs(difference[kept]).max() / 2]
        breaks = (np.diff(far) > 1) | (np.diff(np.sign(difference[far])) != 0)
        runs = np.split(far, np.flatnonzero(breaks) + 1)
        runs = sorted(runs, key=lambda run: -abs(difference[run].sum()))[:MAX_RANGES]
    return [
        {"from": float(edges[run[0], 0]), "to": float(edges[run[-1], 1]), "db": float(moved)}
        for run in runs
        for moved in [difference[run].mean()]
    ]
