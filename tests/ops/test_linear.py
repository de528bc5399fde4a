"""`linear`, `linear_sum` and `linear_each`."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from fastgraph import linear, linear_each, linear_sum
from tests.compare import assert_matches_reference

pytestmark = pytest.mark.usefixtures("unwritten_is_nan", "no_product_is_tiny")


LAYOUTS = [
    lambda x: x,
    lambda x: x.T.contiguous().T,
    lambda x: x.repeat_interleave(2, 1)[:, ::2],
    lambda x: x[:1].expand_as(x),
]


@pytest.mark.parametrize(
    ("rows", "inputs", "outputs"),
    [(1, 700, 70), (20_001, 17, 5), (3000, 64, 50), (101, 300, 530), (0, 3, 4), (5, 0, 4)],
)
def test_linear(backend, rows, inputs, outputs):
    for dtype in (torch.float32, torch.float64):
        shapes = [(rows, inputs), (outputs, inputs), (outputs,)]
        assert_matches_reference(backend, linear, *(torch.randn(s, dtype=dtype) for s in shapes))


@given(*[st.integers(1, 80)] * 3, *[st.sampled_from(LAYOUTS)] * 2)
def test_linear_sum_and_linear_each_in_any_layout(
    backend, rows, inputs, outputs, lay_x, lay_weight
):
    def call(xs, weights, bias):
        xs, weights = [lay_x(x) for x in xs], [lay_weight(w) for w in weights]
        return linear_sum(xs, weights, bias), *linear_each(xs[0], weights, bias)

    shapes = [(3, rows, inputs), (3, outputs, inputs), (outputs,)]
    assert_matches_reference(backend, call, *(torch.randn(shape) for shape in shapes))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("by_torch", [False, True])
def test_half_precision(backend, dtype, by_torch, monkeypatch):
    monkeypatch.setattr("fastgraph.dispatch.precision._FAST_BFLOAT16", by_torch)
    inputs = [torch.randn(shape).to(dtype) for shape in [(70, 33), (20, 33), (20,)]]
    assert linear(*(x.to(backend.device) for x in inputs)).dtype == dtype
    assert_matches_reference(backend, linear, *inputs)


@pytest.mark.parametrize("tiny", [0, 2**19], ids=["by the kernel", "by torch"])
def test_bad_input(monkeypatch, tiny):
    monkeypatch.setattr("fastgraph.ops.dense.products._TINY", tiny)
    x, weight = torch.ones(2, 4), torch.ones(5, 4)
    with pytest.raises(ValueError, match=r"bias must have shape \[5\], got \[1\]"):
        linear(x, weight, torch.ones(1))
    with pytest.raises(ValueError, match=r"weight must have shape \[out, in\], got \[4\]"):
        linear_each(x, [weight, weight[0]])
    with pytest.raises(ValueError, match=r"weight must have shape \[1, in\], got \[5, 4\]"):
        linear_sum([x, x], [weight[:1], weight])
    with pytest.raises(ValueError, match=r"x must have shape \[1, 4\], got \[2, 4\]"):
        linear_sum([x[:1], x], [weight, weight])
    with pytest.raises(ValueError, match="at least one input"):
        linear_sum([], [])
    with pytest.raises(ValueError, match=r"x must have shape \[2, 4\], got \[2, 3\]"):
        linear(torch.ones(2, 3), torch.ones(5, 4))
    with pytest.raises(ValueError, match=r"x must be torch\.float32"):
        linear(torch.ones(2, 4).double(), torch.ones(5, 4))
