"""Graph structure: checked once, and kept in the form that the kernels walk."""

from .graph import Graph, GraphLike, as_graph
from .pattern import Coo, Csr, Pattern

__all__ = ["Coo", "Csr", "Graph", "GraphLike", "Pattern", "as_graph"]
