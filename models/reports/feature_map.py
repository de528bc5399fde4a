"""A t-SNE map of the windows' features, as plain lists that can be saved and drawn later."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from sklearn.manifold import TSNE

from models.data.labels import natural_order
from models.data.source import title
from models.reports.page import colour, side_legend

MIN_WINDOWS = 5


def feature_map(features: np.ndarray, truth: np.ndarray) -> dict[str, Any] | None:
    """Each class's 2-D points, or None if the windows are too few or their features all equal.

    `features` is [windows, features], and `truth` holds the labels, [windows, tasks].
    """
    if len(features) < MIN_WINDOWS or not np.ptp(features, axis=0).any():
        return None
    perplexity = min(30, (len(features) - 1) / 3)
    points = TSNE(perplexity=perplexity, max_iter=500, random_state=0).fit_transform(features)
    classes = np.array([title(labels) for labels in truth], dtype=object)
    return {
        name: points[classes == name].astype(float).round(3).tolist()
        for name in sorted(set(classes), key=natural_order)
    }


def draw_map(points: dict[str, Any], axes: Axes, classes: list[str] | None = None) -> None:
    """Draw the points. Pass the same `classes` to several maps to give them the same colours."""
    order = classes or list(points)
    dots = [
        axes.scatter(x, y, s=9, color=colour(order.index(name)), linewidths=0)
        for name, (x, y) in zip(points, map(np.transpose, points.values()), strict=True)
    ]
    axes.set(xticks=[], yticks=[])
    side_legend(axes, dots, list(points))
