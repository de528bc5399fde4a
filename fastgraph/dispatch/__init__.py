"""Back-end selection, support for torch's execution modes, and all use of torch's private API.

Ops do not ask which back end or mode is active. They declare a `primitive`, give it a gradient with
`differentiable`, and call the helpers here wherever eager, compiled and exported code must differ.
"""

from .backends import backend
from .gradients import differentiable, differentiate, has_gradient
from .modes import add_to, can_inspect, can_wait, keepable, may_be_any, stable_sort, stream_of
from .modules import is_plain
from .precision import accumulator, product_type, stored, widest
from .primitive import SHAPES_ONLY, dense, primitive
from .sizes import holds, is_known, smaller
from .values import require

__all__ = [
    "SHAPES_ONLY",
    "accumulator",
    "add_to",
    "backend",
    "can_inspect",
    "can_wait",
    "dense",
    "differentiable",
    "differentiate",
    "has_gradient",
    "holds",
    "is_known",
    "is_plain",
    "keepable",
    "may_be_any",
    "primitive",
    "product_type",
    "require",
    "smaller",
    "stable_sort",
    "stored",
    "stream_of",
    "widest",
]
