"""A small PyG model, its accelerated copy, and inputs for them."""

import copy

import torch
import torch_geometric.nn as pyg

import fastgraph as fg
from tests.graphs import awkward_edges


class Stack(torch.nn.Module):
    def __init__(self, third=None):
        super().__init__()
        self.first, self.second = pyg.SAGEConv(-1, 4), pyg.GraphConv(4, 4)
        self.third = third or pyg.GATConv(4, 3, add_self_loops=False)

    def forward(self, x, edge_index):
        x = self.second(self.first(x, edge_index).relu(), edge_index)
        return self.third(x, edge_index)


def example():
    return torch.randn(9, 3).double(), awkward_edges(9, 9, 30)


def pair(model=None):
    """A model and its accelerated copy, both past any lazy first call."""
    model = (model or Stack()).double()
    model(*example())
    return model, fg.accelerate(copy.deepcopy(model))
