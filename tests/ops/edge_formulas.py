"""The ops over edges as dense float64 formulas, which share no code with the library."""

import torch
from hypothesis import strategies as st

import fastgraph as fg
from fastgraph.graph.pattern import build_pattern
from tests.compare import assert_close, values_and_gradients

FORMS = st.sampled_from(["edge_index", "graph", "padded"])


def reduced(messages, index, size, reduce):
    """Each group's reduction of `messages` [E, ...], over a dense mask [size, E]."""
    member = index == torch.arange(size)[:, None]
    member = member.view(*member.shape, *[1] * (messages.dim() - 1))
    count = member.sum(1)
    if reduce == "mul":
        return torch.where(member, messages, 1).prod(1)
    if reduce in ("sum", "mean") or len(index) == 0:
        return torch.where(member, messages, 0).sum(1) / (count.clamp_min(1) ** (reduce == "mean"))
    sign = 1 if reduce == "max" else -1
    return torch.where(
        count > 0, sign * torch.where(member, sign * messages, -torch.inf).amax(1), 0
    )


def in_form(form, edge_index, size, device):
    """The graph to pass, and its edges in their order. A padded one has three dead slots."""
    if form == "edge_index":
        return edge_index.to(device), edge_index
    if form == "graph":
        return fg.Graph(edge_index.to(device), num_nodes=size), edge_index
    slots = torch.cat([torch.full((2, 3), -1), edge_index], 1).to(device)
    found = build_pattern(slots[1], slots[0], size[1], size[0])
    incoming = found._replace(edge=torch.arange(slots.shape[1], dtype=torch.int32, device=device))
    graph = fg.Graph.from_csr(incoming, incoming.t(), padded=True)
    return graph, graph.edge_index.cpu()


def eighths(*shape, dtype=torch.float32):
    """Numbers that every type holds exactly, so that ties and kinks are the same in all of them."""
    return (torch.randint(-16, 17, shape) / 8).to(dtype)


def assert_matches_formula(backend, function, formula, *inputs):
    """Values and the gradients of all `inputs`. The first one's type sets the tolerance."""
    got = values_and_gradients(function, inputs, backend.device)
    want = values_and_gradients(formula, inputs, dtype=torch.float64)
    assert got[0].dtype == inputs[0].dtype
    for a, b in zip(got, want, strict=True):
        assert a.shape == b.shape
        assert_close(a, b, inputs[0].dtype)
