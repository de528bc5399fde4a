"""Awkward graphs: unsorted, with duplicates, loops, isolated nodes and hubs."""

import torch
from hypothesis import strategies as st


def awkward_edges(sources, targets, edges, hub=0):
    """A random `edge_index`, in which the last node has no edges.

    In addition to `edges`, one target gets `hub` incoming edges and one source `hub` outgoing ones.
    """
    if min(sources, targets) == 0:
        return torch.zeros(2, 0, dtype=torch.long)
    count = edges + 2 * hub
    source, target = (torch.randint(max(n - 1, 1), (count,)) for n in (sources, targets))
    target[:hub] = 0
    source[hub : 2 * hub] = min(1, sources - 1)
    edge_index = torch.stack([source, target])
    if edges >= 3:
        edge_index[:, -1] = 0  # a loop
        edge_index[:, -2] = edge_index[:, -3]  # a duplicate
    return edge_index[:, torch.randperm(count)]


@st.composite
def graphs(draw, bipartite=False, most=12):
    """(edge_index, sources, targets). Also seeds torch, for the test's own random tensors."""
    torch.manual_seed(draw(st.integers(0, 2**20)))
    sources = draw(st.integers(0, most))
    targets = draw(st.integers(0, most)) if bipartite else sources
    edges, hub = draw(st.integers(0, 3 * most)), draw(st.sampled_from([0, 0, 40]))
    return awkward_edges(sources, targets, edges, hub), sources, targets
