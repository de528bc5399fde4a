"""The linear classifiers that the direct path's weights are fitted with."""

import warnings
from typing import NamedTuple

import numpy as np
from scipy.stats import median_abs_deviation
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression

LEAST_SPREAD = 0.01  # so that scaling does not blow up a feature that hardly varies
ITERATIONS = 60
DISCRIMINANT_FEATURES = 32  # or one for each class, if that is more
SHRINKAGE = 0.1  # of the discriminant's covariance towards its diagonal


class Examples(NamedTuple):
    features: np.ndarray  # [windows, features + 1], as `DirectPath.features` gives them
    classes: np.ndarray  # [windows]

    def select(self, columns: np.ndarray) -> np.ndarray:
        """The features that `columns` marks, without the final column of ones."""
        return self.features[:, :-1][:, columns]

    def errors(self, weights: np.ndarray) -> int:
        """The number of windows that `weights` [classes, features + 1] misclassify."""
        return int(((self.features @ weights.T).argmax(axis=1) != self.classes).sum())


def regression(
    examples: Examples, columns: np.ndarray, penalty: float, selective: bool
) -> np.ndarray:
    """Logistic regression on the features that `columns` marks.

    Returns weights [classes, features + 1] for the unscaled features, with the bias last and zeros
    outside `columns`. For the fit, each feature is divided by its standard deviation within a
    class, so the L2 `penalty` is lighter on those that separate the classes well. `selective`
    strengthens that preference.
    """
    features, classes = examples.select(columns), examples.classes
    centres = _class_means(features, classes)
    mean, spread = features.mean(axis=0), (features - centres[classes]).std(axis=0) + LEAST_SPREAD
    if selective:
        spread *= spread / (features.std(axis=0) + LEAST_SPREAD)
    fitted = LogisticRegression(
        C=1 / (penalty * len(features)), class_weight="balanced", max_iter=ITERATIONS
    )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        fitted.fit((features - mean) / spread, examples.classes)
    slopes = fitted.coef_ / spread
    weights = _weights(slopes, fitted.intercept_ - slopes @ mean, columns)
    # For two classes, scikit-learn gives only the difference between their scores.
    return np.concatenate([-weights, weights]) / 2 if len(weights) == 1 else weights


def nearest_median(examples: Examples, columns: np.ndarray) -> np.ndarray:
    """Weights, shaped like those of `regression`, that choose the class with the nearest median.

    In the distance, each feature counts by how much more it varies overall than within a class.
    With only a few files per class, one odd or mislabelled file would pull a regression far off.
    """
    features, classes = examples.select(columns), examples.classes
    mean = features.mean(axis=0)
    centres, spread, separation = _robust_statistics(features, classes)
    relevance = separation**2
    slopes = (centres - mean) * relevance / (relevance.max() * spread**2)
    return _nearest_centre_weights(slopes, centres, mean, columns)


def discriminant(examples: Examples, columns: np.ndarray) -> np.ndarray:
    """Linear discriminant analysis on the few of `columns` that separate the classes best.

    Returns weights shaped like those of `regression`. It suits classes that differ only by degree,
    such as sizes of unbalance, whose few useful features a regression loses among the others.
    """
    classes, count = examples.classes, max(DISCRIMINANT_FEATURES, examples.classes.max() + 1)
    separation = _robust_statistics(examples.select(columns), classes)[2]
    best = np.isin(
        np.arange(len(columns)), np.flatnonzero(columns)[np.argsort(-separation)[:count]]
    )
    features = examples.select(best).astype(float)
    mean, centres = features.mean(axis=0), _class_means(features, classes)
    covariance = np.atleast_2d(np.cov((features - centres[classes]).T))  # a scalar for one feature
    diagonal = SHRINKAGE * covariance.diagonal() + LEAST_SPREAD**2
    slopes = np.linalg.solve((1 - SHRINKAGE) * covariance + np.diag(diagonal), (centres - mean).T).T
    return _nearest_centre_weights(slopes, centres, mean, best)


def _class_means(features: np.ndarray, classes: np.ndarray) -> np.ndarray:
    return np.stack([features[classes == c].mean(axis=0) for c in range(classes.max() + 1)])


def _robust_statistics(
    features: np.ndarray, classes: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The class medians, each feature's spread around them, and how well it separates the classes.

    The last is the feature's overall standard deviation divided by that spread.
    """
    centres = np.stack([np.median(features[classes == c], 0) for c in range(classes.max() + 1)])
    spread = median_abs_deviation(features - centres[classes], scale="normal") + LEAST_SPREAD
    return centres, spread, (features.std(axis=0) + LEAST_SPREAD) / spread


def _nearest_centre_weights(
    slopes: np.ndarray, centres: np.ndarray, mean: np.ndarray, columns: np.ndarray
) -> np.ndarray:
    """Add the biases that make the class with the nearest centre score highest.

    `slopes` is `centres - mean`, multiplied by the matrix that defines the distance.
    """
    return _weights(slopes, -(slopes * (centres + mean)).sum(axis=1) / 2, columns)


def _weights(slopes: np.ndarray, biases: np.ndarray, columns: np.ndarray) -> np.ndarray:
    weights = np.zeros((len(slopes), len(columns) + 1), np.float32)
    weights[:, np.flatnonzero(columns)], weights[:, -1] = slopes, biases
    return weights
