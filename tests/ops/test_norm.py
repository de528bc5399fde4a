"""`batch_norm_relu` against torch's separate layers."""

import copy

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import BatchNorm1d, functional

import fastgraph as fg
from fastgraph.dispatch.backends import CPU_BACKENDS
from tests.compare import assert_close

pytestmark = pytest.mark.usefixtures("unwritten_is_nan")


@pytest.fixture(autouse=True)
def nothing_is_small(monkeypatch):
    monkeypatch.setattr("fastgraph.ops.dense.norm._SMALL", 0)


def by_torch(x, norm, pool):
    y = norm(x.flatten(0, -2)).relu().view(x.shape)
    pooled = functional.max_pool1d(y.reshape(-1, *x.shape[-2:]).mT, pool, ceil_mode=True).mT
    return pooled.reshape(*x.shape[:-2], -1, x.shape[-1])


def random_norm(width, **options):
    norm = BatchNorm1d(width, **options)
    for parameter in norm.parameters():
        torch.nn.init.normal_(parameter)  # a negative weight changes which row is the maximum
    if norm.track_running_stats:
        norm.running_mean.normal_(), norm.running_var.uniform_(0.5, 2)
    return norm


def results(function, x, norm, pool):
    x, norm = x.detach().requires_grad_(), copy.deepcopy(norm).to(x)
    function(x, norm, pool)
    out = function(x, norm, pool)
    seed = torch.arange(out.numel()).view(out.shape).to(out) % 7 - 3
    return [out, *torch.autograd.grad(out, [x, *norm.parameters()], seed), *norm.buffers()]


def assert_matches_torch(backend, x, norm, pool):
    got = results(fg.batch_norm_relu, x.to(backend.device), norm, pool)
    for a, b in zip(got, results(by_torch, x.double(), norm, pool), strict=True):
        assert_close(a, b, x.dtype)


@given(
    lead=st.sampled_from([(), (3,), (2, 2)]),
    steps=st.integers(4, 300),
    width=st.integers(1, 70),
    pool=st.sampled_from([1, 2, 4, 7, 1000]),
    training=st.booleans(),
    options=st.sampled_from(
        [{}, {"momentum": None}, {"affine": False}, {"track_running_stats": False}]
    ),
)
def test_matches_torchs_layers(backend, lead, steps, width, pool, training, options):
    x = torch.randn(*lead, width, steps, dtype=torch.float64).mT
    assert_matches_torch(backend, x, random_norm(width, **options).train(training), pool)


@pytest.mark.parametrize("shape", [(5, 1001, 19), (1, 37, 530)])
@pytest.mark.parametrize("pool", [1, 4])
def test_float32_with_ties(backend, shape, pool):
    x = torch.randint(-3, 4, shape).float()
    assert_matches_torch(backend, x, random_norm(shape[2]), pool)


def test_the_variance_is_accurate_with_a_large_mean(backend):
    if backend.name not in CPU_BACKENDS:
        pytest.skip("torch's own batch norm loses three digits here")
    x, norm = torch.randn(3000, 5) + 1e4, BatchNorm1d(5, momentum=1)
    fg.batch_norm_relu(x, norm)
    assert_close(norm.running_var, x.double().var(0))


def test_a_nan_affects_only_its_pooling_window(backend):
    x, norm = torch.randn(8, 3), random_norm(3).eval()
    x[1, 0] = x[4, 2] = torch.nan
    want = by_torch(x, norm, 4)
    assert want.isnan().sum() == 2
    assert_close(fg.batch_norm_relu(x.to(backend.device), norm.to(backend.device), 4), want)


@pytest.mark.parametrize("training", [True, False])
def test_second_derivatives(training):
    x = torch.randn(2, 5, 3, dtype=torch.float64, requires_grad=True)
    norm = random_norm(3).double().train(training)

    def penalty_gradients(function):
        (grad,) = torch.autograd.grad(function(x, norm, 2).square().sum(), x, create_graph=True)
        return torch.autograd.grad(grad.square().sum(), [x, *norm.parameters()])

    for got, want in zip(*map(penalty_gradients, (fg.batch_norm_relu, by_torch)), strict=True):
        assert_close(got, want)


def test_transforms_and_half_precision_use_torch():
    x, norm = torch.randn(2, 9, 3), random_norm(3).eval()
    want = by_torch(x, norm, 2)
    assert_close(torch.vmap(lambda x: fg.batch_norm_relu(x, norm, 2))(x), want)
    compiled = torch.compile(fg.batch_norm_relu, fullgraph=True, backend="eager")
    assert_close(compiled(x, norm, 2), want)
    assert_close(fg.batch_norm_relu(x.bfloat16(), norm, 2), want)


def test_bad_input():
    norm = BatchNorm1d(3)
    with pytest.raises(ValueError, match=r"x must have shape \[T, 3\], got \[5, 4\]"):
        fg.batch_norm_relu(torch.ones(5, 4), norm)
    with pytest.raises(ValueError, match="pool must be between 1"):
        fg.batch_norm_relu(torch.ones(5, 3), norm, 0)
    with pytest.raises(TypeError, match=r"norm must be a torch\.nn\.BatchNorm1d"):
        fg.batch_norm_relu(torch.ones(5, 3), torch.nn.LayerNorm(3))
    with pytest.raises(ValueError, match="more than 1 value per channel"):
        fg.batch_norm_relu(torch.ones(1, 3), norm)
    assert fg.batch_norm_relu(torch.ones(0, 3), norm.eval()).shape == (0, 3)


@pytest.mark.parametrize("momentum", [0.1, None])
def test_a_norm_without_a_batch_counter(backend, momentum):
    norm = random_norm(4, momentum=momentum)
    norm.num_batches_tracked = None
    assert_matches_torch(backend, torch.randn(9, 4), norm, 1)


def test_a_norm_whose_running_statistics_were_removed():
    norm, x = torch.nn.BatchNorm1d(4), torch.randn(9, 4)
    norm.running_mean = norm.running_var = None
    torch.testing.assert_close(fg.batch_norm_relu(x, norm), norm(x).relu())
