"""A `MessagePassing` layer with any message function, and inputs for it."""

import torch
import torch_geometric.nn as pyg

from tests.graphs import awkward_edges

NODES, EDGES, WIDTH = 9, 40, 4


class Layer(pyg.MessagePassing):
    """`function(layer, x_i, x_j, w)` is the message. It can reach the call's other tensors too."""

    def __init__(self, function, aggr="sum"):
        super().__init__(aggr)
        self.function, self.lin = function, torch.nn.Linear(WIDTH, WIDTH)
        self.norm = torch.nn.BatchNorm1d(WIDTH)

    def forward(self, x, edge_index, w):
        self.x, self.kept = x * 1, []
        return self.propagate(edge_index, x=self.x, w=w * 1)

    def message(self, x_i, x_j, w, index):
        self.index = index
        return self.function(self, x_i, x_j, w)


def example():
    return torch.randn(NODES, WIDTH), awkward_edges(NODES, NODES, EDGES), torch.randn(EDGES, 1)


class Cube(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x**3

    @staticmethod
    def backward(ctx, grad):
        return 3 * ctx.saved_tensors[0] ** 2 * grad
