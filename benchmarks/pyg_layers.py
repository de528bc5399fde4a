"""Every PyG convolution that runs without PyG's extensions, some custom layers, and their inputs.

`LAYERS[name](width)` returns the layer and a string that names its arguments, for `inputs`. The
tests compare each layer with its accelerated copy, and the benchmark times both.
"""

from itertools import pairwise
from typing import Any

import torch
import torch_geometric.nn as pyg
from torch import Tensor, nn
from torch_geometric.utils import scatter, softmax

EDGE_WIDTH, TYPES = 8, 3


def mlp(*sizes: int) -> nn.Sequential:
    stages = [s for a, b in pairwise(sizes) for s in (nn.Linear(a, b), nn.ReLU())]
    return nn.Sequential(*stages[:-1])


def dgcnn_block(inputs: int, outputs: int) -> nn.Sequential:
    dense = nn.Linear(2 * inputs, outputs, bias=False)
    return nn.Sequential(dense, nn.BatchNorm1d(outputs), nn.LeakyReLU(0.2, inplace=True))


class Interaction(pyg.MessagePassing):
    """An interaction network, whose message is an MLP of both nodes' and the edge's features."""

    def __init__(self, width: int) -> None:
        super().__init__("sum")
        self.network = mlp(2 * width + EDGE_WIDTH, width, width)

    def forward(self, x: Tensor, edge_index: Tensor, edge_attr: Tensor) -> Tensor:
        return self.propagate(edge_index, x=x, edge_attr=edge_attr)

    def message(self, x_i: Tensor, x_j: Tensor, edge_attr: Tensor) -> Tensor:
        return self.network(torch.cat([x_i, x_j, edge_attr], -1))


class MeshBlock(pyg.MessagePassing):
    """A block of a mesh network, which updates the edges' features and returns them too."""

    def __init__(self, width: int) -> None:
        super().__init__("sum")
        self.on_edges = nn.Sequential(mlp(3 * width, width, width), nn.LayerNorm(width))
        self.on_nodes = nn.Sequential(mlp(2 * width, width, width), nn.LayerNorm(width))

    def forward(self, x: Tensor, edge_index: Tensor, edge_attr: Tensor) -> tuple[Tensor, Tensor]:
        total, edge_attr = self.propagate(edge_index, x=x, edge_attr=edge_attr)
        return x + self.on_nodes(torch.cat([x, total], -1)), edge_attr

    def message(self, x_i: Tensor, x_j: Tensor, edge_attr: Tensor) -> Tensor:
        return self.on_edges(torch.cat([x_i, x_j, edge_attr], -1)) + edge_attr

    def aggregate(self, inputs: Tensor, index: Tensor, dim_size: int) -> tuple[Tensor, Tensor]:
        return scatter(inputs, index, 0, dim_size), inputs


class GatedWithEdges(pyg.MessagePassing):
    """Gates that are normalised per node, and whose logits become the edges' new features."""

    logits: Any

    def __init__(self, width: int) -> None:
        super().__init__("sum")
        self.nodes, self.edges = nn.Linear(width, 3 * width), nn.Linear(width, width)

    def forward(self, x: Tensor, edge_index: Tensor, edge_attr: Tensor) -> tuple[Tensor, Tensor]:
        a, b, v = self.nodes(x).chunk(3, -1)
        out = self.propagate(edge_index, a=a, b=b, v=v, e=self.edges(edge_attr))
        logits, self.logits = self.logits, None
        return out, logits

    def message(self, a_i: Tensor, b_j: Tensor, e: Tensor) -> Tensor:
        self.logits = a_i + b_j + e
        return self.logits.sigmoid()

    def aggregate(self, gates: Tensor, index: Tensor, v_j: Tensor, dim_size: int) -> Tensor:
        return scatter(gates * v_j, index, 0, dim_size) / (
            scatter(gates, index, 0, dim_size) + 1e-6
        )


class DotAttention(pyg.MessagePassing):
    def __init__(self, width: int) -> None:
        super().__init__("sum", node_dim=0)
        self.dense = nn.Linear(width, 3 * width)

    def forward(self, x: Tensor, edge_index: Tensor) -> Tensor:
        q, k, v = self.dense(x).view(len(x), 3, 4, -1).unbind(1)
        return self.propagate(edge_index, q=q, k=k, v=v).flatten(1)

    def message(self, q_i: Tensor, k_j: Tensor, v_j: Tensor, index: Tensor, size_i: int) -> Tensor:
        scores = (q_i * k_j).sum(-1) / q_i.shape[-1] ** 0.5
        return softmax(scores, index, num_nodes=size_i).unsqueeze(-1) * v_j


class Diffusion(pyg.MessagePassing):
    def forward(self, x: Tensor, edge_index: Tensor, edge_weight: Tensor) -> Tensor:
        return self.propagate(edge_index, x=x, edge_weight=edge_weight)

    def message(self, x_i: Tensor, x_j: Tensor, edge_weight: Tensor) -> Tensor:
        return edge_weight[:, None] * (x_j - x_i)


def _pna(w: int) -> nn.Module:
    degrees = torch.ones(30)
    return pyg.PNAConv(w, w, ["mean", "min", "max", "std"], ["identity", "amplification"], degrees)


_KINDS = (["a"], [("a", "to", "a")])
E_ = EDGE_WIDTH
LAYERS = {
    "AGNNConv": lambda w: (pyg.AGNNConv(), "x edges"),
    "AntiSymmetricConv": lambda w: (pyg.AntiSymmetricConv(w), "x edges"),
    "APPNP": lambda w: (pyg.APPNP(4, 0.1), "x edges"),
    "ARMAConv": lambda w: (pyg.ARMAConv(w, w, 2, 2), "x edges"),
    "CGConv": lambda w: (pyg.CGConv(w, E_), "x edges attr"),
    "ChebConv": lambda w: (pyg.ChebConv(w, w, 3), "x edges"),
    "ClusterGCNConv": lambda w: (pyg.ClusterGCNConv(w, w), "x edges"),
    "DirGNNConv": lambda w: (pyg.DirGNNConv(pyg.SAGEConv(w, w)), "x edges"),
    "DNAConv": lambda w: (pyg.DNAConv(w, 4), "layers edges"),
    "EdgeConv": lambda w: (pyg.EdgeConv(mlp(2 * w, w, w)), "x edges"),
    "EGConv": lambda w: (pyg.EGConv(w, w, ["symnorm", "max"], 4), "x edges"),
    "FAConv": lambda w: (pyg.FAConv(w), "x x edges"),
    "FastRGCNConv": lambda w: (pyg.FastRGCNConv(w, w, TYPES, num_blocks=w // 4), "x edges types"),
    "FeaStConv": lambda w: (pyg.FeaStConv(w, w, 2), "x edges"),
    "FiLMConv": lambda w: (pyg.FiLMConv(w, w), "x edges"),
    "GATConv": lambda w: (pyg.GATConv(w, w // 4, 4), "x edges"),
    "GatedGraphConv": lambda w: (pyg.GatedGraphConv(w, 2), "x edges"),
    "GATv2Conv": lambda w: (pyg.GATv2Conv(w, w // 4, 4), "x edges"),
    "GCN2Conv": lambda w: (pyg.GCN2Conv(w, 0.1), "x x edges"),
    "GCNConv": lambda w: (pyg.GCNConv(w, w), "x edges"),
    "GENConv": lambda w: (pyg.GENConv(w, w), "x edges"),
    "GeneralConv": lambda w: (pyg.GeneralConv(w, w, E_), "x edges attr"),
    "GINConv": lambda w: (pyg.GINConv(mlp(w, w, w)), "x edges"),
    "GINEConv": lambda w: (pyg.GINEConv(mlp(w, w, w)), "x edges wide"),
    "GMMConv": lambda w: (pyg.GMMConv(w, w, 3, 3), "x edges offsets"),
    "GPSConv": lambda w: (pyg.GPSConv(w, pyg.GINConv(mlp(w, w)), 4), "x edges batch"),
    "GraphConv": lambda w: (pyg.GraphConv(w, w), "x edges weight"),
    "HANConv": lambda w: (pyg.HANConv(w, w, _KINDS, 4), "xs edge_kinds"),
    "HEATConv": lambda w: (
        pyg.HEATConv(w, w // 4, TYPES, TYPES, 4, E_, 4, 4),
        "x edges node_types types attr",
    ),
    "HeteroConv": lambda w: (pyg.HeteroConv({_KINDS[1][0]: pyg.SAGEConv(w, w)}), "xs edge_kinds"),
    "HGTConv": lambda w: (pyg.HGTConv(w, w, _KINDS, 4), "xs edge_kinds"),
    "HypergraphConv": lambda w: (pyg.HypergraphConv(w, w), "x edges"),
    "LEConv": lambda w: (pyg.LEConv(w, w), "x edges weight"),
    "LGConv": lambda w: (pyg.LGConv(), "x edges"),
    "MFConv": lambda w: (pyg.MFConv(w, w), "x edges"),
    "MixHopConv": lambda w: (pyg.MixHopConv(w, w), "x edges"),
    "NNConv": lambda w: (pyg.NNConv(w, 8, mlp(E_, 16, 8 * w)), "x edges attr"),
    "PDNConv": lambda w: (pyg.PDNConv(w, w, E_, 8), "x edges attr"),
    "PNAConv": lambda w: (_pna(w), "x edges"),
    "PointGNNConv": lambda w: (
        pyg.PointGNNConv(mlp(w, 3), mlp(w + 3, w), mlp(w, w)),
        "x pos edges",
    ),
    "PointNetConv": lambda w: (pyg.PointNetConv(mlp(w + 3, w, w)), "x pos edges"),
    "PointTransformerConv": lambda w: (pyg.PointTransformerConv(w, w), "x pos edges"),
    "PPFConv": lambda w: (pyg.PPFConv(mlp(w + 4, w)), "x pos normals edges"),
    "ResGatedGraphConv": lambda w: (pyg.ResGatedGraphConv(w, w), "x edges"),
    "RGATConv": lambda w: (pyg.RGATConv(w, 4, TYPES), "x edges types"),
    "RGCNConv": lambda w: (pyg.RGCNConv(w, w, TYPES), "x edges types"),
    "SAGEConv": lambda w: (pyg.SAGEConv(w, w), "x edges"),
    "SGConv": lambda w: (pyg.SGConv(w, w, 2), "x edges"),
    "SignedConv": lambda w: (pyg.SignedConv(w, w, True), "x edges edges"),
    "SimpleConv": lambda w: (pyg.SimpleConv("mean"), "x edges"),
    "SSGConv": lambda w: (pyg.SSGConv(w, w, 0.1, 3), "x edges"),
    "SuperGATConv": lambda w: (pyg.SuperGATConv(w, w // 4, 4).eval(), "x edges"),
    "TAGConv": lambda w: (pyg.TAGConv(w, w), "x edges"),
    "TransformerConv": lambda w: (pyg.TransformerConv(w, w // 4, 4), "x edges"),
    "WLConvContinuous": lambda w: (pyg.WLConvContinuous(), "x edges"),
    "DGCNN's block": lambda w: (pyg.EdgeConv(dgcnn_block(w, w)), "x edges"),
    "own: diffusion": lambda w: (Diffusion(), "x edges weight"),
    "own: dot attention": lambda w: (DotAttention(w), "x edges"),
    "own: gates": lambda w: (GatedWithEdges(w), "x edges wide"),
    "own: interaction": lambda w: (Interaction(w), "x edges attr"),
    "own: mesh block": lambda w: (MeshBlock(w), "x edges wide"),
}


def inputs(names: str, edge_index: Tensor, nodes: int, width: int) -> list:
    """Random arguments of the kinds that `names` lists."""
    count = edge_index.shape[1]
    kinds = {
        "x": lambda: torch.randn(nodes, width),
        "xs": lambda: {"a": torch.randn(nodes, width)},
        "layers": lambda: torch.randn(nodes, 2, width),
        "pos": lambda: torch.randn(nodes, 3),
        "normals": lambda: torch.randn(nodes, 3),
        "batch": lambda: torch.arange(nodes) // 32,
        "node_types": lambda: torch.randint(TYPES, (nodes,)),
        "edges": lambda: edge_index,
        "edge_kinds": lambda: {_KINDS[1][0]: edge_index},
        "weight": lambda: torch.rand(count) + 0.5,
        "attr": lambda: torch.randn(count, EDGE_WIDTH),
        "wide": lambda: torch.randn(count, width),
        "offsets": lambda: torch.rand(count, 3),
        "types": lambda: torch.randint(TYPES, (count,)),
    }
    return [kinds[name]() for name in names.split()]
