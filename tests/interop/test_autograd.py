"""Gradients against finite differences, second derivatives, and `torch.func`."""

import pytest
import torch
import torch.utils.checkpoint
from torch.autograd import forward_ad
from torch.func import functional_call, grad, jvp, stack_module_state, vmap

from tests.compare import assert_close
from tests.interop.zoo import MODELS, example, outputs_and_gradients

pytestmark = pytest.mark.usefixtures("no_product_is_tiny")

# A number of edges that depends on the data cannot be batched.
FIXED_SHAPE = [name for name in MODELS if name not in ("gat-knn", "edge-knn", "dynamic-norm")]


def in_float64(name):
    return MODELS[name]().double(), *example(dtype=torch.float64)


@pytest.mark.parametrize("name", MODELS)
def test_first_and_second_derivatives(name):
    model, x, edge_index, weight = in_float64(name)
    names = [name for name, _ in model.named_parameters()]

    def call(x, weight, *parameters):
        state = dict(zip(names, parameters, strict=True))
        return functional_call(model, state, (x, edge_index, weight))

    inputs = (x.requires_grad_(), weight.requires_grad_(), *model.parameters())
    assert torch.autograd.gradcheck(call, inputs, fast_mode=True)
    assert torch.autograd.gradgradcheck(call, inputs, fast_mode=True)


@pytest.mark.parametrize("name", MODELS)
def test_create_graph_does_not_change_the_gradients(backend, name):
    model, inputs = MODELS[name]().to(backend.device), example(device=backend.device)
    want = outputs_and_gradients(model, *inputs)
    for a, b in zip(outputs_and_gradients(model, *inputs, create_graph=True), want, strict=True):
        assert_close(a, b)


@pytest.mark.parametrize("name", MODELS)
def test_forward_mode(name):
    model, x, edge_index, weight = in_float64(name)
    model.eval()
    dx, dw, h = torch.randn_like(x), torch.randn_like(weight), 1e-6
    ahead, behind = (model(x + s * dx, edge_index, weight + s * dw) for s in (h, -h))
    _, tangent = jvp(lambda x, w: model(x, edge_index, w), (x, weight), (dx, dw))
    torch.testing.assert_close(tangent, (ahead - behind) / (2 * h), atol=1e-7, rtol=1e-6)
    with forward_ad.dual_level():
        out = model(forward_ad.make_dual(x, dx), edge_index, forward_ad.make_dual(weight, dw))
        assert_close(forward_ad.unpack_dual(out).tangent, tangent)


@pytest.mark.parametrize("name", FIXED_SHAPE)
def test_vmap_of_gradients_over_inputs_and_graphs(name):
    model = MODELS[name]().double()
    samples = [example(dtype=torch.float64) for _ in range(2)]
    stacked = [torch.stack(parts) for parts in zip(*samples, strict=True)]
    got = vmap(grad(lambda *inputs: model(*inputs).square().sum()))(*stacked)
    assert_close(got, torch.stack([outputs_and_gradients(model, *s)[1] for s in samples]))


@pytest.mark.parametrize("name", FIXED_SHAPE)
def test_vmap_over_an_ensemble(name):
    models, inputs = [MODELS[name]() for _ in range(2)], example()
    want = torch.stack([model(*inputs) for model in models])
    got = vmap(lambda state: functional_call(models[0], state, inputs))(stack_module_state(models))
    assert_close(got, want)


@pytest.mark.parametrize("name", MODELS)
def test_a_vectorised_jacobian(name):
    model, x, edge_index, weight = in_float64(name)
    got, want = (
        torch.autograd.functional.jacobian(
            lambda x: model(x, edge_index, weight)[0], x, vectorize=vectorize
        )
        for vectorize in (True, False)
    )
    assert_close(got, want)


@pytest.mark.parametrize("name", MODELS)
def test_checkpointing(name):
    model, inputs = MODELS[name](), example()
    want = outputs_and_gradients(model, *inputs)
    forward = model.forward
    model.forward = lambda *a: torch.utils.checkpoint.checkpoint(forward, *a, use_reentrant=False)
    for a, b in zip(outputs_and_gradients(model, *inputs), want, strict=True):
        assert torch.equal(a, b)
