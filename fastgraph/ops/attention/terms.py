"""The arguments of attention, shared by the kernels and the reference."""

from typing import NamedTuple

from torch import Tensor

# The constants of dropout's hash, as in csrc/attention/attention.h.
MIX_A, MIX_B, HEAD_STRIDE = 0x7FEB352D, 0x846CA68B, 0x9E3779B9


def dropout_threshold(dropout: float) -> int:
    """A weight is kept if its 24-bit hash is at least this."""
    return int(dropout * 2**24)


def dropout_boost(dropout: float) -> float:
    """The factor on the weights that are kept."""
    return 1 / (1 - dropout) if dropout < 1 else 0.0


class Terms(NamedTuple):
    """The inputs that have gradients. The logit of the edge e = j -> i has one of three forms:

    GAT:          leaky_relu(source[j] + target[i] + edge[e])
    GATv2:        <att, leaky_relu(query[i] + value[j] + edge_key[e])>
    dot product:  scale <query[i], key[j] + edge_key[e]>

    The per-edge terms are optional. They have a row for each slot (an edge, or padding in a graph
    from a search), and then a row for each added self loop.
    """

    value: Tensor  # [sources, H, C]
    source: Tensor | None = None  # [sources, H]
    target: Tensor | None = None  # [targets, H]
    edge: Tensor | None = None  # [slots, H]
    query: Tensor | None = None  # [targets, H, C]
    key: Tensor | None = None  # [sources, H, C]
    att: Tensor | None = None  # [H, C]
    edge_key: Tensor | None = None  # [slots, H, C]
    edge_value: Tensor | None = None  # [slots, H, C], added to the dot product's value[j]


class Options(NamedTuple):
    negative_slope: float = 1.0
    scale: float = 1.0
    # Drop the edges i -> i, and add a self loop in slot capacity + i for each i that is both a
    # source and a target.
    self_loops: bool = False
    dropout: float = 0.0
    return_weights: bool = False
