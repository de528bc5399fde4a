import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import fastgraph as fg
from fastgraph.dispatch import accumulator, to_kernel_dtype
from fastgraph.ops.aggregate.maximum import row_max
from fastgraph.ops.aggregate.operator import Operator, step
from fastgraph.ops.aggregate.recurrence import clenshaw, propagate, recurrence
from tests.compare import assert_matches_reference
from tests.graphs import awkward_edges, graphs

pytestmark = pytest.mark.usefixtures("unwritten_is_nan")


def matrix(edge_index, size, skip_loops=False):
    graph = fg.Graph(edge_index, num_nodes=size)
    return Operator(graph.incoming, graph.outgoing, skip_loops)


def product(x, edge_index, targets, skip_loops, *factors):
    op = matrix(edge_index, (len(x), targets), skip_loops)
    factors = [f if f is None else f.to(accumulator(x.dtype)) for f in factors]
    return propagate(op.with_factors(*factors), to_kernel_dtype(x))


def maximum(x, edge_index, targets):
    return row_max(matrix(edge_index, (len(x), targets)), to_kernel_dtype(x))


@pytest.mark.parametrize("width", [1, 3, 7, 16, 50, 64, 70, 100, 300])
def test_product(backend, width):
    nodes = 9 if backend.emulated else 501
    edge_index = awkward_edges(nodes, nodes, 4 * nodes, hub=nodes)
    factors = [torch.randn(edge_index.shape[1]), *torch.randn(3, nodes)]
    for dtype in backend.dtypes:
        x = torch.randn(nodes, width).to(dtype)
        assert_matches_reference(
            backend,
            product,
            x,
            edge_index,
            nodes,
            True,
            *[f.to(accumulator(dtype)) for f in factors],
        )


@given(graphs(bipartite=True), st.integers(0, 20), st.lists(st.booleans(), min_size=4, max_size=4))
def test_product_with_any_factors(backend, graph, width, flags):
    edge_index, sources, targets = graph
    sizes = (edge_index.shape[1], targets, sources)
    factors = [torch.randn(n) if given else None for n, given in zip(sizes, flags, strict=False)]
    x = torch.randn(sources, width)
    assert_matches_reference(backend, product, x, edge_index, targets, flags[3], *factors)


def test_product_equals_the_dense_formula(backend):
    edge_index = awkward_edges(7, 7, 30)
    x, weight, (r, c, d) = torch.randn(7, 5), torch.randn(30), torch.randn(3, 7)
    dense = torch.zeros(7, 7).index_put_(tuple(edge_index.flip(0)), weight, accumulate=True)
    want = (r[:, None] * dense.fill_diagonal_(0) * c + d.diag()) @ x
    x, edge_index, *factors = (t.to(backend.device) for t in (x, edge_index, weight, r, c, d))
    torch.testing.assert_close(product(x, edge_index, 7, True, *factors).cpu(), want)


@pytest.mark.parametrize("terms", [2, 3, 5])
def test_clenshaw(backend, terms):
    edge_index = awkward_edges(8, 8, 20)

    def total(parts, edge_index, *factors):
        op = matrix(edge_index, 8).with_factors(*factors)
        return clenshaw(op, parts.unbind())

    factors = [torch.rand(20), *torch.rand(3, 8)]
    assert_matches_reference(backend, total, torch.randn(terms, 8, 6), edge_index, *factors)


@pytest.mark.parametrize("width", [3, 8, 40])
@pytest.mark.parametrize("reach", ["own graph", "a band", "one far edge"])
def test_later_hops_wait_for_the_rows_that_they_read(backend, width, reach):
    """On a CPU, a block of rows takes its later hops early if its neighbours allow."""
    if backend.emulated or backend.name == "reference":
        pytest.skip("needs many blocks of rows")
    nodes = 40_000 if width < 16 else 20_000
    target = torch.randint(nodes, (3 * nodes,))
    source = target // 500 * 500 + torch.randint(500, target.shape)
    if reach == "a band":
        source = (target + torch.randint(-500, 500, target.shape)) % nodes
    elif reach == "one far edge":
        source[0], target[0] = 0, nodes // 2 + 4000
    op = matrix(torch.stack([source, target]).to(backend.device), nodes)
    op = op.with_factors(torch.rand(3 * nodes, device=backend.device) / 3)
    want = [torch.randn(nodes, width, device=backend.device)]
    for k in range(4):
        want.append(step(op, want[k], 2.0, minus=want[k - 1]) if k else step(op, want[0]))
    assert all(map(torch.equal, recurrence(op, want[0], 4), want))


@pytest.mark.parametrize("longest", [3, 4200])
def test_a_bound_on_the_rows_that_is_right_or_too_low_changes_no_result(backend, longest):
    target = torch.arange(4200) % (4200 // longest)
    edge_index, x = torch.stack([torch.arange(4200) % 7, target]), torch.randint(9, (7, 2)).float()
    op = matrix(edge_index.to(backend.device), (7, 1400))
    want = x.new_zeros(op.pattern.rows, 2).index_add(0, target, x[edge_index[0]])
    for bound in (longest, 1):
        op.pattern.ptr.longest_row = bound
        assert torch.equal(step(op, x.to(backend.device)).cpu(), want)


@pytest.mark.parametrize("hub", [700, 5000])
def test_hubs(backend, hub):
    edge_index = awkward_edges(6, 6, 10, hub)
    x, weight = torch.randn(6, 20), torch.rand(edge_index.shape[1])
    assert_matches_reference(backend, product, x, edge_index, 6, False, weight)
    assert_matches_reference(backend, maximum, x, edge_index, 6)


@given(graphs(bipartite=True), st.sampled_from([1, 5, 16, 70]), st.integers(0, 2))
def test_row_max_shares_the_gradient_among_ties(backend, graph, width, choice):
    edge_index, sources, targets = graph
    x = torch.randint(-3, 3, (sources, width)).to(backend.dtypes[choice % len(backend.dtypes)])
    assert_matches_reference(backend, maximum, x, edge_index, targets)


def test_row_max_keeps_nan_and_gives_zero_for_an_empty_row(backend):
    x = torch.tensor([[torch.nan, -2], [1, -torch.inf], [0, -3]], device=backend.device)
    edge_index = torch.tensor([[1, 0, 2, 1], [0, 0, 0, 1]], device=backend.device)
    want = torch.tensor([[torch.nan, -2], [1, -torch.inf], [0, 0]])
    torch.testing.assert_close(maximum(x, edge_index, 3).cpu(), want, equal_nan=True)
