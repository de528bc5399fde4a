"""Fit the weights of a direct path: one linear classifier for each noise level, and the gate."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np
import torch

from models.data.augment import NOISE_LEVELS, Augmentation
from models.networks.direct import DirectPath
from models.training.classifiers import Examples, discriminant, nearest_median, regression
from models.training.examples import ExampleSource
from models.training.prepare import Prepared

# For each of NOISE_LEVELS: the number of training windows, as a multiple of `ExampleSource.count`,
# and the strength of the L2 penalty.
MULTIPLES = (1, 1, 8)
PENALTIES = (2e-3, 2e-3, 5e-3)
HEAVY_NOISE = len(NOISE_LEVELS) - 1
POOR_ERROR_RATE = 0.1


class Method(NamedTuple):
    """One way to fit the classifiers."""

    equaliser_db: tuple[float, ...]  # the strength of the random equaliser at each noise level
    selective: bool  # whether to favour the few features that separate the classes best
    uses: tuple[str, ...]  # it reads the front ends whose `use` is listed
    # The classifier for clean windows. None means a regression, as for noisy windows.
    clean: Callable[[Examples, np.ndarray], np.ndarray] | None = None
    # The log of the factor by which the gate favours the classifier for clean windows. Classes that
    # differ only in how far a tone stands above the noise would otherwise be taken for noisy.
    clean_bias: float = 0.0


# ROBUST copes best with a change of speed or load. The others are for classes that differ only
# slightly; WITH_LEVEL also reads the signal's level and its low frequencies. In heavy noise only
# the heights of the spectrum's peaks remain, and an equaliser would scramble them, so no method
# uses one there.
ROBUST = Method((2.0, 2.0, 0.0), False, ("always",))
NEAREST = Method((0.0, 0.0, 0.0), True, ("always",), nearest_median, clean_bias=8.0)
DISCRIMINANT = NEAREST._replace(clean=discriminant)
WITH_LEVEL = DISCRIMINANT._replace(uses=("always", "if_needed"))


def fit_direct(
    path: DirectPath,
    data: Prepared,
    augmentation: Augmentation | None,
    seed: int,
    earlier: np.ndarray | None = None,
) -> Method:
    """Set the weights of `path`, and return the method that was used.

    That is ROBUST, unless another method does better on validation data. `earlier` holds the
    `experts` of another run. They are averaged with the new ones if they suit the new data too.
    """
    source = ExampleSource(path, data, seed)
    validation = source.validation()

    @cache
    def draw(equaliser_db: float, level: int) -> Examples:
        changes = augmentation and augmentation.at_noise_level(level, equaliser_db)
        return source.training(changes, MULTIPLES[level])

    @cache
    def fit(method: Method, level: int) -> np.ndarray:
        columns = np.isin(path.uses, method.uses)
        examples = draw(method.equaliser_db[level], level)
        if method.clean and level == 0:
            return method.clean(examples, columns)
        weights = regression(examples, columns, PENALTIES[level], method.selective)
        if level < HEAVY_NOISE:
            return weights
        # Narrow peaks survive heavy noise, but move with the speed. The mean of a fit with them and
        # one without is as accurate as the first, and loses far less at another speed.
        columns |= path.uses == "in_noise"
        return (weights + regression(examples, columns, PENALTIES[level], method.selective)) / 2

    method = _choose_method(lambda m: validation.errors(fit(m, 0)), len(validation.classes))

    # Without augmentation there is only the classifier for clean windows, which is copied to all.
    levels = range(len(NOISE_LEVELS) if augmentation else 1)
    experts = np.stack([fit(method, level) for level in levels])
    if earlier is not None and _earlier_weights_help(earlier[0], experts[0], validation):
        experts = (experts + earlier) / 2
    path.experts.copy_(torch.from_numpy(experts))
    if augmentation:
        # The gate learns to tell the noise level of a window, from equally many of each.
        rows = [
            draw(method.equaliser_db[level], level).features[: source.count] for level in levels
        ]
        by_level = Examples(np.concatenate(rows), np.repeat(levels, source.count))
        gate = regression(by_level, path.uses == "always", PENALTIES[0], selective=False)
        gate[0, -1] += method.clean_bias
        path.gate.copy_(torch.from_numpy(gate))
    return method


def _choose_method(errors: Callable[[Method], int], windows: int) -> Method:
    """Choose by `errors`, which counts a method's errors among the validation `windows`."""
    if not errors(ROBUST):
        return ROBUST
    # A difference of one error among many windows may be chance. So the better of the other two
    # must make two errors fewer than ROBUST, or one fewer if there are at most 50 windows. But if
    # ROBUST does poorly, the other is chosen even with one error more.
    rival = min(NEAREST, DISCRIMINANT, key=errors)
    lead_needed = -1 if errors(ROBUST) > POOR_ERROR_RATE * windows else min(2, windows / 50)
    method = rival if errors(ROBUST) - errors(rival) >= lead_needed else ROBUST
    # WITH_LEVEL makes the answers depend on the sensor's gain, so it needs a clear lead: half the
    # errors, and at least two fewer unless there are very few validation windows.
    allowed = min(errors(method) / 2, errors(method) - (2 if windows > 5 else 1))
    return WITH_LEVEL if allowed >= 0 and errors(WITH_LEVEL) <= allowed else method


def _earlier_weights_help(earlier: np.ndarray, own: np.ndarray, validation: Examples) -> bool:
    """Whether to average in an earlier run's weights.

    Alone, they must get most validation windows right among the classes that both runs have. Added
    to the new weights, they must not raise the number of errors.
    """
    is_shared = np.count_nonzero(earlier, axis=1)[validation.classes] > 0
    shared = Examples(validation.features[is_shared], validation.classes[is_shared])
    mostly_right = 2 * shared.errors(earlier) < is_shared.sum()
    return bool(mostly_right) and validation.errors(earlier + own) <= validation.errors(own)
