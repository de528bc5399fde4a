"""A training step of each model, against the same network on PyG and matmul + topk."""

import copy
from functools import partial
from typing import Any

import torch
import torch_geometric.nn as pyg
from torch import Tensor, nn
from torch.utils.flop_counter import FlopCounterMode
from torch_geometric.utils import scatter

import fastgraph as fg
from benchmarks.case import EAGER, OURS, Call, Case, Prepared, Work
from models.data.labels import Labels
from models.data.preprocess import Preprocessing
from models.frontends.base import Inputs
from models.networks import network_class
from models.networks.blocks import NormReLU, as_image
from models.networks.graphs import PathGraph, TopKGraph

Edges = tuple[Tensor, Tensor]  # edge_index and weights


class _MatmulGraph(TopKGraph):
    def forward(self, x: Tensor) -> Edges:
        unit = nn.functional.normalize(x, dim=2)
        with torch.no_grad():  # recomputing the k best below avoids an N x N matrix in backward
            similarity = unit @ unit.mT
            similarity.diagonal(dim1=1, dim2=2).fill_(-2)
            index = similarity.topk(self.k).indices
        node = torch.arange(x.shape[0] * x.shape[1], device=x.device).view(*x.shape[:2], 1)
        source, target = (index + node[:, :1]).flatten(), node.expand_as(index).flatten()
        unit = unit.flatten(0, 1)
        weight = (unit.index_select(0, source) * unit.index_select(0, target)).sum(1) / 2
        edge_index = torch.stack([source, target])
        return torch.cat([edge_index, edge_index.flip(0)], 1), weight.repeat(2)


class _PathEdges(PathGraph):
    def forward(self, x: Tensor, batch: Tensor) -> Edges:
        graph = super().forward(x, batch)
        return graph.edge_index, graph.weight


class _Cheb(pyg.ChebConv):
    def forward(self, x: Tensor, edges: Edges) -> Tensor:
        return super().forward(x, *edges)


class _SymmetrisedCheb(pyg.ChebConv):
    """Three terms with mean degrees and ½(T₂ + T₂ᵀ), on PyG's message passing."""

    def forward(self, x: Tensor, edges: Edges, batch: Tensor) -> Tensor:
        index, weight = edges
        degree = scatter(weight.repeat(2), index.flatten(), dim_size=len(x)) / 2
        scale = degree.rsqrt().masked_fill(degree == 0, 0)
        hop = partial(self.propagate, norm=-scale[index[0]] * weight * scale[index[1]])
        first, back = hop(index, x=x), index.flip(0)
        second = hop(index, x=first) + hop(back, x=hop(back, x=x)) - x
        return self.lins[0](x) + self.lins[1](first) + self.lins[2](second) + self.bias


class _GAT(pyg.GATConv):
    def forward(self, x: Tensor, edges: Edges) -> Tensor:
        return super().forward(x, edges[0])


class TorchNorm(nn.BatchNorm1d):
    def forward(self, x: Tensor, pool: int = 1) -> Tensor:
        x = super().forward(x.flatten(0, -2)).relu_().view(x.shape)
        if pool == 1:
            return x
        # Pooling a channels-last image is torch's fastest way, as it copies nothing.
        return nn.functional.max_pool2d(as_image(x), (1, pool), ceil_mode=True).squeeze(2).mT


def _on_pyg(module: nn.Module) -> Any:
    if isinstance(module, NormReLU):
        return TorchNorm(module.num_features)
    if isinstance(module, fg.nn.ChebConv):
        kind = _SymmetrisedCheb if module.symmetrize else _Cheb
        return kind(module.in_channels, module.out_channels, len(module.lins))
    if isinstance(module, fg.nn.GATConv):
        return _GAT(module.in_channels, module.out_channels, module.heads)
    if isinstance(module, fg.nn.Linear):
        return nn.Linear(module.in_features, module.out_features)
    if isinstance(module, (TopKGraph, PathGraph)):
        return _MatmulGraph(module.k) if isinstance(module, TopKGraph) else _PathEdges()
    for name, child in module.named_children():
        setattr(module, name, _on_pyg(child))
    return module


def _prepare(name: str, device: torch.device) -> Prepared:
    """The paper's batch size and optimiser, on four faults of four severities."""
    labels = Labels(("fault", "severity"), tuple((f, s) for f in "abcd" for s in "1234"))
    kind = network_class(name)
    start, recipe = kind(labels, Preprocessing(1024, None)), kind.recipes["paper"]
    windows = torch.randn(recipe.batch, 1, 1024, device=device)
    lengths = torch.full((recipe.batch // kind.context,), kind.context, device=device)
    targets = torch.randint(4, (recipe.batch, 2), device=device)

    def step(convert: Any, dtype: torch.dtype = torch.float32) -> Call:
        network = convert(copy.deepcopy(start))
        network.load_state_dict(start.state_dict())
        parameters = network.to(device, dtype).parameters()
        if recipe.optimizer == "adam":
            optimizer = torch.optim.Adam(parameters, 1e-3, fused=True, capturable=windows.is_cuda)
        else:
            optimizer = torch.optim.SGD(parameters, 1e-3, momentum=0.9, fused=True)
        torch.manual_seed(0)  # the same dropout

        def run() -> Tensor:
            optimizer.zero_grad()
            output = network(Inputs(windows.to(dtype), lengths), targets)
            sum(output.losses.values()).backward()
            optimizer.step()
            return output.scores.detach()

        return run

    # Results are compared in float64, since float32 rounding changes which neighbours MTAGCN picks.
    converters = {OURS: lambda network: network, EAGER: _on_pyg}
    with FlopCounterMode(display=False) as counter:
        step(converters[OURS])()
    return Prepared(
        {name: partial(step, convert) for name, convert in converters.items()},
        Work(counter.get_total_flops(), 0),
        tolerance=1e-8,
        compared={name: lambda c=c: step(c, torch.float64)() for name, c in converters.items()},
    )


CASES = [
    Case("training step", name, (OURS, EAGER), partial(_prepare, name.lower()), quick=True)
    for name in ("MTAGCN", "ChebyAT")
]
