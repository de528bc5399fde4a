"""Exact nearest neighbours, and the similarity graphs made of them."""

from .graph import topk_graph
from .op import Neighbors, find_neighbors, topk_neighbors

__all__ = ["Neighbors", "find_neighbors", "topk_graph", "topk_neighbors"]
