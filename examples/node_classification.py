"""Semi-supervised node classification with a two-layer GAT or GCN.

    python examples/node_classification.py [--model gat|gcn] [--data cora.npz] [--seeds 5]

The file holds `x`, `y`, `edge_index`, `train_mask`, `val_mask` and `test_mask`. Without one, the
graph is synthetic.
"""

import argparse
import statistics
from types import ModuleType

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

import fastgraph as fg


class Network(torch.nn.Module):
    """Uses the settings of the GAT and GCN papers. `layers` may also be `torch_geometric.nn`."""

    def __init__(self, model: str, features: int, classes: int, layers: ModuleType = fg.nn) -> None:
        super().__init__()
        if model == "gat":
            self.first = layers.GATConv(features, 8, heads=8, dropout=0.6)
            self.second = layers.GATConv(64, classes, dropout=0.6)
            self.activation, self.dropout, self.rate = torch.nn.ELU(), 0.6, 0.005
        else:
            self.first, self.second = layers.GCNConv(features, 16), layers.GCNConv(16, classes)
            self.activation, self.dropout, self.rate = torch.nn.ReLU(), 0.5, 0.01

    def forward(self, x: Tensor, graph: fg.Graph | Tensor) -> Tensor:
        """`x` is a sparse tensor, so that dropout needs random numbers only for its non-zeros."""
        kept = F.dropout(x.values(), self.dropout, self.training)
        x = torch.zeros(x.shape).index_put_(tuple(x.indices()), kept)
        x = self.activation(self.first(x, graph))
        return self.second(F.dropout(x, self.dropout, self.training), graph)


def synthetic(nodes: int = 600, classes: int = 4) -> dict[str, Tensor]:
    """Communities whose members mostly link to each other, and slightly prefer their own words."""
    y, order = torch.arange(nodes) % classes, torch.arange(nodes)
    linked = torch.rand(nodes, nodes) < torch.where(y[:, None] == y, 0.03, 0.002)
    words = torch.rand(nodes, 64) < torch.where(y[:, None] == torch.arange(64) % classes, 0.2, 0.1)
    masks = {"train_mask": order < 80, "val_mask": order // 80 == 1, "test_mask": order >= 160}
    return {"x": words.float(), "y": y, "edge_index": (linked | linked.T).nonzero().T, **masks}


def load(path: str) -> dict[str, Tensor]:
    return {name: torch.from_numpy(array) for name, array in np.load(path).items()}


def train(
    network: Network, data: dict[str, Tensor], graph: fg.Graph | Tensor, epochs: int
) -> float:
    """The test accuracy at the epoch with the best validation accuracy."""
    x, y = F.normalize(data["x"].float(), p=1).to_sparse(), data["y"].long()
    optimizer = torch.optim.Adam(network.parameters(), network.rate, weight_decay=5e-4)
    history = []
    for _ in range(epochs):
        optimizer.zero_grad()
        known = data["train_mask"]
        F.cross_entropy(network.train()(x, graph)[known], y[known]).backward()
        optimizer.step()
        with torch.no_grad():
            right = (network.eval()(x, graph).argmax(1) == y).float()
        history.append([right[data[part]].mean().item() for part in ("val_mask", "test_mask")])
    return max(history, key=lambda accuracies: accuracies[0])[1]


def main(arguments: list[str] | None = None) -> float:
    parser = argparse.ArgumentParser(description="Node classification with a GAT or a GCN.")
    parser.add_argument("--model", choices=["gat", "gcn"], default="gat")
    parser.add_argument("--data", help="an .npz file; by default a synthetic graph")
    parser.add_argument("--epochs", type=int, default=200)
    parser.add_argument("--seeds", type=int, default=1)
    options = parser.parse_args(arguments)

    torch.manual_seed(0)
    data = load(options.data) if options.data else synthetic()
    graph = fg.Graph(data["edge_index"], num_nodes=len(data["x"]))  # sorted once, used every epoch
    accuracies = []
    for seed in range(options.seeds):
        torch.manual_seed(seed)
        network = Network(options.model, data["x"].shape[1], int(data["y"].max()) + 1)
        accuracies.append(train(network, data, graph, options.epochs))
    mean = statistics.mean(accuracies)
    print(f"{options.model} on {options.data or 'a synthetic graph'}: test accuracy {mean:.1%}")
    return mean


if __name__ == "__main__":
    main()
