"""Back-end selection, support for torch's execution modes, and all use of torch's private API.

Ops do not ask which back end or mode is active. They declare a `primitive`, give it a gradient with
`differentiable`, and call the helpers here wherever eager, compiled and exported code must differ.
"""

from .backends import backend
from .gradients import differentiable, differentiate, has_gradient
from .modes import add_to, cacheable, can_inspect, can_wait, may_be_any, stable_sort, stream_of
from .modules import is_plain
from .precision import accumulator, double_if_supported, product_type, to_kernel_dtype
from .primitive import SHAPES_ONLY, contiguous, primitive
from .sizes import is_known, size_condition_holds, smaller
from .values import require

__all__ = [
    "SHAPES_ONLY",
    "accumulator",
    "add_to",
    "backend",
    "cacheable",
    "can_inspect",
    "can_wait",
    "contiguous",
    "differentiable",
    "differentiate",
    "double_if_supported",
    "has_gradient",
    "is_known",
    "is_plain",
    "may_be_any",
    "primitive",
    "product_type",
    "require",
    "size_condition_holds",
    "smaller",
    "stable_sort",
    "stream_of",
    "to_kernel_dtype",
]
