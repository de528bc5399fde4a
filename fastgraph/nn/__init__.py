"""Layers with PyG's arguments, `state_dict` and results."""

from .cheb_conv import ChebConv
from .gat_conv import GATConv
from .linear import Linear

__all__ = ["ChebConv", "GATConv", "Linear"]
