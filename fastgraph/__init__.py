"""Fast similarity graphs and graph convolutions for PyTorch."""

from . import nn
from .backends import backend
from .chebyshev import chebyshev_basis
from .gat import gat_attention, gatv2_attention
from .graph import Graph
from .neighbors import knn, knn_graph
from .norm import batch_norm_relu
from .swap import accelerate
from .topk import topk_graph, topk_neighbors

__all__ = [
    "Graph",
    "accelerate",
    "backend",
    "batch_norm_relu",
    "chebyshev_basis",
    "gat_attention",
    "gatv2_attention",
    "knn",
    "knn_graph",
    "nn",
    "topk_graph",
    "topk_neighbors",
]
