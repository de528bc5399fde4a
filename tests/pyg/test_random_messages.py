"""Random sequences of torch ops, used as the message, give the same results after `accelerate`."""

import copy
import random

import pytest
import torch
import torch_geometric.nn as pyg
from torch.nn import functional as F
from torch_geometric.utils import softmax

import fastgraph as fg
from tests.graphs import awkward_edges
from tests.pyg.compare import assert_all_close, outcome
from tests.pyg.custom_layer import Cube

WIDTH = 4


def hooked(x):
    if x.requires_grad:
        x.register_hook(lambda grad: 2 * grad)
    return x


def heads(x):
    return x.reshape(-1, 2, 2)


# Each op takes the layer and two earlier values [E, WIDTH], and returns a new value of that shape.
FUSED = [
    lambda s, a, b: a + b,
    lambda s, a, b: a - b,
    lambda s, a, b: a * b,
    lambda s, a, b: 1.5 - a,
    lambda s, a, b: -a / 3 + s.row,
    lambda s, a, b: s.row * a - 2,
    lambda s, a, b: a * s.w,
    lambda s, a, b: s.w * a + b,
    lambda s, a, b: a[:, :1] * b,
    lambda s, a, b: a + b[..., 1:2],
    lambda s, a, b: s.square(a),
    lambda s, a, b: a @ s.square.weight,
    lambda s, a, b: s.pair(torch.cat([a, b], -1)),
    lambda s, a, b: s.pair(torch.cat([a, b - a], dim=1)),
    lambda s, a, b: a + s.narrow(s.w),
    lambda s, a, b: torch.cat([a.chunk(2, 1)[1], b.split([1, 2, 1], dim=-1)[1]], 1),
    lambda s, a, b: a * a,
    lambda s, a, b: a[:, None].bmm(s.matrices.weight.view(4, 4, 4)[:2][s.index % 2])[:, 0],
    lambda s, a, b: (a[:, None] @ s.matrices(b).view(-1, WIDTH, WIDTH)).squeeze(1),
    lambda s, a, b: torch.stack([a, b], dim=1).flatten(1)[:, 2:6],
    lambda s, a, b: softmax(a, s.index) * b,
    lambda s, a, b: a.relu(),
    lambda s, a, b: F.leaky_relu(a, -0.3),
    lambda s, a, b: F.leaky_relu(a + b, 0.2, inplace=True),
    lambda s, a, b: a.sigmoid() * b,
    lambda s, a, b: F.silu(a) + F.gelu(b),
    lambda s, a, b: F.softplus(a).tanh(),
    lambda s, a, b: F.elu(a),
    lambda s, a, b: F.layer_norm(a + s.row, (WIDTH,), s.row),
    lambda s, a, b: F.batch_norm(a, None, None, s.row, s.row, True, eps=0.1),
    lambda s, a, b: F.batch_norm(a, s.row.detach(), s.row.detach() ** 2, s.row),
    lambda s, a, b: (a * b).sum(-1, keepdim=True) * a,
    lambda s, a, b: a.softmax(-1) + b.mean(1, True),
    lambda s, a, b: (heads(a) * heads(b).sum(-1).unsqueeze(-1)).flatten(1),
    lambda s, a, b: (a.unsqueeze(1) * b[:, :3, None]).sum(1),
    lambda s, a, b: (heads(a) * b[:, None, :2]).flatten(1),
    lambda s, a, b: (heads(a) * b[:, :2, None] * s.w[:, None]).reshape(-1, WIDTH),
    lambda s, a, b: (
        softmax((heads(a) * heads(b)).sum(-1), s.index, None, s.size).unsqueeze(2) * heads(b)
    ).flatten(1),
]
OTHERS = [
    lambda s, a, b: a.cumsum(1) - b.flip(0),
    lambda s, a, b: Cube.apply(a.tanh()) + b,
    lambda s, a, b: hooked(a),
    lambda s, a, b: a.detach() * b,
    lambda s, a, b: a.add_(1),
    lambda s, a, b: a[:, :2].mul_(2).repeat(1, 2),
    lambda s, a, b: s.kept.append(a) or b,
    lambda s, a, b: F.dropout(a.contiguous(), 0.3),
]


class Program(pyg.MessagePassing):
    def __init__(self, steps, aggr):
        super().__init__(aggr)
        self.steps, self.row = steps, torch.nn.Parameter(torch.randn(WIDTH))
        self.square, self.pair, self.narrow = (torch.nn.Linear(n, WIDTH) for n in (4, 8, 1))
        self.matrices = torch.nn.Linear(WIDTH, WIDTH**2)

    def forward(self, x, edge_index, w, e):
        self.w, self.kept = w, []
        return self.propagate(edge_index, x=x, e=e * 1), self.kept

    def message(self, x_i, x_j, e, index, size_i):
        self.index, self.size, values = index, size_i, [e, x_i, x_j]
        for step, first, second in self.steps:
            values.append(step(self, values[first], values[second]))
        return values[-1]


def have_ties(messages, edge_index):
    """Whether a message is 0, or equals another message to the same target."""
    rivals = (edge_index[1, :, None] == edge_index[1]).fill_diagonal_(False)
    gaps = (messages[:, None] - messages)[rivals].abs()
    return (gaps < 1e-9).any() or (messages.abs() < 1e-9).any()


def check(seed):
    draw = random.Random(seed)
    torch.manual_seed(seed)
    pool = FUSED + OTHERS * draw.choice([0, 0, 2])
    steps = [
        (draw.choice(pool), draw.choice([-1, -1, -2]), draw.randrange(n + 3))
        for n in range(draw.randint(1, 6))
    ]
    sources, targets, edges = draw.randint(3, 9), draw.randint(3, 9), draw.randint(4, 40)
    x = (torch.randn(sources, WIDTH), torch.randn(targets, WIDTH))
    if draw.random() < 0.6:
        x, targets = x[0], sources
    edge_index = awkward_edges(sources + 1, targets + draw.randint(0, 1), edges)
    if draw.random() < 0.5:
        edge_index = edge_index.unique(dim=1).flip(1)
        edges = edge_index.shape[1]
    layer = Program(steps, draw.choice(["sum", "mean", "max", "min", ["mean", "max"]]))
    inputs = x, edge_index, torch.randn(edges, 1), torch.randn(edges, WIDTH)
    fast = fg.accelerate(copy.deepcopy(layer.double()))
    messages = []
    layer.register_message_forward_hook(lambda _, given, out: messages.append(out.detach()))
    try:
        want = outcome(layer, inputs)
    except RuntimeError:  # the program changes a tensor that autograd needs
        return False
    got = outcome(fast, inputs)
    if layer.aggr not in ("sum", "mean") and have_ties(messages[0], edge_index):
        got, want = got[:1], want[:1]  # tied maxima may share their gradient differently
    assert_all_close(got, want)
    return True


@pytest.mark.parametrize("first", range(0, 300, 100))
def test_random_programs(first):
    assert sum(check(seed) for seed in range(first, first + 100)) > 80
