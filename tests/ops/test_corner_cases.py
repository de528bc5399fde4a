"""Inputs for specific branches of the kernels, which random inputs seldom reach."""

import pytest
import torch
from torch.nn.functional import normalize, pad

import fastgraph as fg
from fastgraph import linear
from fastgraph.dispatch.backends import CPU_BACKENDS
from fastgraph.graph.pattern import build_pattern
from fastgraph.ops.neighbors.op import find_neighbors
from tests.compare import assert_close, assert_matches_reference
from tests.graphs import awkward_edges
from tests.ops.test_attention import attention, inputs_for
from tests.ops.test_norm import assert_matches_torch
from tests.ops.test_topk import assert_exact, each_search

pytestmark = pytest.mark.usefixtures("unwritten_is_nan")


@pytest.fixture
def cpu(backend):
    """A CPU back end on three threads, so that work never divides evenly."""
    if backend.name not in CPU_BACKENDS:
        pytest.skip("only for the CPU kernels")
    count = torch.get_num_threads()
    torch.set_num_threads(3)
    yield backend
    torch.set_num_threads(count)


@pytest.mark.parametrize("edge", [(3, 0), (0, 5), (-1, 0), (0, -1)])
def test_an_index_just_out_of_range(backend, edge):
    with pytest.raises(IndexError):
        fg.Graph(torch.tensor(edge, device=backend.device)[:, None], num_nodes=(3, 5))


def test_the_parallel_sort_is_stable_and_puts_invalid_edges_last(cpu):
    row, col = torch.randint(-1, 9, (50_000,)), torch.randint(-1, 7, (50_000,))
    live = (row >= 0) & (row < 8) & (col >= 0) & (col < 6)
    key, order = row.where(live, 8).sort(stable=True)
    csr = build_pattern(row, col, 8, 6)
    assert torch.equal(csr.ptr, torch.searchsorted(key, torch.arange(9)))
    assert torch.equal(csr.edge, order) and torch.equal(csr.col, (col * live)[order])


@pytest.mark.parametrize(("rows", "inputs", "outputs"), [(3, 5000, 40), (2000, 70, 70)])
def test_a_product_whose_sum_is_split(cpu, rows, inputs, outputs):
    shapes = [(rows, inputs), (outputs, inputs), (outputs,)]
    assert_matches_reference(cpu, linear, *map(torch.randn, shapes))


def test_a_batch_norm_with_zero_weights(cpu):
    norm = torch.nn.BatchNorm1d(3)
    torch.nn.init.zeros_(norm.weight)
    assert_matches_torch(cpu, torch.randn(2, 9, 3), norm, 2)


# Attention
with_and_without_weights = pytest.mark.parametrize("weights", [False, True])


@with_and_without_weights
def test_dropout_with_more_heads_than_a_vector(backend, weights):
    call = attention("gat", dropout=0.5, return_weights=weights)
    assert_matches_reference(backend, call, *inputs_for("gat", 3, 3, 19, 2), awkward_edges(3, 3, 6))


@with_and_without_weights
@pytest.mark.parametrize(
    ("slope", "sources"),
    [
        (0.2, [0, 1, -1]),
        (0.25, [-8000, -8001, -8002]),
        (-1, [-178, -179, 1]),
        (0.2, [-torch.inf] * 3),
    ],
    ids=["at the kink", "far below zero", "the lowest wins", "all masked"],
)
def test_scores_at_the_limits(backend, weights, slope, sources):
    source, target = torch.tensor(sources).float()[:, None], torch.zeros(1, 1)
    edge_index = torch.tensor([[0, 1, 2], [0, 0, 0]])
    call = attention("gat", negative_slope=slope, return_weights=weights)
    assert_matches_reference(backend, call, torch.randn(3, 1, 4), source, target, edge_index)


def test_a_node_without_edges_may_be_nan(backend):
    value, query, att = inputs_for("v2", 4, 4, 2, 3)
    value[-1] = query[-1] = torch.nan
    assert_matches_reference(backend, attention("v2"), value, query, att, awkward_edges(4, 4, 6))


# Top-k
def test_the_gradient_of_wide_distances(backend):
    def scores(x):
        return fg.topk_neighbors(x, 2, "euclidean").score

    assert_matches_reference(backend, scores, torch.randn(5, 150))


def test_few_queries_reach_both_ends_of_a_large_later_graph(cpu):
    base, base_batch = torch.randn(5010, 3), (torch.arange(5010) >= 10).long()
    assert_exact(cpu, base[[0, 10, -1]], 2, "euclidean", base, base_batch[-3:], base_batch)


def test_a_graph_with_queries_and_no_candidates(backend):
    batch, base_batch = torch.tensor([0, 1, 2]), torch.tensor([0, 0, 2, 2])
    assert_exact(backend, torch.randn(3, 5), 2, "euclidean", torch.randn(4, 5), batch, base_batch)


def test_a_dot_product_of_zero_can_still_be_beaten(cpu):
    base = torch.cat([torch.zeros(2048, 2), torch.ones(100, 2)])
    assert_exact(cpu, torch.ones(1, 2), 3, "dot", base, ties=True)


def test_points_with_norms_too_large_for_the_error_bound(cpu):
    x = torch.randint(-9, 10, (400, 4)).float()
    x[[5, 395]] = torch.eye(4)[:2] * 2.0**61
    assert_exact(cpu, x, 3, "dot", ties=True)


def test_the_filter_keeps_a_neighbour_that_quantisation_ranks_too_low(cpu):
    """Each query has two candidates at nearly right angles, one on either side. Directions near a
    diagonal have the largest quantisation error."""
    graphs = 100 if cpu.emulated else 20_000
    noise = torch.randn(2, graphs, 1, 4, dtype=torch.float64) / 10
    query = normalize(1 + noise[0], dim=2)
    side = torch.tensor([1, -1, 1, -1]) + noise[1]
    side = normalize(side - query * (side * query).sum(2, keepdim=True), dim=2)
    tilt = torch.rand(graphs, 1, 1) / 100 + 0.01
    pair = torch.cat([tilt * query + side, (tilt + 1e-6) * query - side], 1)
    query, base = query.float(), pad(pair.float(), (0, 0, 0, 3))  # zeros keep the centre at zero
    for _ in each_search(cpu):
        assert (find_neighbors("test", query, base, 1, "dot").index % 5 == 1).all()


def test_the_filter_allows_for_the_rounding_of_the_direct_formula(cpu):
    x = torch.randn(300, 24) * 1e-4 + 100
    found = [fg.topk_neighbors(x, 5, "dot").index for _ in each_search(cpu)]
    assert all(torch.equal(index, found[0]) for index in found)


def test_a_cosine_graph_of_several_blocks_of_rows(cpu):
    def call(x):
        return fg.topk_graph(x, 20, "cosine").to_sparse().to_dense()

    assert_matches_reference(cpu, call, torch.randn(500, 40, dtype=torch.float64))


def test_the_cosine_of_negative_rows_whose_squares_overflow(backend):
    x = -torch.rand(6, 3, device=backend.device)
    assert_close(fg.topk_neighbors(x * 2.0**100, 2).score, fg.topk_neighbors(x, 2).score)
