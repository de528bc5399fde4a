"""Eq. 8 of the ChebyAT paper as it is printed, which averages features with their transpose."""

import torch
from torch import Tensor

from ..aggregate.groups import sort_groups


def symmetrize_literally(terms: list[Tensor], batch: Tensor | None) -> list[Tensor]:
    """Symmetrises each graph's block [nodes, F] of each term [..., N, F].

    The block is padded with zeros to a square, averaged with its transpose, and cropped again.
    """
    nodes, width = terms[0].shape[-2:]
    node = torch.arange(nodes, device=terms[0].device)
    feature = torch.arange(width, device=node.device)
    order, begin, end = sort_groups(torch.zeros_like(node) if batch is None else batch)
    rank = (order.scatter(0, order, node) - begin)[:, None]  # a node's position in its graph

    # Entry (rank, feature) is paired with (feature, rank), if the block has that entry. The others
    # stay in place. This is a permutation, so the gather's gradient has no sums whose order varies.
    inside = (feature < (end - begin)[:, None]) & (rank < width)
    partner = order[(begin[:, None] + feature).clamp(max=nodes - 1)]
    mirror = torch.where(inside, partner * width + rank, node[:, None] * width + feature).flatten()
    mirrored = [term.flatten(-2).index_select(-1, mirror).view(term.shape) for term in terms]
    return [(a + torch.where(inside, b, 0)) / 2 for a, b in zip(terms, mirrored, strict=True)]
