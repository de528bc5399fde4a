"""GAT, GATv2 and dot-product attention, and GAT's scores."""

from unittest import mock

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import fastgraph as fg
from tests.compare import assert_close, assert_matches_reference, values_and_gradients
from tests.graphs import awkward_edges, graphs

pytestmark = pytest.mark.usefixtures("unwritten_is_nan")


FORMS = ["gat", "v2", "dot"]
OPS = {"gat": fg.gat_attention, "v2": fg.gatv2_attention, "dot": fg.dot_attention}


def exact(*shape, dtype=torch.float32):
    """Random multiples of 1/64. They add exactly, so a ReLU's input has one sign in every dtype."""
    return ((torch.randn(shape) * 64).round() / 64).to(dtype)


def inputs_for(form, sources, targets, heads, width, dtype=torch.float32):
    """The op's first three arguments."""
    value, query = (exact(nodes, heads, width, dtype=dtype) for nodes in (sources, targets))
    if form == "gat":
        return [value, exact(sources, heads, dtype=dtype), exact(targets, heads, dtype=dtype)]
    if form == "v2":
        return [value, query, (exact(heads, width) / max(width, 1) ** 0.5).to(dtype)]
    return [query, exact(sources, heads, width, dtype=dtype), value]


def edge_inputs_for(form, edge_index, loops, heads, width, dtype=torch.float32):
    """Every argument that the op takes per edge."""
    edges = edge_index.shape[1]
    shapes = {
        "gat": [(edges, heads)],
        "v2": [(edges + loops, heads, width)],
        "dot": [(edges, heads, width)] * 2,
    }
    return [exact(*shape, dtype=dtype) for shape in shapes[form]]


def attention(form, **options):
    """The op as a function of tensors, with a dropout seed that is the same on every device."""
    names = ["edge_score"] if form == "gat" else ["edge_key", "edge_value"]
    if form == "dot":
        options = {k: v for k, v in options.items() if k not in ("self_loops", "negative_slope")}

    def call(first, second, third, graph, *per_edge, **more):
        seed = torch.tensor([12345, 2**31 - 7], dtype=torch.int32, device=first.device)
        more |= dict(zip(names, per_edge, strict=False))
        with mock.patch("torch.randint", return_value=seed):
            out = OPS[form](first, second, third, graph, **options, **more)
        return (out[0], out[1][1]) if options.get("return_weights") else out

    return call


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    ("heads", "width"),
    [(1, 1), (1, 64), (8, 8), (6, 4), (3, 16), (4, 32), (7, 10), (5, 3), (19, 2), (2, 300)],
)
def test_any_heads(backend, form, heads, width):
    nodes = 6 if backend.emulated else 203
    edge_index = awkward_edges(nodes, nodes, 5 * nodes, hub=nodes)
    for dtype in backend.dtypes:
        inputs = inputs_for(form, nodes, nodes, heads, width, dtype)
        assert_matches_reference(backend, attention(form, self_loops=True), *inputs, edge_index)


calls = st.tuples(
    graphs(bipartite=True),
    st.integers(1, 6),
    st.integers(0, 18) | st.sampled_from([4, 8, 16]),
    st.fixed_dictionaries(
        {
            "negative_slope": st.sampled_from([0.2, 0.0, 1.0, -0.5, 2.0]),
            "self_loops": st.booleans(),
            "dropout": st.sampled_from([0.0, 0.4, 1.0]),
            "return_weights": st.booleans(),
        }
    ),
    st.tuples(st.booleans(), st.booleans()),
    st.sampled_from([None, "bias", "per node"]),
)


@pytest.mark.parametrize("form", FORMS)
def test_any_options(backend, form):
    @settings(max_examples=8 if backend.emulated else 25)
    @given(calls)
    def check(call):
        check_options(backend, form, *call)

    check()


def check_options(backend, form, graph, heads, width, options, per_edge, added):
    edge_index, sources, targets = graph
    loops = min(sources, targets) * options["self_loops"]
    edges = edge_inputs_for(form, edge_index, loops, heads, width)
    edges = [t if wanted else None for t, wanted in zip(edges, per_edge, strict=False)]
    plus = added and exact(targets if added == "per node" else 1, heads, width)

    def call(*inputs):
        return attention(form, **options)(*inputs[:-1], plus=inputs[-1])

    inputs = inputs_for(form, sources, targets, heads, width)
    assert_matches_reference(backend, call, *inputs, edge_index, *edges, plus)


@pytest.mark.parametrize("form", FORMS)
def test_hubs(backend, form):
    call = attention(form, self_loops=True, dropout=0.25, return_weights=True)
    edge_index = awkward_edges(6, 6, 10, hub=3000)
    assert_matches_reference(backend, call, *inputs_for(form, 6, 6, 2, 12), edge_index)


@pytest.mark.parametrize("form", FORMS)
def test_equals_the_dense_formula(backend, form):
    mask = (torch.rand(5, 7) < 0.5).fill_diagonal_(True)  # [targets, sources]
    edge_index, relu = mask.T.nonzero().T, torch.nn.LeakyReLU(0.2)
    first, second, third = inputs = inputs_for(form, 7, 5, 2, 3)
    per_edge = edge_inputs_for(form, edge_index, 0, 2, 3)
    dense = [t.new_zeros(5, 7, *t.shape[1:]).index_put((*edge_index.flip(0),), t) for t in per_edge]
    sent = third + dense[1] if form == "dot" else first.expand(5, 7, 2, 3)
    if form == "gat":
        logit = relu(third[:, None] + second + dense[0])
    elif form == "v2":
        logit = (relu(second[:, None] + first + dense[0]) * third).sum(-1)
    else:
        logit = (first[:, None] * (second + dense[0])).sum(-1) / 3**0.5
    weight = logit.double().masked_fill(~mask[..., None], -torch.inf).softmax(1)
    given = (t.to(backend.device) for t in (*inputs, edge_index, *per_edge))
    out, weights = attention(form, return_weights=True)(*given)
    assert_close(out, torch.einsum("ijh,ijhc->ihc", weight, sent.double()))
    assert_close(weights, weight[edge_index[1], edge_index[0]])


@pytest.mark.parametrize("width", [2, 9])
def test_values_of_another_width_than_the_keys(backend, width):
    query, key, _ = inputs_for("dot", 7, 5, 2, 4)
    edge_index = awkward_edges(7, 5, 20)

    def fused(query, key, value, edge_index, bias):
        return fg.dot_attention(query, key, value, edge_index, scale=0.3, plus=bias)

    def composed(query, key, value, edge_index, bias):
        weights = fg.edge_softmax(0.3 * fg.edge_dot(query, key, edge_index), edge_index)
        return fg.aggregate(value, edge_index, weight=weights, size=5) + bias

    inputs = (query, key, exact(7, 2, width), edge_index, exact(1, 2, width))
    got, want = (values_and_gradients(f, inputs, backend.device) for f in (fused, composed))
    for a, b in zip(got, want, strict=True):
        assert_close(a, b)


@pytest.mark.parametrize("form", FORMS)
def test_a_graph_with_dead_slots_acts_as_its_edges(backend, form):
    graph = fg.topk_graph(torch.randn(9, 2, device=backend.device), 3, "euclidean", loop=True)
    assert graph.num_edges < graph.capacity
    call = attention(form, self_loops=True, return_weights=True)
    inputs, per_edge = (
        inputs_for(form, 9, 9, 2, 5),
        edge_inputs_for(form, graph.edge_index, 9, 2, 5),
    )
    got, want = (
        values_and_gradients(call, [*inputs, edges, *per_edge], backend.device)
        for edges in (graph, graph.edge_index)
    )
    for a, b in zip(got, want, strict=True):
        assert_close(a, b)


@pytest.mark.parametrize("form", FORMS)
def test_the_results_may_be_changed_in_place(backend, form):
    def call(*inputs):
        out, weights = attention(form, return_weights=True)(*inputs)
        return out.add_(1).relu_(), weights.mul_(3)

    assert_matches_reference(backend, call, *inputs_for(form, 6, 6, 2, 4), awkward_edges(6, 6, 20))


@pytest.mark.parametrize("form", FORMS)
def test_second_derivatives(form):
    edge_index = awkward_edges(3, 3, 6)
    inputs = [*inputs_for(form, 3, 3, 2, 2), *edge_inputs_for(form, edge_index, 0, 2, 2)]
    inputs = [(t.double() + torch.rand(t.shape) / 999).requires_grad_() for t in inputs]
    call = attention(form, dropout=0.3, return_weights=True)
    assert torch.autograd.gradgradcheck(
        lambda *t: call(*t[:3], edge_index, *t[3:]), inputs, fast_mode=True
    )


@pytest.mark.parametrize("form", ["v2", "dot"])
def test_huge_logits_are_recomputed_exactly_in_the_backward(backend, form):
    inputs = [torch.randn_like(t) * 1e5 for t in inputs_for(form, 6, 6, 3, 20)]
    inputs.append(awkward_edges(6, 6, 20).unique(dim=1))
    assert_matches_reference(backend, attention(form), *inputs)


@pytest.mark.parametrize("form", FORMS)
def test_half_precision_sums_a_hub_in_float32(backend, form):
    edges = 600 if backend.emulated else 100_000
    edge_index = torch.stack([torch.arange(edges) % 5, torch.zeros(edges, dtype=torch.long)])
    inputs = inputs_for(form, 5, 1, 2, 4, torch.bfloat16)
    assert_matches_reference(backend, attention(form), *inputs, edge_index)


@pytest.mark.parametrize("form", FORMS)
def test_results_are_identical_for_any_thread_count(form):
    inputs = [*inputs_for(form, 900, 900, 3, 20), awkward_edges(900, 900, 20_000, hub=2000)]
    call, found, usual = attention(form, self_loops=True), [], torch.get_num_threads()
    try:
        for threads in (1, 3):
            torch.set_num_threads(threads)
            found.append(values_and_gradients(call, inputs))
    finally:
        torch.set_num_threads(usual)
    assert all(map(torch.equal, *found))


def test_huge_and_masked_logits(backend):
    value, source, target = inputs_for("gat", 6, 6, 2, 4)
    edge_index = awkward_edges(6, 6, 30)
    masked = (edge_index[1] == 0) | (torch.rand(30) < 0.3)
    edge_score = torch.zeros(30, 2).masked_fill(masked[:, None], -torch.inf)
    inputs = (value, source, target + 16384, edge_index, edge_score)
    assert_matches_reference(backend, attention("gat"), *inputs)


def test_a_saturated_softmax_gives_its_scores_no_gradient(backend):
    value = torch.randn(6, 3, 8, device=backend.device) * 1e6
    scores = torch.randn(6, 3, device=backend.device, requires_grad=True)
    one_each = torch.stack([torch.randperm(6), torch.arange(6)]).to(backend.device)
    out = fg.gat_attention(value, scores, scores, one_each)
    grad = torch.autograd.grad(out, scores, torch.randn_like(out))[0]
    assert not grad.any()


def test_a_nan_stays_in_its_own_head_and_neighbourhood(backend):
    value, source, target = inputs_for("gat", 6, 6, 3, 5)
    value[0, 1] = source[0, 1] = torch.nan
    edge_index = torch.tensor([[0, 2, 3, 4], [1, 1, 2, 5]])
    out = attention("gat")(*(t.to(backend.device) for t in (value, source, target, edge_index)))
    assert out.isnan().any(2).nonzero().tolist() == [[1, 1]]


def test_dropout_follows_torchs_seed_and_has_the_right_rate():
    inputs = (*inputs_for("gat", 50, 50, 4, 2), awkward_edges(50, 50, 5000))

    def weights(seed):
        torch.manual_seed(seed)
        return fg.gat_attention(*inputs, dropout=0.3, return_weights=True)[1][1]

    assert torch.equal(weights(1), weights(1))
    first, second = weights(1) == 0, weights(2) == 0
    assert first.float().mean().item() == pytest.approx(0.3, abs=0.015)
    for other in (second, first.roll(1, 0), first.roll(1, 1)):  # independent masks
        assert (first & other).float().mean().item() == pytest.approx(0.09, abs=0.01)


@pytest.mark.parametrize("inputs", [5, 40], ids=["scores from x", "scores from the values"])
def test_head_scores(inputs):
    x, att, weight = torch.randn(7, inputs), torch.randn(2, 3, 4), torch.randn(inputs, 12).T
    value = x @ weight.T
    scores = torch.einsum("shc,nhc->nhs", att, value.view(7, 3, 4)).flatten(1)
    assert_close(fg.head_scores(x, att, weight), scores)
    assert_close(fg.head_scores(value, att), scores)
    for got, want in zip(fg.project_heads(x, att, weight), (value, scores), strict=True):
        assert_close(got, want)
    with pytest.raises(ValueError, match=r"project_heads: weight must have shape \[12, in\]"):
        fg.project_heads(x, att, weight[:11])
    with pytest.raises(ValueError, match=r"head_scores: att must have shape \[S, H, C\]"):
        fg.head_scores(value, att[0])


def test_bad_input():
    value, source, target = inputs_for("gat", 4, 4, 2, 3)
    edge_index = awkward_edges(4, 4, 6)
    with pytest.raises(ValueError, match=r"source_score must have shape \[4, 2\], got \[3, 2\]"):
        fg.gat_attention(value, source[:3], target, edge_index)
    with pytest.raises(ValueError, match="dropout must be between 0 and 1, got 2"):
        fg.gat_attention(value, source, target, edge_index, dropout=2)
    with pytest.raises(ValueError, match="must have 4 sources and 4 targets"):
        fg.gat_attention(value, source, target, fg.Graph(edge_index, num_nodes=9))
    with pytest.raises(ValueError, match=r"edge_key must have shape \[10, 2, 3\], got \[6, 2, 3\]"):
        fg.gatv2_attention(
            value, value, value[0], edge_index, edge_key=torch.ones(6, 2, 3), self_loops=True
        )
    with pytest.raises(ValueError, match=r"plus must have shape \[4, 2, 3\], got \[4, 2, 1\]"):
        fg.dot_attention(value, value, value, edge_index, plus=value[..., :1])
    with pytest.raises(ValueError, match="scale must be finite, got nan"):
        fg.dot_attention(value, value, value, edge_index, scale=torch.nan)
