"""Distinguish a lasting change from a single abnormal window.

A change is lasting if three of five consecutive windows are abnormal, or if a quarter of all
windows are, and at least three. Three are required because a single knock can affect two. In a
recording of fewer than five windows, half of them are enough.
"""

import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

SPAN, NEEDED = 5, 3


def _needed_anywhere(count: int) -> int:
    """How many of `count` windows must be abnormal if they are not close together."""
    return math.ceil(count / 2) if count < SPAN else max(NEEDED, math.ceil(count / 4))


def lasting_value(values: np.ndarray) -> float:
    """The largest threshold for which the windows at or above it make a lasting change."""
    found = np.sort(values)[-_needed_anywhere(values.size)]
    if values.size >= SPAN:
        found = max(found, np.sort(sliding_window_view(values, SPAN))[:, -NEEDED].max())
    return float(found)


def first_lasting(lasting: np.ndarray) -> int:
    """The index at which a mask from `lasting_windows` starts.

    An isolated window just before the first two consecutive ones is skipped.
    """
    first = int(lasting.argmax())
    start = lasting[first : first + SPAN]
    return first + int(np.r_[start[:-1] & start[1:], False].argmax())


def lasting_windows(abnormal: np.ndarray) -> np.ndarray:
    """Keep only those windows of the mask `abnormal` that belong to a lasting change, if any."""
    if abnormal.size >= SPAN:
        dense = sliding_window_view(abnormal, SPAN).sum(axis=1) >= NEEDED
        if dense.any():
            return abnormal & (np.convolve(dense, np.ones(SPAN)) > 0)
    return abnormal & (abnormal.sum() >= _needed_anywhere(abnormal.size))
