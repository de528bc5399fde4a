"""Check whether a signal resembles one class's training data, and if not, what has changed.

A network is confident even on data unlike any it has seen, and most networks do not see the
signal's level. So these checks work on the signal itself. The profile of each window (see
`profiles.py`) is compared with the class's most similar training windows. Each check gives a value
in dB, and `limits.py` sets its limit.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch

import fastgraph as fg
from models.data.preprocess import Preprocessing
from models.diagnosis.changes import Change, describe_change
from models.diagnosis.profiles import (
    BANDS,
    EQUAL_BANDS,
    KURTOSIS,
    LEVEL,
    LOW_BANDS,
    LOW_FRACTIONS,
    STEADY_KURTOSIS,
    profiles,
)

NEIGHBOURS = 4
FOLDS = 5
# Weights the distance from white noise, which is too small otherwise: an ideal flat spectrum has no
# random scatter.
WHITE_NOISE_BIAS = 1.5
# A rise in a low band counts only if that band has more than this share of the window's power.
NEGLIGIBLE_DB = -36.0
_LOW_WIDTHS_DB = 10 * np.log10(LOW_FRACTIONS / EQUAL_BANDS)
MAX_LAG_DB = 2.0
# A window holds a knock if its kurtosis exceeds its steady kurtosis by KNOCK_DB.
KNOCK_DB, KNOCK_ALLOWANCE_DB = 6.0, 2.0
MIN_WINDOWS_FOR_KNOCKS = 3  # in fewer windows, a single knock cannot be told from a repeating one

# The checks, each with the lower and upper bound of its limit in dB. Without the bounds, too little
# data would give too tight a limit, and very mixed data too loose a one. For scale: 6 dB is twice
# the RMS, and 9 dB is just under three times.
CHECKS = {
    "louder": (3.0, 6.0),  # than the class's loudest window
    "louder_than_similar": (5.0, 9.0),  # than the loudest of the most similar windows
    "quieter": (9.0, 18.0),  # than the class's quietest window
    # How far the bands lie outside the similar windows' range, as an RMS over the bands.
    "spectrum": (2.5, 8.0),
    "low_orders": (6.0, 15.0),  # the largest rise of a low band
    "band": (8.0, 20.0),  # the largest rise of any other band
    "impulsive": (3.0, 6.0),  # steady kurtosis, above the class's usual range
    "knocks": (4.5, 12.0),  # the kurtosis of the whole window, above the class's usual range
    "smooth": (3.0, 6.0),  # steady kurtosis, below the class's usual range
    "featureless": (1.0, 1.0),  # how much nearer the spectrum is to white noise than to the class
}


class Comparison(NamedTuple):
    deviation: np.ndarray  # [windows]: the worst check as a multiple of its limit
    distance: np.ndarray  # [windows]: from the most similar training data, in dB
    # Given a mask of windows, describes the checks that they fail.
    changes: Callable[[np.ndarray], list[Change]]


class _Measured(NamedTuple):
    checks: np.ndarray  # [windows, channels, checks], in dB
    difference: np.ndarray  # [windows, channels, bands]: from the mean of the similar windows


@dataclass(frozen=True)
class Reference:
    """One class's training profiles, and the limits learnt from them."""

    known: np.ndarray  # [windows, channels, columns] of profiles
    limits: np.ndarray  # [channels, checks], in dB
    spectrum: np.ndarray  # [3, channels, points], for reports: frequencies, low and high dB

    @cached_property
    def _shapes(self) -> torch.Tensor:
        return _shapes(self.known)

    @cached_property
    def _ranges(self) -> np.ndarray:
        """[4, channels, 3]: the minimum, 5%, 95% and maximum of the level and the two kurtoses."""
        return np.quantile(self.known[..., : BANDS.start], [0, 0.05, 0.95, 1], axis=0)

    @cached_property
    def _worst_held_out(self) -> np.ndarray:
        """[channels, checks]: each check's highest value on the class's held-out windows."""
        return held_out(self.known, np.arange(len(self.known)), 1).clip(min=0)

    def is_typical(self, own: np.ndarray) -> np.ndarray:
        """[windows]: whether each profile is as close to the class as its own held-out windows are.

        This is stricter than the limits, whose headroom could hide a small change such as an early
        fault.
        """
        within = self.measure(own).checks <= self._worst_held_out
        if len(own) < MIN_WINDOWS_FOR_KNOCKS:
            within[..., list(CHECKS).index("knocks")] = True
        return np.asarray(within.all(axis=(1, 2)))

    def quieter_db(self, own: np.ndarray) -> np.ndarray:
        """[windows]: how far profiles are below the class's quietest window, in any channel."""
        return (self._ranges[0, :, LEVEL] - own[..., LEVEL]).max(axis=1)

    def measure(self, own: np.ndarray) -> _Measured:
        """Compute every check for the profiles `own` [windows, channels, columns].

        The most similar training windows are found by the shape of the spectrum, ignoring its
        level.
        """
        found = fg.knn(self._shapes, _shapes(own), min(NEIGHBOURS, len(self.known)))[1]
        similar = self.known[found.numpy().reshape(len(own), -1)]
        bands, similar_bands = own[..., BANDS], similar[..., BANDS]
        difference = bands - similar_bands.mean(axis=1)
        gain = np.median(difference, axis=2, keepdims=True)
        # `gain` is the change in level that all bands share. A change of speed or load affects some
        # sources of vibration and not others, so a band may fall short of that gain by half of it,
        # up to MAX_LAG_DB.
        lag = (gain / 2).clip(-MAX_LAG_DB, MAX_LAG_DB)
        rise = bands - similar_bands.max(axis=1) - (gain - lag.clip(max=0))
        # A drifting sensor raises the lowest bands by many dB while adding almost no power. Ignore
        # that.
        shares = bands[..., :LOW_BANDS] + _LOW_WIDTHS_DB - own[..., LEVEL, None]
        rise[..., :LOW_BANDS] = np.minimum(rise[..., :LOW_BANDS], shares - NEGLIGIBLE_DB)
        fall = similar_bands.min(axis=1) + (gain - lag.clip(min=0)) - bands
        outside = np.maximum(rise, fall).clip(min=0)
        least, low, high, greatest = self._ranges
        checks = {
            "louder": own[..., LEVEL] - greatest[:, LEVEL],
            "louder_than_similar": own[..., LEVEL] - similar[..., LEVEL].max(axis=1),
            "quieter": least[:, LEVEL] - own[..., LEVEL],
            "spectrum": np.sqrt(np.square(outside).mean(axis=2)),
            "low_orders": rise[..., :LOW_BANDS].max(axis=2),
            "band": rise[..., LOW_BANDS:].max(axis=2),
            "impulsive": own[..., STEADY_KURTOSIS] - high[:, STEADY_KURTOSIS],
            "knocks": own[..., KURTOSIS] - high[:, KURTOSIS],
            "smooth": low[:, STEADY_KURTOSIS] - own[..., STEADY_KURTOSIS],
            "featureless": difference.std(axis=2) - WHITE_NOISE_BIAS * bands.std(axis=2),
        }
        return _Measured(np.stack([checks[name] for name in CHECKS], axis=2), difference)


def held_out(known: np.ndarray, groups: np.ndarray, share: float) -> np.ndarray:
    """[channels, checks]: the quantile `share` of each check's values under cross-validation.

    `groups` numbers each window's group. Consecutive groups are merged into FOLDS folds, and each
    fold is checked against the others.
    """
    folds = groups * FOLDS // (groups.max() + 1)
    if not np.ptp(folds):
        return np.zeros((known.shape[1], len(CHECKS)))
    unused = np.empty(0)
    checks = [
        Reference(known[folds != fold], unused, unused).measure(known[folds == fold]).checks
        for fold in np.unique(folds)
    ]
    return np.quantile(np.concatenate(checks), share, axis=0)


def _shapes(rows: np.ndarray) -> torch.Tensor:
    """[windows, channels * bands]: the band levels around each channel's mean."""
    bands = rows[..., BANDS]
    return torch.from_numpy((bands - bands.mean(axis=2, keepdims=True)).reshape(len(rows), -1))


@dataclass(frozen=True)
class Resemblance:
    """The references of all classes of a run."""

    references: dict[str, Reference]  # one per fault, shared by all its severities

    def describe(self, signal: np.ndarray, preprocessing: Preprocessing) -> np.ndarray:
        """The profiles that `compare` takes, from a preprocessed signal."""
        return profiles(signal, preprocessing)

    def compare(
        self, own: np.ndarray, fault: str, strict: bool, preprocessing: Preprocessing
    ) -> Comparison:
        """Compare profiles with one fault's reference.

        Unless `strict` is set, the signal may be louder than the training data by any amount.
        """
        reference = self.references[fault]
        measured = reference.measure(own)
        skipped = [] if strict else ["louder", "louder_than_similar"]
        is_short = len(own) < MIN_WINDOWS_FOR_KNOCKS
        skipped += ["knocks"] if is_short else []
        limits = np.where([name in skipped for name in CHECKS], np.inf, reference.limits)
        if is_short and len(self.references) == 1:
            # A healthy machine's baseline limits the level so tightly that one knock could fail it.
            knocked = (own[..., KURTOSIS] - own[..., STEADY_KURTOSIS] > KNOCK_DB).any(axis=0)
            limits[knocked, list(CHECKS).index("louder")] += KNOCK_ALLOWANCE_DB
        ratios = measured.checks / limits

        def changes(windows: np.ndarray) -> list[Change]:
            typical = np.median(ratios[windows], axis=0)
            failed = (typical > 1) | (typical == typical.max())
            found = [
                describe_change(
                    list(CHECKS)[check],
                    float(typical[channel, check] * limits[channel, check]),
                    float(limits[channel, check]),
                    fault,
                    np.median(measured.difference[windows, channel], axis=0),
                    preprocessing,
                    int(channel) if len(typical) > 1 else None,
                )
                for channel, check in zip(*np.nonzero(failed), strict=True)
            ]
            first_of_each = {(change.what, change.channel): change for change in reversed(found)}
            return list(reversed(first_of_each.values()))

        distance = np.sqrt(np.square(measured.difference).mean(axis=(1, 2)))
        return Comparison(ratios.max(axis=(1, 2)).clip(0).astype(float), distance, changes)
