from unittest import mock

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import fastgraph as fg
from tests.compare import assert_close, assert_matches_reference
from tests.graphs import awkward_edges, graphs

pytestmark = pytest.mark.usefixtures("unwritten_is_nan")


def inputs_for(v2, sources, targets, heads, width, dtype=torch.float32):
    # Multiples of 1/64 add exactly, so that every type is on the same side of the ReLU's kink.
    shapes = (
        [(targets, heads, width), (heads, width)] if v2 else [(sources, heads), (targets, heads)]
    )
    inputs = [(torch.randn(s) * 64).round() / 64 for s in [(sources, heads, width), *shapes]]
    if v2:
        inputs[2] /= max(width, 1) ** 0.5
    return [x.to(dtype) for x in inputs]


def attention(v2, **options):
    """The op as a function of tensors, with a dropout seed that is the same on every device."""

    def call(value, second, third, edge_index, edge_score=None):
        seed = torch.tensor([12345, 2**31 - 7], dtype=torch.int32, device=value.device)
        extra = {} if v2 else {"edge_score": edge_score}
        with mock.patch("torch.randint", return_value=seed):
            op = fg.gatv2_attention if v2 else fg.gat_attention
            out = op(value, second, third, edge_index, **options, **extra)
        return (out[0], out[1][1]) if options.get("return_weights") else out

    return call


@pytest.mark.parametrize("v2", [False, True])
@pytest.mark.parametrize(
    ("heads", "width"), [(1, 1), (1, 64), (8, 8), (4, 32), (7, 10), (5, 3), (19, 2), (2, 300)]
)
def test_any_heads(backend, v2, heads, width):
    nodes = 6 if backend.emulated else 203
    edge_index = awkward_edges(nodes, nodes, 5 * nodes, hub=nodes)
    for dtype in backend.dtypes:
        inputs = inputs_for(v2, nodes, nodes, heads, width, dtype)
        assert_matches_reference(backend, attention(v2, self_loops=True), *inputs, edge_index)


@given(
    graphs(bipartite=True),
    st.sampled_from(["v1", "edge scores", "v2"]),
    st.integers(1, 5),
    st.integers(0, 18),
    st.fixed_dictionaries(
        {
            "negative_slope": st.sampled_from([0.2, 0.0, 1.0, -0.5, 2.0]),
            "self_loops": st.booleans(),
            "dropout": st.sampled_from([0.0, 0.4, 1.0]),
            "return_weights": st.booleans(),
        }
    ),
)
def test_any_options(backend, graph, form, heads, width, options):
    edge_index, sources, targets = graph
    inputs = [*inputs_for(form == "v2", sources, targets, heads, width), edge_index]
    if form == "edge scores":
        inputs.append(torch.randint(-64, 64, (edge_index.shape[1], heads)) / 64)
    assert_matches_reference(backend, attention(form == "v2", **options), *inputs)


@pytest.mark.parametrize("v2", [False, True])
def test_hubs(backend, v2):
    call = attention(v2, self_loops=True, dropout=0.25, return_weights=True)
    edge_index = awkward_edges(6, 6, 10, hub=3000)
    assert_matches_reference(backend, call, *inputs_for(v2, 6, 6, 2, 12), edge_index)


@pytest.mark.parametrize("v2", [False, True])
def test_equals_the_dense_formula(backend, v2):
    mask = (torch.rand(5, 7) < 0.5).fill_diagonal_(True)  # [targets, sources]
    value, second, third = inputs = inputs_for(v2, 7, 5, 2, 3)
    relu = torch.nn.LeakyReLU(0.2)
    logit = (relu(second[:, None] + value) * third).sum(-1) if v2 else relu(third[:, None] + second)
    weight = logit.double().masked_fill(~mask[..., None], -torch.inf).softmax(1)
    got = attention(v2)(*(t.to(backend.device) for t in (*inputs, mask.T.nonzero().T)))
    assert_close(got, torch.einsum("ijh,jhc->ihc", weight, value.double()))


def test_huge_and_masked_logits(backend):
    value, source, target = inputs_for(False, 6, 6, 2, 4)
    edge_index = awkward_edges(6, 6, 30)
    masked = (edge_index[1] == 0) | (torch.rand(30) < 0.3)
    edge_score = torch.zeros(30, 2).masked_fill(masked[:, None], -torch.inf)
    inputs = (value, source, target + 16384, edge_index, edge_score)
    assert_matches_reference(backend, attention(False), *inputs)


def test_a_saturated_softmax_gives_its_scores_no_gradient(backend):
    value = torch.randn(6, 3, 8, device=backend.device) * 1e6
    scores = torch.randn(6, 3, device=backend.device, requires_grad=True)
    one_each = torch.stack([torch.randperm(6), torch.arange(6)]).to(backend.device)
    out = fg.gat_attention(value, scores, scores, one_each)
    grad = torch.autograd.grad(out, scores, torch.randn_like(out))[0]
    assert not grad.any()


def test_a_nan_stays_in_its_own_head_and_neighbourhood(backend):
    value, source, target = inputs_for(False, 6, 6, 3, 5)
    value[0, 1] = source[0, 1] = torch.nan
    edge_index = torch.tensor([[0, 2, 3, 4], [1, 1, 2, 5]])
    out = attention(False)(*(t.to(backend.device) for t in (value, source, target, edge_index)))
    assert out.isnan().any(2).nonzero().tolist() == [[1, 1]]


def test_dropout_follows_torchs_seed_and_drops_its_share():
    inputs = (*inputs_for(False, 50, 50, 4, 2), awkward_edges(50, 50, 5000))

    def weights(seed):
        torch.manual_seed(seed)
        return fg.gat_attention(*inputs, dropout=0.3, return_weights=True)[1][1]

    assert torch.equal(weights(1), weights(1))
    first, second = weights(1) == 0, weights(2) == 0
    assert first.float().mean().item() == pytest.approx(0.3, abs=0.015)
    for other in (second, first.roll(1, 0), first.roll(1, 1)):  # independent masks
        assert (first & other).float().mean().item() == pytest.approx(0.09, abs=0.01)


def test_bad_input():
    value, source, target = inputs_for(False, 4, 4, 2, 3)
    edge_index = awkward_edges(4, 4, 6)
    with pytest.raises(ValueError, match=r"source_score must have shape \[4, 2\], got \[3, 2\]"):
        fg.gat_attention(value, source[:3], target, edge_index)
    with pytest.raises(ValueError, match="dropout must be between 0 and 1, got 2"):
        fg.gat_attention(value, source, target, edge_index, dropout=2)
    with pytest.raises(ValueError, match="must have 4 sources and 4 targets"):
        fg.gat_attention(value, source, target, fg.Graph(edge_index, num_nodes=9))
