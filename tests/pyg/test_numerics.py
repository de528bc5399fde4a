"""Fused messages stay accurate: NaN, isolated nodes, cancellation and float16 overflow."""

import copy

import pytest
import torch
from torch.nn import functional as F

import fastgraph as fg
from tests.compare import assert_close
from tests.pyg.compare import assert_unchanged
from tests.pyg.custom_layer import NODES, WIDTH, Layer, example


def test_a_nan_reaches_only_its_neighbours():
    layer = Layer(lambda s, i, j, w: (d := s.lin(j - i) + i) * d).double()
    x, edge_index, w = (t.double() if t.is_floating_point() else t for t in example())
    x[0] = torch.nan
    assert_close(fg.accelerate(copy.deepcopy(layer))(x, edge_index, w), layer(x, edge_index, w))


@pytest.mark.parametrize("aggr", ["sum", "mean", "max"])
def test_nodes_without_edges_may_hold_anything(aggr):
    x, edge_index, w = example()
    x = x.abs() + 0.1
    x[-1] = torch.tensor([torch.nan, torch.inf, 0, -1])
    assert_unchanged(Layer(lambda s, i, j, w: s.lin(j.log()) + 1 / i, aggr), x, edge_index, w)


@pytest.mark.parametrize("clusters", [1, 2])
@pytest.mark.parametrize("aggr", ["sum", "max"])
@pytest.mark.parametrize(
    "message",
    [
        lambda s, i, j, w: s.norm(F.linear(j - i, s.lin.weight)),
        lambda s, i, j, w: 0.1 * (j - i) * w + 1,
        lambda s, i, j, w: (d := j - i) * d,
    ],
)
def test_points_far_from_the_origin_keep_their_precision(clusters, aggr, message):
    x = torch.rand(60, WIDTH) + 1e4 * torch.randn(clusters, WIDTH).repeat(60 // clusters, 1)
    edge_index = fg.knn_graph(x, 4)
    assert_unchanged(Layer(message, aggr), x, edge_index, torch.rand(240, 1), dtype=torch.float32)


@pytest.mark.parametrize(
    "message", [lambda s, i, j, w: (j - i) * w, lambda s, i, j, w: (d := j - i) * d]
)
def test_differences_of_equal_points_sum_to_exactly_zero(message):
    x, edge_index, w = example()
    edge_index[:, :3] = NODES - 1
    assert not fg.accelerate(Layer(message))(x, edge_index, w)[-1].any()


@pytest.mark.parametrize("kind", ["a narrow feature", "a few long edges"])
def test_cancellation_is_detected_in_each_feature(kind):
    x, edge_index = 10 * torch.randn(40, WIDTH), torch.randint(20, (2, 400))
    if kind == "a narrow feature":
        x[:, 0] = 48.85 + 1e-4 * torch.randn(40)
    else:
        x[20:] += 1e6
        edge_index[:, :150] += 20
        edge_index[0, -20:], edge_index[1, -20:] = 20, 0
    layer, w = Layer(lambda s, i, j, w: (j - i) * w), torch.rand(400, 1)
    want = layer(x.double(), edge_index, w.double())[1:]
    errors = (fg.accelerate(layer)(x, edge_index, w)[1:] - want).abs()
    assert (errors.amax(0) <= 2e-5 * want.abs().amax(0)).all()


def test_a_float16_sum_is_scaled_before_it_overflows():
    x, edge_index = torch.full((2, WIDTH), 15.0).half(), torch.zeros(2, 3000, dtype=torch.long)
    out = fg.accelerate(Layer(lambda s, i, j, w: (i + j).relu() * 0.01))(x, edge_index, x)
    assert_close(out[0], torch.full((WIDTH,), 900.0))
