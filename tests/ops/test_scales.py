"""The kernels that normalise a weighted graph, and those for the gradients of its factors."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import fastgraph as fg
from fastgraph.ops.aggregate.degree import weighted_degree_scale
from fastgraph.ops.aggregate.operator import Operator
from fastgraph.ops.aggregate.recurrence import propagate
from tests.compare import assert_close
from tests.graphs import awkward_edges
from tests.ops.edge_formulas import assert_matches_formula, eighths, in_form

pytestmark = pytest.mark.usefixtures("unwritten_is_nan")


def padded(edge_index, size, backend, skip_loops):
    """A matrix with three dead slots, its edges, and [E] whether each of them counts."""
    graph, edges = in_form("padded", edge_index, size, backend.device)
    counts = (edges[0] != edges[1]) | (not skip_loops)
    return Operator(graph.incoming, graph.outgoing, skip_loops), edges, counts


def check_degree_scale(backend, nodes, edge_index, skip_loops, absolute, added):
    matrix, edges, counts = padded(edge_index, (nodes, nodes), backend, skip_loops)

    def formula(weight):
        terms = torch.where(weight < 0, -weight, weight) if absolute else weight
        degree = weight.new_zeros(nodes).index_add(0, edges[1], terms[:-3] * counts) + added
        scale = degree.abs().masked_fill(degree == 0, torch.inf).rsqrt()
        return torch.cat([scale, -scale])

    def function(weight):
        by_row = weight.new_full((nodes,), added) if added else None
        return torch.cat(weighted_degree_scale(matrix.with_factors(weight), absolute, by_row))

    assert_matches_formula(backend, function, formula, eighths(edges.shape[1] + 3))


@given(st.integers(1, 7), st.integers(0, 20), st.booleans(), st.booleans(), st.sampled_from([0, 2]))
def test_degree_scales(backend, nodes, edges, skip_loops, absolute, added):
    edge_index = torch.randint(nodes, (2, edges))
    check_degree_scale(backend, nodes, edge_index, skip_loops, absolute, added)


def check_factors(backend, size, edge_index, skip_loops, heads, present):
    matrix, edges, counts = padded(edge_index, size, backend, skip_loops)
    x, weight = eighths(size[0], 6), eighths(edges.shape[1] + 3, *([heads] if heads > 1 else []))

    def function(x, *factors):
        chosen = [factor if keep else None for factor, keep in zip(factors, present, strict=True)]
        return propagate(matrix.with_factors(*chosen), x) + 0 * sum(map(torch.sum, factors))

    def formula(x, *factors):
        w, row, col = (f if keep else 0 * f + 1 for f, keep in zip(factors, present, strict=True))
        w = w[:-3].view(-1, heads).repeat_interleave(6 // heads, 1)
        sent = w * (x * col[:, None])[edges[0]] * counts[:, None]
        return row[:, None] * x.new_zeros(size[1], 6).index_add(0, edges[1], sent)

    assert_matches_formula(
        backend, function, formula, x, weight, eighths(size[1]), eighths(size[0])
    )


@given(
    st.tuples(st.integers(1, 6), st.integers(1, 6)),
    st.integers(0, 20),
    st.booleans(),
    st.sampled_from([1, 3]),
    st.tuples(st.booleans(), st.booleans(), st.booleans()),
)
def test_the_gradients_of_weights_and_scales(backend, size, edges, skip_loops, heads, present):
    edge_index = torch.stack([torch.randint(nodes, (edges,)) for nodes in size])
    check_factors(backend, size, edge_index, skip_loops, heads, present)


def test_a_row_that_a_gpu_splits(backend):
    edge_index = awkward_edges(300, 300, 3900, hub=600)
    check_degree_scale(backend, 300, edge_index, True, True, 0)
    check_factors(backend, (300, 300), edge_index, True, 1, (True, True, True))


@pytest.mark.parametrize("degree", [1e-44, 1e-30, 1e30])
def test_extreme_degrees(backend, degree):
    graph = fg.Graph(torch.tensor([[0], [1]], device=backend.device))
    weight = torch.tensor([degree], device=backend.device, requires_grad=True)
    scale = weighted_degree_scale(Operator(graph.incoming, None, False, weight), False)[0]
    assert_close(scale.cpu() * weight.item() ** 0.5, torch.tensor([0.0, 1.0]))
    if degree >= 1e-30:  # the cube of this scale overflows or vanishes, but the gradient does not
        (grad,) = torch.autograd.grad(scale, weight, torch.full_like(scale, degree))
        assert_close(grad.cpu() * degree**0.5, torch.tensor([-0.5]))


@pytest.mark.parametrize("edges", [128, 3000])
def test_a_gpu_finds_bounds_on_the_rows_while_it_checks_the_indices(backend, edges):
    if backend.name not in ("cuda", "triton"):
        pytest.skip("only the GPU kernels use these bounds")
    edge_index = torch.stack([torch.randint(3, (edges,)), torch.randint(40, (edges,))])
    graph = fg.Graph(edge_index.to(backend.device), num_nodes=(3, 40))
    for pattern in (graph.incoming, graph.outgoing):
        assert 0 <= pattern.ptr.longest_row - pattern.ptr.diff().max() < 32
    edge_index[0, -1] = 3
    with pytest.raises(IndexError, match="got 3"):
        fg.Graph(edge_index.to(backend.device), num_nodes=(3, 40))


def test_a_graph_that_leaves_the_cpu_takes_its_longest_rows_along():
    graph = fg.Graph(torch.tensor([[0, 0, 0, 1], [1, 2, 3, 2]])).to("meta")
    assert (graph.incoming.ptr.longest_row, graph.outgoing.ptr.longest_row) == (2, 3)
