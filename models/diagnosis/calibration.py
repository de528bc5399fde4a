"""Temperature scaling (Guo et al., 2017), so that a probability means what it says."""

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax, logsumexp


def log_loss(scores: np.ndarray, allowed: np.ndarray, doubt: float = 0.0) -> float:
    """Mean cross-entropy, where `allowed` marks each window's right classes.

    Each window counts as wrong with the probability `doubt`.
    """
    logs = log_softmax(scores.astype(float), axis=1)
    right = logsumexp(np.where(allowed, logs, -np.inf), axis=1)
    wrong = logsumexp(np.where(allowed, -np.inf, logs), axis=1)
    wrong = np.where(np.isfinite(wrong), wrong, right)
    return float(-((1 - doubt) * right + doubt * wrong).mean())


def fit_temperature(scores: np.ndarray, allowed: np.ndarray) -> float:
    """The divisor of the scores that fits validation data best.

    As in Platt's method, n flawless windows justify a confidence of (n + 1) / (n + 2), not 1.
    """
    doubt = 1 / (len(scores) + 2)
    result = minimize_scalar(
        lambda log_t: log_loss(scores / np.exp(log_t), allowed, doubt),
        bounds=np.log([0.1, 100.0]),
        method="bounded",
    )
    return float(np.exp(result.x))
