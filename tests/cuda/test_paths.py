"""Inputs at the sizes where the CUDA kernels change their method, which shared tests may miss."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from fastgraph.dispatch import backends
from fastgraph.ops.neighbors.op import find_neighbors
from tests.compare import assert_close, assert_matches_reference
from tests.graphs import awkward_edges
from tests.ops.test_attention import FORMS, attention, edge_inputs_for, inputs_for
from tests.ops.test_sparse import maximum, product
from tests.ops.test_topk import AWKWARD, METRICS, assert_exact

pytestmark = pytest.mark.usefixtures("unwritten_is_nan")


@pytest.fixture
def backend(backend):
    if backend.name != "cuda":
        pytest.skip("tests the CUDA kernels' own paths")
    return backend


@pytest.fixture(params=[2, 132], ids=["small card", "H100"])
def card(request, backend):
    """Top-k divides its work by the size of the card, which only the emulator can vary."""
    emulator = None if backend.device == "cuda" else backends.load("cuda")
    if emulator:
        emulator.set_multiprocessors(request.param)
    yield
    if emulator:
        emulator.set_multiprocessors(2)


@given(
    st.lists(
        st.sampled_from([0, 0, 1, 5, 63, 64, 127, 128, 129, 191, 192, 255, 256, 700]), min_size=1
    ),
    st.sampled_from([1, 2, 6, 24, 132]),
    st.sampled_from([0, 300]),
)
def test_hubs_that_start_or_end_at_the_boundary_of_a_piece(backend, degrees, width, empty_rows):
    degrees = torch.tensor(degrees[:6] + [0] * empty_rows)
    target = torch.arange(len(degrees)).repeat_interleave(degrees)
    edge_index = torch.stack([torch.arange(len(target)) % 40, target])
    x, weight = torch.randn(40, width), torch.randn(len(target))
    assert_matches_reference(backend, product, x, edge_index, len(degrees), True, weight)
    assert_matches_reference(backend, maximum, x.round(), edge_index, len(degrees))


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(("heads", "width"), [(2, 33), (3, 136), (1, 264), (5, 40)])
def test_hubs_with_wide_heads_and_every_option(backend, form, heads, width):
    call = attention(form, self_loops=True, dropout=0.25, return_weights=True)
    edge_index = awkward_edges(5, 4, 9, hub=200)
    for dtype in (torch.float32, torch.float16):
        scores = edge_inputs_for(form, edge_index, 4, heads, width, dtype)
        inputs = inputs_for(form, 5, 4, heads, width, dtype)
        assert_matches_reference(backend, call, *inputs, edge_index, *scores)


def test_the_attention_vectors_gradient_over_many_blocks(backend):
    inputs = inputs_for("v2", 300, 20, 4, 32)
    assert_matches_reference(backend, attention("v2"), *inputs, awkward_edges(300, 20, 600))


@pytest.mark.parametrize("form", FORMS)
def test_the_node_that_idle_lanes_read_may_be_nan(backend, form):
    inputs = inputs_for(form, 6, 6, 3, 5)
    edge_index = awkward_edges(5, 5, 13) + 1

    def spoiled(value, second, *rest):
        first = torch.arange(6, device=value.device) == 0
        value, second = (t.movedim(0, -1).masked_fill(first, torch.nan) for t in (value, second))
        value, second = value.movedim(-1, 0), second.movedim(-1, 0)
        rows = value.flatten(1)
        sums = product(rows, rest[1], 6, False), maximum(rows, rest[1], 6)
        return attention(form)(value, second, *rest), *sums

    assert_matches_reference(backend, spoiled, *inputs, edge_index)


@pytest.mark.parametrize("start", [1, 2, 4])
def test_views_that_are_not_aligned_to_a_vector(backend, start):
    edge_index = awkward_edges(7, 7, 30)

    def call(flat, query, att, edge_index):
        x = flat[start : start + 7 * 16].view(7, 16)
        scores = find_neighbors("test", x, None, 6, "euclidean", skip_self=True).score.sum(1)
        attended = attention("v2")(x.view(7, 2, 8), query, att, edge_index)
        return product(x, edge_index, 7, False), maximum(x, edge_index, 7), attended, scores

    for dtype in backend.dtypes:
        value, query, att = inputs_for("v2", 8, 7, 2, 8, dtype)
        assert_matches_reference(backend, call, value.flatten(), query, att, edge_index)


def worst_rounding(points, width):
    """Rows whose directions all round toward zero in fp16 by nearly half a unit, and whose scores
    lie closer together than that: a filter with too small a margin drops true neighbours."""
    x = torch.ones(points, width) + torch.rand(points, width) * 2e-6
    x[:, -1] = (4 ** -(-width.bit_length() // 2) / (1 + 0.97 * 2**-11) ** 2 - width + 1) ** 0.5
    return x


@pytest.mark.parametrize("metric", ["euclidean", "dot"])
def test_the_filters_margin_covers_the_worst_rounding(backend, metric):
    base = worst_rounding(400, 63) * (1 + torch.rand(400, 1) * 1e-4)
    base = torch.cat([base, torch.zeros(500, 63)])  # these hold the median at zero
    assert_exact(backend, worst_rounding(4, 63), 5, metric, base)


@pytest.mark.parametrize("kind", AWKWARD)
@pytest.mark.parametrize("width", [3, 40])
def test_awkward_points_past_the_first_tiles(backend, kind, width):
    points = AWKWARD[kind](torch.randn(1212, width))
    for metric in METRICS:
        assert_exact(backend, points[-12:], 7, metric, points[:-12])


@pytest.mark.parametrize("width", [2, 8])
@pytest.mark.parametrize("metric", ["euclidean", "dot"])
def test_rows_too_long_for_the_filter_and_scores_that_overflow(backend, width, metric):
    x = torch.rand(600, width)  # one sign, so that no order of summing escapes an overflow
    x[::50] *= 3e18
    x[7] = 3e38
    query = x[:8].to(backend.device)
    index, score = find_neighbors("test", query, x.to(backend.device), 4, metric)
    pairs = (x[:8, None] - x).square() if metric == "euclidean" else x[:8, None] * -x
    cost = pairs.sum(2).nan_to_num(torch.inf, torch.inf, torch.inf)
    best = cost.sort(1).values[:7, :4]
    scale = best.abs().clamp_min(1)
    assert_close((score if metric == "euclidean" else -score)[:7].cpu() / scale, best / scale)
    assert cost.gather(1, index.cpu().clamp_min(0))[index.cpu() >= 0].isfinite().all()


@pytest.mark.usefixtures("card")
@settings(max_examples=12)
@given(
    st.lists(st.sampled_from([0, 1, 63, 130, 1100, 2500]), min_size=1, max_size=3),
    st.sampled_from([1, 4, 5, 33, 70]),
    st.sampled_from([1, 31, 32, 33, 70]),
    st.sampled_from([1, 2, 9]),
    st.sampled_from(["euclidean", "dot"]),
)
def test_few_queries_in_ragged_graphs_with_ties(backend, sizes, width, k, levels, metric):
    torch.manual_seed(sum(sizes) + k)
    base_batch = torch.arange(len(sizes)).repeat_interleave(torch.tensor(sizes))
    batch = torch.randint(len(sizes), (9,))
    x, base = (torch.randint(levels, (len(b), width)).float() for b in (batch, base_batch))
    assert_exact(backend, x, k, metric, base, batch, base_batch, ties=True)


@pytest.mark.usefixtures("card")
@pytest.mark.parametrize("width", [2, 9])
def test_a_set_that_searches_itself_with_duplicates_and_zero_rows(backend, width):
    x = torch.randint(-3, 4, (150, width)).float().repeat(4, 1)
    x[torch.rand(len(x)) < 0.2] = 0
    for metric in ("euclidean", "dot"):
        assert_exact(backend, x, 3, metric, ties=True)


def test_a_tree_of_three_levels(backend):
    assert_exact(backend, torch.randn(6, 2), 40, "euclidean", torch.randn(33_000, 2))


@pytest.mark.parametrize("width", [3, 37])
def test_a_pair_scores_the_same_bits_from_either_end(backend, width):
    x = torch.randn(70, width, device=backend.device)
    for metric in METRICS:
        index, score = find_neighbors("test", x, None, 70, metric)
        matrix = torch.zeros_like(score).scatter(1, index, score)
        assert torch.equal(matrix, matrix.T)


def test_a_type_or_device_that_the_kernels_cannot_read_is_refused(backend):
    ptr = torch.zeros(2, dtype=torch.int32, device=backend.device)
    x = torch.zeros(1, 1, dtype=torch.float64, device=backend.device)
    with pytest.raises(ValueError, match="row_max: the CUDA kernels take float32, float16"):
        backends.load("cuda").row_max(ptr, ptr[:0], ptr[:0], None, False, x, x, x)
    if backend.device == "cuda":
        with pytest.raises(ValueError, match="take tensors on a GPU"):
            backends.load("cuda").row_max(
                ptr.cpu(), *[ptr[:0].cpu()] * 2, None, False, *[x.float().cpu()] * 3
            )
