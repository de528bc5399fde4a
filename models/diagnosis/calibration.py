"""Combine a network's outputs into class scores, and fit the weights for that on validation data.

A network may have two extra outputs besides its own scores. The direct path is a linear classifier
on spectral features. The rhythm head gives a second opinion on the fault alone, from the rate of
the impacts. Throughout, `allowed` [windows, classes] marks the correct classes of each window.
"""

from collections.abc import Callable
from itertools import product

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax, logsumexp

GUESS_RATES = (0.1, 0.03, 0.01, 0.001)  # in order of preference; see `join_opinions`
# At a speed or load that it has not seen, a neural network is more overconfident than the direct
# path. Validation data cannot show that, so by default the network's scores and the rhythm head's
# opinion both get a weight below 1.
NETWORK_WEIGHTS = (0.2, 0.5, 0.1, 1.0, 2.0, 0.0, 4.0)  # in order of preference
OPINION_WEIGHT = 0.75


def _count_right(scores: np.ndarray, allowed: np.ndarray) -> int:
    return int(allowed[np.arange(len(scores)), scores.argmax(axis=1)].sum())


def join_direct(scores: np.ndarray, direct: np.ndarray, weight: float) -> np.ndarray:
    """Add the network's weighted log-probabilities to the direct path's scores.

    Both inputs and the result are [windows, classes].
    """
    return direct + weight * log_softmax(scores.astype(float), axis=1)


def join_opinions(
    scores: np.ndarray, opinion: np.ndarray, faults: np.ndarray, guess_rate: float
) -> np.ndarray:
    """Combine class scores [windows, classes] with a second opinion on the fault [windows, faults].

    `faults` [classes] gives each class's fault. A network is overconfident on bearings that it has
    not seen. So its fault probabilities are first mixed with a uniform distribution, which gets the
    weight `guess_rate`, and a confident second opinion can then outweigh them. The probabilities of
    the severities within one fault stay as the network gave them.
    """
    logs, count = log_softmax(scores.astype(float), axis=1), opinion.shape[1]
    own = np.stack([logsumexp(logs[:, faults == fault], axis=1) for fault in range(count)], axis=1)
    bounded = np.log((1 - guess_rate) * np.exp(own) + guess_rate / count)
    return logs + (bounded - own + opinion)[:, faults]


def fit_weights(
    join: Callable[[float, float], np.ndarray], allowed: np.ndarray
) -> tuple[float, float]:
    """The network weight and guess rate for which `join` gives the most accurate scores.

    They are chosen together, since a low network weight also lets the second opinion count for
    more. In a tie, the earlier of NETWORK_WEIGHTS wins, and then the earlier of GUESS_RATES.
    """
    pairs = product(NETWORK_WEIGHTS, GUESS_RATES)
    return max(pairs, key=lambda pair: _count_right(join(*pair), allowed))


def log_loss(scores: np.ndarray, allowed: np.ndarray, error_rate: float = 0.0) -> float:
    """Mean cross-entropy of the scores against the correct classes.

    `error_rate` smooths the labels: each window's label is taken to be wrong with that probability.
    """
    logs = log_softmax(scores.astype(float), axis=1)
    right = logsumexp(np.where(allowed, logs, -np.inf), axis=1)
    wrong = logsumexp(np.where(allowed, -np.inf, logs), axis=1)
    wrong = np.where(np.isfinite(wrong), wrong, right)
    return float(-((1 - error_rate) * right + error_rate * wrong).mean())


def fit_temperature(scores: np.ndarray, allowed: np.ndarray) -> float:
    """Temperature scaling (Guo et al., 2017): the divisor of the scores with the least log loss.

    The labels are smoothed as in Platt's method, so n correct windows out of n give a confidence of
    (n + 1) / (n + 2), and not 1.
    """
    error_rate = 1 / (len(scores) + 2)
    result = minimize_scalar(
        lambda log_t: log_loss(scores / np.exp(log_t), allowed, error_rate),
        bounds=np.log([0.1, 100.0]),
        method="bounded",
    )
    return float(np.exp(result.x))
