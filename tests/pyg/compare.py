"""Runs a model and its accelerated copy, and compares outputs, gradients and buffers."""

import copy

import torch
from torch.utils._pytree import tree_leaves, tree_map

import fastgraph as fg
from tests.compare import assert_close


def is_float(x):
    return torch.is_tensor(x) and x.is_floating_point()


def outcome(model, inputs, call=None, dtype=torch.float64):
    """The outputs, the gradients of every float input and parameter, and the buffers."""
    inputs = tree_map(
        lambda x: x.detach().to(dtype).clone().requires_grad_() if is_float(x) else x,
        list(inputs),
        is_leaf=lambda x: isinstance(x, fg.Graph),
    )
    torch.manual_seed(3)
    outputs = [
        y for y in tree_leaves(call(model, *inputs) if call else model(*inputs)) if is_float(y)
    ]
    generator = torch.Generator().manual_seed(1)
    loss = sum(
        (y * torch.randint(-8, 9, y.shape, generator=generator).to(y)).sum() / 8 for y in outputs
    )
    given = tree_leaves(inputs, is_leaf=lambda x: isinstance(x, fg.Graph))
    leaves = [x for x in (*given, *model.parameters()) if is_float(x) and x.requires_grad]
    grads = torch.autograd.grad(loss, leaves, materialize_grads=True) if loss.requires_grad else []
    return [*outputs, *grads, *(b.clone() for b in model.buffers() if is_float(b))]


def assert_all_close(got, want):
    for a, b in zip(got, want, strict=True):
        assert a.dtype == b.dtype
        assert_close(a, b)


def assert_unchanged(model, *inputs, call=None, dtype=torch.float64):
    """Asserts that `accelerate` changes no result, and returns the accelerated copy."""
    model = model.to(dtype)
    fast = fg.accelerate(copy.deepcopy(model))
    assert_all_close(outcome(fast, inputs, call, dtype), outcome(model, inputs, call, dtype))
    return fast
