"""`make_fx`, `torch.jit.trace`'s own check, and selective checkpointing."""

from functools import partial

import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils import checkpoint

from tests.compare import assert_close
from tests.interop.zoo import MODELS, WITHOUT_NORM, example, outputs_and_gradients

pytestmark = pytest.mark.usefixtures("no_product_is_tiny")
FIXED_SHAPE = [name for name in WITHOUT_NORM if "knn" not in name]


@pytest.mark.parametrize("name", FIXED_SHAPE)
@pytest.mark.parametrize("pre_dispatch", [False, True])
def test_a_traced_program_works_on_other_inputs(name, pre_dispatch):
    model, other = MODELS[name]().eval(), example()
    traced = make_fx(lambda *inputs: model(*inputs), pre_dispatch=pre_dispatch)(*example())
    assert_close(traced(*other), model(*other))
    if pre_dispatch:  # it was recorded above autograd, so it can be trained
        x = other[0].requires_grad_()
        grads = [torch.autograd.grad(call(*other).square().sum(), x)[0] for call in (traced, model)]
        assert_close(*grads)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", FIXED_SHAPE)
def test_jit_trace_passes_its_own_check(name):
    model, other = MODELS[name]().eval(), example()
    assert_close(torch.jit.trace(model, example())(*other), model(*other))


@pytest.mark.parametrize("name", WITHOUT_NORM)
@pytest.mark.parametrize("saved", ["fastgraph", "mm"])
def test_selective_checkpointing(name, saved):
    def policy(_, op, *args, **kwargs):
        choices = checkpoint.CheckpointPolicy
        return choices.MUST_SAVE if saved in str(op) else choices.PREFER_RECOMPUTE

    model, inputs = MODELS[name](), example()
    want = outputs_and_gradients(model, *inputs)
    contexts = partial(checkpoint.create_selective_checkpoint_contexts, policy)
    model.forward = partial(
        checkpoint.checkpoint, model.forward, use_reentrant=False, context_fn=contexts
    )
    for got, expected in zip(outputs_and_gradients(model, *inputs), want, strict=True):
        assert_close(got, expected)
