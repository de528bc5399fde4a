"""`edge_softmax` against torch's softmax of each target's edges."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import fastgraph as fg
from tests.compare import assert_close, assert_matches_reference, values_and_gradients
from tests.graphs import awkward_edges, graphs

pytestmark = pytest.mark.usefixtures("unwritten_is_nan")


def target_by_target(scores, edge_index):
    out = scores * 0
    for target in edge_index[1].unique():
        mine = (edge_index[1] == target).nonzero().squeeze(1)
        out = out.index_copy(0, mine, scores[mine].softmax(0))
    return out


@given(graphs(bipartite=True), st.sampled_from([(), (1,), (2,), (3,), (8,), (19,), (2, 3), (0,)]))
def test_equals_torchs_softmax(backend, graph, heads):
    edge_index, *size = graph
    inputs = (4 * torch.randn(edge_index.shape[1], *heads), edge_index)
    want = values_and_gradients(target_by_target, inputs, dtype=torch.float64)
    for call in (fg.edge_softmax, lambda *given: fg.edge_softmax(*given, size=size)):
        for a, b in zip(values_and_gradients(call, inputs, backend.device), want, strict=True):
            assert_close(a, b)


def test_hubs_in_every_type(backend):
    edge_index = awkward_edges(6, 6, 10, hub=2100)
    for dtype in {*backend.dtypes, torch.bfloat16}:
        scores = (8 * torch.randn(edge_index.shape[1], 3)).to(dtype)
        assert_matches_reference(backend, fg.edge_softmax, scores, edge_index)


def test_masked_and_huge_scores(backend):
    edge_index = torch.tensor([[0, 1, 2, 0, 1, 2, 0], [0, 0, 0, 1, 1, 2, 2]])
    scores = torch.tensor([-torch.inf, 3e4, 3e4, -torch.inf, -torch.inf, -3e38, 3e38])
    weights, grad = values_and_gradients(fg.edge_softmax, (scores, edge_index), backend.device)
    assert weights.tolist() == [0, 0.5, 0.5, 0, 0, 0, 1]
    assert not grad[[0, 3, 4, 5, 6]].any() and grad[1] == -grad[2] != 0


def test_a_graph_with_dead_slots_and_a_result_changed_in_place(backend):
    graph = fg.topk_graph(torch.randn(9, 2, device=backend.device), 3, "euclidean")
    assert graph.num_edges < graph.capacity
    scores = torch.randn(graph.num_edges, 2)
    got = values_and_gradients(lambda s: fg.edge_softmax(s, graph).mul_(2), [scores], graph.device)
    edge_index = graph.edge_index.cpu()
    want = values_and_gradients(lambda s: 2 * target_by_target(s, edge_index), [scores])
    for a, b in zip(got, want, strict=True):
        assert_close(a, b)


def test_second_derivatives():
    edge_index, scores = awkward_edges(4, 4, 9), torch.randn(9, 2).double().requires_grad_()
    assert torch.autograd.gradgradcheck(lambda s: fg.edge_softmax(s, edge_index), scores)


def test_bad_input():
    edge_index = awkward_edges(4, 4, 6)
    with pytest.raises(ValueError, match=r"edge_softmax: scores must have shape \[6\], got \[5\]"):
        fg.edge_softmax(torch.ones(5), edge_index)
    with pytest.raises(IndexError, match=r"edge_softmax: node indices must be in \[0, 1\)"):
        fg.edge_softmax(torch.ones(6), edge_index, size=1)
