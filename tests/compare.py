"""Runs a function on a back end and on the float64 reference, and compares values and gradients."""

import os
from unittest import mock

import torch

# The largest error allowed, relative to the largest expected value. In half precision each stored
# intermediate is rounded, so a few units in the last place are allowed.
TOLERANCE = {torch.float64: 1e-11, torch.float32: 2e-5, torch.float16: 4e-3, torch.bfloat16: 3e-2}


def on_reference():
    return mock.patch.dict(os.environ, FASTGRAPH_BACKEND="reference")


def assert_close(got, want, dtype=None):
    tolerance = TOLERANCE[dtype or got.dtype]
    want = want.detach().cpu().double()
    finite = want[want.isfinite()]
    scale = max(finite.abs().max().item(), 1.0) if finite.numel() else 1.0
    got = got.detach().cpu().double()
    torch.testing.assert_close(got, want, rtol=0, atol=tolerance * scale, equal_nan=True)


def values_and_gradients(function, inputs, device="cpu", dtype=None):
    """The outputs, followed by each float input's gradient for fixed random output gradients."""
    floats = []

    def place(x):
        if not (torch.is_tensor(x) and x.is_floating_point()):
            return x.to(device) if torch.is_tensor(x) else x
        floats.append(x.detach().to(device, dtype).requires_grad_())
        return floats[-1]

    outputs = function(*map(place, inputs))
    outputs = [outputs] if torch.is_tensor(outputs) else list(outputs)
    generator = torch.Generator().manual_seed(1)
    # Eighths are exact in every type.
    seeds = [(torch.randint(-8, 9, y.shape, generator=generator) / 8).to(y) for y in outputs]
    return [*outputs, *torch.autograd.grad(outputs, floats, seeds, materialize_grads=True)]


def assert_matches_reference(backend, function, *inputs):
    """Compares outputs and gradients. The first input's dtype sets the tolerance."""
    got = values_and_gradients(function, inputs, backend.device)
    with on_reference():
        want = values_and_gradients(function, inputs, dtype=torch.float64)
    for a, b in zip(got, want, strict=True):
        assert_close(a, b, inputs[0].dtype)
