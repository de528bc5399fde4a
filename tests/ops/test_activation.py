"""`aggregate_activation` against its formula, with torch's own activations in float64."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn import functional

import fastgraph as fg
from fastgraph.ops.aggregate.activation import ACTIVATIONS
from tests.compare import values_and_gradients
from tests.graphs import awkward_edges, graphs
from tests.ops.edge_formulas import FORMS, assert_matches_formula, eighths, in_form, reduced

pytestmark = pytest.mark.usefixtures("unwritten_is_nan")


def activate(z, name):
    return functional.leaky_relu(z, 0.3) if name == "leaky_relu" else getattr(functional, name)(z)


def fused(graph, name, **options):
    def call(source, target=None, edge=None, value=None):
        given = {"edge": edge, "value": value, "negative_slope": 0.3}
        return fg.aggregate_activation(target, source, graph, name, **given, **options)

    return call


def formula(edges, targets, name, reduce):
    def call(source, target, edge, value):
        z = source[edges[0]] + (0 if target is None else target[edges[1]])
        terms = activate(z if edge is None else z + edge, name)
        return reduced(
            terms if value is None else terms * value[edges[0]], edges[1], targets, reduce
        )

    return call


def check(backend, graph, edges, size, name, reduce, shape, dtype, given=(True,) * 3):
    rows = (size[0], size[1], edges.shape[1], size[0])
    inputs = [eighths(n, *shape, dtype=dtype) for n in rows]
    inputs = [x if present else None for x, present in zip(inputs, (True, *given), strict=True)]
    call = fused(graph, name, reduce=reduce, size=size[1])
    assert_matches_formula(backend, call, formula(edges, size[1], name, reduce), *inputs)


@settings(max_examples=40)
@given(
    graphs(bipartite=True),
    FORMS,
    st.sampled_from(ACTIVATIONS),
    st.sampled_from(["sum", "mean"]),
    st.sampled_from([(), (0,), (3,), (2, 8), (42,), (64,), (115,)]),
    st.sampled_from([torch.float32, torch.float64, torch.float16, torch.bfloat16]),
    st.tuples(*[st.booleans()] * 3),
)
def test_any_terms_on_any_graph(backend, drawn, form, name, reduce, shape, dtype, given):
    graph, edges = in_form(form, drawn[0], drawn[1:], backend.device)
    check(backend, graph, edges, drawn[1:], name, reduce, shape, dtype, given)


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_each_activation_is_accurate_at_every_scale(backend, name):
    """Relative to each value, so that small ones count too. A GELU or a derivative that is nearly
    zero is only held to an absolute error, as torch's own are."""
    sizes = torch.cat([torch.logspace(-20, 15, 71), torch.linspace(0, 25, 201)])
    loop = torch.zeros(2, 1, dtype=torch.long, device=backend.device)
    for dtype in {torch.float32, torch.float64} & set(backend.dtypes):
        z = torch.cat([sizes, -sizes]).to(dtype)[None]
        got = values_and_gradients(fused(loop, name), [z], backend.device)
        want = values_and_gradients(lambda z: activate(z, name), [z], dtype=torch.float64)
        error = 16 * torch.finfo(dtype).eps
        floors = (error if name == "gelu" else 1e-36, error)
        for a, b, floor in zip(got, want, floors, strict=True):
            # The rounding of an exponent, such as z log2(e), grows with z.
            allowed = error * (1 + z.abs().clamp_max(100) / 8) * b.abs() + floor
            assert ((a.cpu() - b).abs() <= allowed).all()


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_nan_and_infinity_stay_with_their_edges(backend, name):
    edges = torch.tensor([[0, 1], [0, 1]], device=backend.device)
    source = torch.tensor([[torch.nan, -torch.inf], [1, -1], [torch.nan, torch.nan]])
    got = fused(edges, name)(source.to(backend.device), (source[[1, 1, 2]] * 0).to(backend.device))
    want = torch.cat([activate(source[:2], name), torch.zeros(1, 2)])
    torch.testing.assert_close(got.cpu(), want, equal_nan=True)


@pytest.mark.parametrize("wanted", range(4))
def test_one_gradient_alone(backend, wanted):
    graph, edges = in_form("edge_index", awkward_edges(4, 4, 9), 4, backend.device)
    inputs = [torch.randn(n, 5) for n in (4, 4, 9, 4)]

    def of_one(function):
        return lambda x: function(*[x if i == wanted else y.to(x) for i, y in enumerate(inputs)])

    functions = fused(graph, "silu"), formula(edges, 4, "silu", "sum")
    assert_matches_formula(backend, *map(of_one, functions), inputs[wanted])


def test_hubs(backend):
    graph, edges = in_form("graph", awkward_edges(4, 4, 10, 2100), 4, backend.device)
    check(backend, graph, edges, (4, 4), "tanh", "mean", (6,), torch.float32)


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_second_derivatives(name):
    call = fused(fg.Graph(awkward_edges(4, 3, 7), num_nodes=(4, 3)), name, reduce="mean")
    inputs = [torch.randn(n, 2, dtype=torch.float64, requires_grad=True) for n in (4, 3, 7, 4)]
    assert torch.autograd.gradgradcheck(call, inputs, fast_mode=True)
    loss = call(*inputs).square().sum()
    recorded = torch.autograd.grad(loss, inputs, create_graph=True)
    torch.testing.assert_close(recorded, torch.autograd.grad(loss, inputs))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"activation": "elu"}, "activation must be one of"),
        ({"reduce": "max"}, "reduce must be one of"),
        ({"edge": torch.ones(3, 1)}, r"edge must have shape \[2, 4\]"),
        ({"value": torch.ones(2, 4)}, r"value must have shape \[3, 4\]"),
        ({"target": torch.ones(3, 1)}, r"target must have shape \[targets, 4\]"),
        ({"target": torch.ones(3, 4), "size": 5}, r"target must have shape \[5, 4\]"),
        ({"negative_slope": torch.ones(1)}, "negative_slope must be a number"),
    ],
)
def test_bad_input(options, message):
    edges = torch.tensor([[0, 1], [1, 2]])
    usual = {"target": None, "source": torch.ones(3, 4), "graph": edges, "activation": "relu"}
    with pytest.raises((ValueError, TypeError), match=f"aggregate_activation: {message}"):
        fg.aggregate_activation(**usual | options)
