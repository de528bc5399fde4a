"""Sums and maxima over a graph's edges: what the layers, and the other ops' gradients, rest on."""

from .maximum import row_max
from .operator import Operator, make_operator, step
from .recurrence import clenshaw, propagate, recurrence

__all__ = [
    "Operator",
    "clenshaw",
    "make_operator",
    "propagate",
    "recurrence",
    "row_max",
    "step",
]
