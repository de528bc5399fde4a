"""Fit the weights of a direct path: one linear classifier for each noise level, and the gate."""

from functools import cache
from typing import NamedTuple

import numpy as np
import torch

from models.data.augment import NOISE_LEVELS, Augmentation
from models.networks.direct import DirectPath
from models.training.classifiers import Examples, nearest_median, regression
from models.training.examples import ExampleSource
from models.training.prepare import Prepared

# For each of NOISE_LEVELS: the number of training windows, as a multiple of the base number, and
# the strength of the L2 penalty.
MULTIPLES = (1, 1, 8)
PENALTIES = (2e-3, 2e-3, 5e-3)
HEAVY_NOISE = len(NOISE_LEVELS) - 1
POOR_ERROR_RATE = 0.1


class Method(NamedTuple):
    """One way to fit the classifiers."""

    equaliser_db: tuple[float, ...]  # the strength of the random equaliser at each noise level
    selective: bool  # whether to favour the few features that separate the classes best
    uses: tuple[str, ...]  # it reads the front ends whose `use` is listed
    nearest: bool = False  # whether clean windows go to the nearest class median, not a regression


# ROBUST copes best with a change of speed or load. The other two are for classes that differ only
# slightly. In heavy noise only the heights of the spectrum's peaks remain, and an equaliser would
# scramble them, so no method uses one there.
ROBUST = Method((2.0, 2.0, 0.0), False, ("always",))
SELECTIVE = Method((0.0, 0.0, 0.0), True, ("always",), nearest=True)
WITH_LEVEL = Method((0.0, 0.0, 0.0), True, ("always", "in_noise", "if_needed"))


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
    def fit(method: Method, level: int = 0) -> np.ndarray:
        columns = np.isin(path.uses, method.uses)
        examples = draw(method.equaliser_db[level], level)
        if method.nearest and level == 0:
            return nearest_median(examples, columns)
        weights = regression(examples, columns, PENALTIES[level], method.selective)
        if level < HEAVY_NOISE:
            return weights
        # Narrow peaks survive heavy noise, but move with the speed. The mean of a fit with them and
        # one without is as accurate as the first, and loses far less at another speed.
        columns |= path.uses == "in_noise"
        return (weights + regression(examples, columns, PENALTIES[level], method.selective)) / 2

    # SELECTIVE needs fewer errors than ROBUST. But if ROBUST does poorly, a lead of one window may
    # be chance, and SELECTIVE is taken even then.
    method, errors = ROBUST, validation.errors(fit(ROBUST))
    margin = 2 if errors > POOR_ERROR_RATE * len(validation.classes) else 0
    if errors and validation.errors(fit(SELECTIVE)) < errors + margin:
        method = SELECTIVE
    # WITH_LEVEL makes the answers depend on the sensor's gain, so it needs a clear lead: half the
    # errors, and at least two fewer unless there are very few validation windows.
    errors = validation.errors(fit(method))
    allowed = min(errors / 2, errors - (2 if len(validation.classes) > 5 else 1))
    if allowed >= 0 and validation.errors(fit(WITH_LEVEL)) <= allowed:
        method = WITH_LEVEL

    # Without augmentation there is only the classifier for clean windows, which is copied to all.
    levels = range(len(NOISE_LEVELS) if augmentation else 1)
    experts = np.stack([fit(method, level) for level in levels])
    if earlier is not None and _earlier_weights_help(earlier[0], experts[0], validation):
        experts = (experts + earlier) / 2
    path.experts.copy_(torch.from_numpy(experts))
    if augmentation:
        rows = [
            draw(method.equaliser_db[level], level).features[: source.count] for level in levels
        ]
        by_level = Examples(np.concatenate(rows), np.repeat(levels, source.count))
        gate = regression(by_level, path.uses == "always", PENALTIES[0], selective=False)
        path.gate.copy_(torch.from_numpy(gate))
    return method


def _earlier_weights_help(earlier: np.ndarray, own: np.ndarray, validation: Examples) -> bool:
    """Whether to average in an earlier run's weights.

    Alone, they must get most validation windows right among the classes that both runs have. Added
    to the new weights, they must not raise the number of errors.
    """
    is_shared = np.count_nonzero(earlier, axis=1)[validation.classes] > 0
    shared = Examples(validation.features[is_shared], validation.classes[is_shared])
    mostly_right = 2 * shared.errors(earlier) < is_shared.sum()
    return bool(mostly_right) and validation.errors(earlier + own) <= validation.errors(own)
