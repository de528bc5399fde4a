"""Runs one of our layers beside PyG's, with the same weights, and compares everything."""

import copy

import torch
import torch_geometric.nn as pyg
from hypothesis import strategies as st

import fastgraph as fg
from tests.compare import assert_close

# PyG generates a class's `propagate` for its first instance. That one must accept matrices.
pyg.SAGEConv(1, 1)

widths = st.sampled_from([1, 3, 8])
flows = st.sampled_from(["source_to_target", "target_to_source"])


def flags(*names, **others):
    return st.fixed_dictionaries({name: st.booleans() for name in names} | others)


def twins(name, *args, **options):
    """PyG's layer and ours, in float64. No parameter is zero, since that could hide a fault."""
    theirs = getattr(pyg, name)(*copy.deepcopy(args), **options).double()
    ours = getattr(fg.nn, name)(*copy.deepcopy(args), **options).double()
    for parameter in theirs.parameters():
        torch.nn.init.normal_(parameter, std=0.5)
    ours.load_state_dict(theirs.state_dict())
    return theirs, ours


def flatten(value):
    if isinstance(value, (tuple, list)):
        return [leaf for item in value for leaf in flatten(item)]
    return [] if value is None else [value]


def results(layer, args, options, device="cpu", dtype=torch.float64):
    """The outputs, then the gradient of every float input and parameter."""
    floats = []

    def place(value):
        if isinstance(value, tuple):
            return tuple(map(place, value))
        if torch.is_tensor(value) and value.is_floating_point() and value.layout == torch.strided:
            floats.append(value.detach().to(device, dtype).requires_grad_())
            return floats[-1]
        if torch.is_tensor(value) and value.is_floating_point():
            return value.to(device, dtype)
        return value.to(device) if isinstance(value, (torch.Tensor, fg.Graph)) else value

    layer.to(device, dtype)
    outputs = flatten(layer(*place(args), **{key: place(v) for key, v in options.items()}))
    outputs = [y if y.layout == torch.strided else y.detach().to_dense() for y in outputs]
    generator = torch.Generator().manual_seed(1)
    loss = sum((y * torch.randn(y.shape, generator=generator).to(y)).sum() for y in outputs)
    wanted = [*floats, *layer.parameters()]
    return [*outputs, *torch.autograd.grad(loss, wanted, materialize_grads=True)]


def assert_same(backend, layers, *args, our_args=None, **options):
    """In float64, or in float32 on a back end whose kernels have no float64."""
    dtype = torch.float64 if torch.float64 in backend.dtypes else torch.float32
    want = results(layers[0], args, options)
    got = results(layers[1], our_args or args, options, backend.device, dtype)
    for a, b in zip(got, want, strict=True):
        assert_close(a, b, dtype)
