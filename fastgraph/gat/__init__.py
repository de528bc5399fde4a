"""Softmax attention over a graph's edges, in the forms of GAT and GATv2."""

from .op import Options, Scores, attend, gat_attention, gatv2_attention

__all__ = ["Options", "Scores", "attend", "gat_attention", "gatv2_attention"]
