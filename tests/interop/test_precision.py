"""Half precision, float64 and autocast."""

import copy

import pytest
import torch
import torch_geometric.nn as pyg

import fastgraph as fg
from tests.compare import assert_close, on_reference
from tests.interop.zoo import MODELS, WIDTH, WITHOUT_NORM, example, mlp, outputs_and_gradients

HALVES = [torch.float16, torch.bfloat16]


@pytest.mark.parametrize("name", WITHOUT_NORM)
@pytest.mark.parametrize("dtype", [*HALVES, torch.float32, torch.float64], ids=str)
def test_every_type_agrees_with_float64(backend, name, dtype):
    model = MODELS[name]().to(backend.device, dtype)
    x, edge_index, weight = example(device=backend.device, dtype=dtype)
    got = outputs_and_gradients(model, x, edge_index, weight)
    with on_reference():
        exact = copy.deepcopy(model).double()
        want = outputs_and_gradients(exact, x.double(), edge_index, weight.double())
    for a, b in zip(got, want, strict=True):
        assert a.dtype == dtype
        assert_close(a, b)


@pytest.mark.parametrize("name", WITHOUT_NORM)
@pytest.mark.parametrize("dtype", HALVES, ids=str)
def test_autocast(backend, name, dtype):
    model, inputs = MODELS[name]().to(backend.device), example(device=backend.device)
    want = outputs_and_gradients(model, *inputs)
    model.forward = torch.autocast(backend.device, dtype)(model.forward)
    for a, b in zip(outputs_and_gradients(model, *inputs), want, strict=True):
        assert_close(a, b, dtype)


@pytest.mark.parametrize("given", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("out", [2, 6])
def test_autocast_gives_pygs_types(given, out):
    x, edge_index, _ = example(dtype=given)
    sizes = dict.fromkeys(["GATConv", "GATv2Conv", "GCNConv", "SAGEConv"], (WIDTH, out))
    sizes |= {"GINConv": (mlp(WIDTH, out),), "EdgeConv": (mlp(2 * WIDTH, out),)}
    for name, args in (sizes | {"ChebConv": (WIDTH, out, 3)}).items():
        with torch.autocast("cpu", torch.bfloat16):
            got, want = (getattr(module, name)(*args)(x, edge_index) for module in (fg.nn, pyg))
        assert got.dtype == want.dtype, name
