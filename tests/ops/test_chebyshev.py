import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import fastgraph as fg
from tests.compare import assert_close, assert_matches_reference
from tests.graphs import awkward_edges, graphs


def dense_polynomials(edge_index, weight, nodes, K, degree):
    """T₀ ... of the scaled Laplacian, as float64 matrices."""
    a = torch.zeros(nodes, nodes, dtype=torch.float64)
    a.index_put_(tuple(edge_index.flip(0)), weight.double(), accumulate=True).fill_diagonal_(0)
    degrees = a.sum(0) if degree == "out" else (a.sum(0) + a.sum(1)) / 2
    scale = torch.where(degrees > 0, degrees.rsqrt(), 0)
    terms = [torch.eye(nodes, dtype=torch.float64), -scale[:, None] * a * scale]
    while len(terms) < K:
        terms.append(2 * terms[1] @ terms[-1] - terms[-2])
    return terms[:K]


def basis(backend, x, edge_index, weight, *args, **options):
    graph = fg.Graph(edge_index, weight, x.shape[-2]).to(backend.device)
    options = {k: v.to(backend.device) if torch.is_tensor(v) else v for k, v in options.items()}
    return fg.chebyshev_basis(x.to(backend.device), graph, *args, **options).cpu()


@pytest.mark.parametrize("degree", ["out", "mean"])
@pytest.mark.parametrize("symmetrize", [None, "operator"])
def test_basis_equals_the_dense_formula(backend, degree, symmetrize):
    edge_index, weight, x = awkward_edges(11, 11, 40), torch.rand(40), torch.randn(2, 11, 5)
    matrices = dense_polynomials(edge_index, weight, 11, 4, degree)
    if symmetrize:
        matrices[2:] = [(t + t.T) / 2 for t in matrices[2:]]
    got = basis(backend, x, edge_index, weight, 4, symmetrize, degree=degree)
    assert_close(got, torch.stack([t @ x.double() for t in matrices]))


def test_literal_symmetrisation_pads_each_graph_to_a_square(backend):
    batch = torch.tensor([0] * 6 + [2] * 2 + [3] * 4)[torch.randperm(12)]
    edge_index = (batch[:, None] == batch).nonzero().T
    x, weight = torch.randn(12, 4), torch.rand(edge_index.shape[1])
    want = basis(backend, x, edge_index, weight, 3)
    for graph in (0, 2, 3):
        block, square = want[2, batch == graph], torch.zeros(6, 6)
        square[: len(block), :4] = block
        want[2, batch == graph] = ((square + square.T) / 2)[: len(block), :4]
    assert_close(basis(backend, x, edge_index, weight, 3, "literal", batch=batch), want)


@pytest.mark.usefixtures("unwritten_is_nan")
@given(
    graphs(),
    st.integers(1, 4),
    st.sampled_from([None, "operator", "literal"]),
    st.sampled_from(["sym", "rw", None]),
    st.sampled_from(["out", "mean"]),
    st.sampled_from([None, 3.0]),
)
def test_basis_and_gradients(backend, graph, K, symmetrize, normalization, degree, lambda_max):
    edge_index, nodes, _ = graph
    options = {"normalization": normalization, "degree": degree, "lambda_max": lambda_max}

    def call(x, edge_index, weight):
        return fg.chebyshev_basis(x, edge_index, K, symmetrize, edge_weight=weight, **options)

    weight = (torch.rand(edge_index.shape[1]) + 0.5) * torch.randn(edge_index.shape[1]).sign()
    assert_matches_reference(backend, call, torch.randn(nodes, 7), edge_index, weight)


@pytest.mark.parametrize("symmetrize", [None, "operator", "literal"])
@pytest.mark.parametrize("out", [3, 9])
def test_layer_weights_the_basis_whichever_side_it_projects(backend, symmetrize, out):
    layer = fg.nn.ChebConv(6, out, 4, symmetrize=symmetrize).to(backend.device)
    torch.nn.init.normal_(layer.bias)
    x, edge_index = torch.randn(9, 6).to(backend.device), awkward_edges(9, 9, 30).to(backend.device)
    terms = fg.chebyshev_basis(x, edge_index, 4, symmetrize)
    want = sum(t @ lin.weight.T for t, lin in zip(terms, layer.lins, strict=True)) + layer.bias
    assert_close(layer(x, edge_index), want)


def test_zero_weights_give_finite_gradients(backend):
    weight = torch.zeros(20, requires_grad=True)
    basis(backend, torch.randn(6, 3), awkward_edges(6, 6, 20), weight, 3).sum().backward()
    assert weight.grad.isfinite().all()


def test_a_weight_of_zero_has_the_gradient_of_a_tiny_positive_one(backend):
    edge_index, x = (~torch.eye(4, dtype=torch.bool)).nonzero().T, torch.randn(4, 3)
    grads = []
    for least in (0.0, 1e-12):
        weight = torch.tensor([least] + [1.0] * 11, requires_grad=True)
        grads += torch.autograd.grad(basis(backend, x, edge_index, weight, 3).sum(), weight)
    assert_close(*grads)


def test_no_edges_without_normalisation(backend):
    x = torch.randn(4, 3)
    got = basis(backend, x, awkward_edges(4, 4, 0), None, 3, normalization=None)
    assert_close(got, torch.stack([x, -x, x]))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_a_hub_in_half_precision_gives_the_rounded_float32_result(backend, dtype):
    leaves = 300 if backend.emulated else 100_000
    spokes = torch.stack([torch.arange(1, leaves + 1), torch.zeros(leaves, dtype=torch.long)])
    edge_index = torch.cat([spokes, spokes.flip(0)], 1)
    got = basis(backend, torch.ones(leaves + 1, 2, dtype=dtype), edge_index, None, 2)
    assert got[1, 0, 0] == torch.tensor(-(leaves**0.5)).to(dtype)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"K": 0}, "K must be between 1"),
        ({"K": 2.5}, "K must be an integer"),
        ({"symmetrize": "both"}, "symmetrize must be one of"),
        ({"degree": "in"}, "degree must be one of"),
        ({"lambda_max": 0}, "lambda_max must be positive"),
        ({"lambda_max": torch.tensor(0.0)}, "lambda_max must be positive"),
        ({"lambda_max": torch.ones(2)}, "need a batch vector"),
        ({"edge_weight": torch.ones(3)}, r"edge weights must have shape \[8\], got \[3\]"),
        ({"batch": torch.zeros(2, dtype=torch.long)}, r"batch must have shape \[5\]"),
        ({"x": torch.ones(5)}, "x must have shape"),
        ({"x": torch.ones(5, 2, dtype=torch.long)}, "floating-point"),
    ],
)
def test_bad_input(options, message):
    arguments = {"x": torch.randn(5, 2), "graph": awkward_edges(5, 5, 8), "K": 3}
    with pytest.raises(ValueError, match=f"chebyshev_basis: .*{message}"):
        fg.chebyshev_basis(**arguments | options)
