"""Graphs: their indices are checked once, and sorted into the form that the kernels read."""

from .graph import Graph
from .pattern import Coo, Csr
from .prepare import GraphLike, as_graph

__all__ = ["Coo", "Csr", "Graph", "GraphLike", "as_graph"]
