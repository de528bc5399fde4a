"""Whole training steps of PyG models, optimiser included, before and after `accelerate`."""

import copy
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch_geometric.nn as pyg
from torch import Tensor, nn

import fastgraph as fg
from benchmarks.case import EAGER, RAW, Call, Case, Prepared
from benchmarks.graphs import uniform
from benchmarks.pyg_layers import MeshBlock, dgcnn_block, mlp
from benchmarks.topk_cases import matmul_knn_graph

CLASSES = 10
Task = tuple[nn.Module, list[Any], int]  # a model, its inputs, and the number of rows it scores


class Stack(nn.Module):
    def __init__(self, *layers: nn.Module) -> None:
        super().__init__()
        self.layers = nn.ModuleList(layers)

    def forward(self, x: Tensor, edge_index: Tensor) -> Tensor:
        for layer in self.layers[:-1]:
            x = layer(x, edge_index).relu()
        return self.layers[-1](x, edge_index)


def _full_batch(kind: Any, heads: int = 0) -> Task:
    """The same graph on every step: 4,000 nodes of degree 80, and 128 features."""
    edge_index, nodes = uniform(4000, 80)
    hidden = (128 // heads, heads) if heads else (128,)
    model = Stack(kind(128, *hidden), kind(128, *hidden), kind(128, CLASSES))
    return model, [torch.randn(nodes, 128), edge_index], nodes


class DynamicEdgeConv(pyg.DynamicEdgeConv):
    """PyG's layer, searching with matmul + topk, because its own search needs pyg-lib."""

    def __init__(self, network: nn.Module, k: int, points: int) -> None:
        pyg.MessagePassing.__init__(self, "max")
        self.nn, self.k, self.points = network, k, points

    def forward(self, x: Tensor, batch: Tensor) -> Tensor:
        clouds = x.detach().view(-1, self.points, x.shape[1])
        return self.propagate(matmul_knn_graph(clouds, self.k), x=(x, x))


class DGCNN(nn.Module):
    """The classifier of Wang et al., with a narrower embedding."""

    def __init__(self, points: int) -> None:
        super().__init__()
        sizes = ((3, 64), (64, 64), (64, 128), (128, 256))
        self.layers = nn.ModuleList(DynamicEdgeConv(dgcnn_block(*s), 20, points) for s in sizes)
        self.embed, self.head, self.points = nn.Linear(512, 256), mlp(256, 128, CLASSES), points

    def forward(self, x: Tensor, batch: Tensor) -> Tensor:
        found = [x := layer(x, batch) for layer in self.layers]
        return self.head(self.embed(torch.cat(found, 1)).unflatten(0, (-1, self.points)).amax(1))


def _dgcnn() -> Task:
    clouds, points = 4, 1024
    batch = torch.arange(clouds).repeat_interleave(points)
    return DGCNN(points), [torch.randn(clouds * points, 3), batch], clouds


class MeshNetwork(nn.Module):
    def __init__(self, width: int = 128, blocks: int = 4) -> None:
        super().__init__()
        self.nodes, self.edges = mlp(8, width, width), mlp(4, width, width)
        self.blocks = nn.ModuleList(MeshBlock(width) for _ in range(blocks))
        self.head = mlp(width, width, CLASSES)

    def forward(self, x: Tensor, edge_index: Tensor, edge_attr: Tensor) -> Tensor:
        x, edge_attr = self.nodes(x), self.edges(edge_attr)
        for block in self.blocks:
            x, edge_attr = block(x, edge_index, edge_attr)
        return self.head(x)


def _mesh() -> Task:
    nodes = 4000
    edge_index = fg.knn_graph(torch.rand(nodes, 2), 8)
    return MeshNetwork(), [torch.randn(nodes, 8), edge_index, torch.randn(8 * nodes, 4)], nodes


class Molecules(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.gin, self.head = pyg.GIN(32, 128, 5, norm="batch_norm"), nn.Linear(128, CLASSES)

    def forward(self, x: Tensor, edge_index: Tensor, batch: Tensor) -> Tensor:
        # A view is a new tensor object, as the `edge_index` of each new batch would be.
        return self.head(pyg.global_add_pool(self.gin(x, edge_index.view(2, -1)), batch))


def _molecules() -> Task:
    """128 random trees of 26 atoms, each with two more bonds."""
    count, atoms = 128, 26
    child = torch.arange(1, atoms).expand(count, -1)
    bonds = torch.stack([child, (torch.rand(child.shape) * child).long()])
    bonds = torch.cat([bonds, torch.randint(atoms, (2, count, 2))], 2)
    bonds = (bonds + atoms * torch.arange(count)[:, None]).flatten(1)
    batch = torch.arange(count).repeat_interleave(atoms)
    given = [torch.randn(len(batch), 32), torch.cat([bonds, bonds.flip(0)], 1), batch]
    return Molecules(), given, count


def _accelerated(model: nn.Module) -> nn.Module:
    for module in model.modules():
        if type(module) is DynamicEdgeConv:  # as it would be with pyg-lib installed
            module.__class__ = pyg.DynamicEdgeConv
    return fg.accelerate(model)


def prepare(make: Callable[[], Task], device: torch.device) -> Prepared:
    original, given, rows = make()
    given, labels = [x.to(device) for x in given], torch.randint(CLASSES, (rows,), device=device)

    def model(fast: bool) -> nn.Module:
        duplicate = copy.deepcopy(original).to(device)
        return _accelerated(duplicate) if fast else duplicate

    def step(fast: bool) -> Call:
        network = model(fast)
        optimizer = torch.optim.Adam(network.parameters(), 1e-3)

        def run() -> Tensor:
            optimizer.zero_grad()
            loss = nn.functional.cross_entropy(network(*given), labels)
            loss.backward()
            optimizer.step()
            return loss.detach()

        return run

    def first_loss(fast: bool) -> Tensor:
        with torch.no_grad():
            return nn.functional.cross_entropy(model(fast)(*given), labels)

    contenders = {RAW: True, EAGER: False}
    return Prepared(
        {name: partial(step, fast) for name, fast in contenders.items()},
        tolerance=1e-3,  # a near tie in DGCNN's search may pick another neighbour
        compared={name: partial(first_loss, fast) for name, fast in contenders.items()},
    )


STEPS: dict[str, Callable[[], Task]] = {
    "GraphSAGE, degree 80": partial(_full_batch, pyg.SAGEConv),
    "GAT, degree 80": partial(_full_batch, pyg.GATConv, 4),
    "TransformerConv, degree 80": partial(_full_batch, pyg.TransformerConv, 4),
    "DGCNN, search included": _dgcnn,
    "mesh network": _mesh,
    "GIN on 128 molecules": _molecules,
}
CASES = [
    Case("whole steps", name, (RAW, EAGER), partial(prepare, make), quick=True)
    for name, make in STEPS.items()
]
