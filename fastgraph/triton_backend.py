"""The Triton back end. Each launcher takes the arguments that `csrc/common/bind.h` lists."""

from .gat.triton import attention
from .gat.triton_backward import attention_backward
from .sparse.triton import edge_dot, step
from .sparse.triton_maximum import row_max, row_max_backward
from .topk.triton import topk

__all__ = [
    "attention",
    "attention_backward",
    "edge_dot",
    "row_max",
    "row_max_backward",
    "step",
    "topk",
]
