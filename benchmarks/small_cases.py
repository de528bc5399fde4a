"""A three-layer model's training step on 30 nodes, where Python overhead is nearly all the time."""

import copy
from functools import partial
from typing import Any

import torch
import torch_geometric.nn as pyg
from torch import Tensor

import fastgraph as fg
from benchmarks.case import EAGER, RAW, Call, Case, Prepared, on_new_edges
from benchmarks.graphs import GRAPHS
from benchmarks.layer_cases import Setting

_SETTINGS = [
    *(Setting(layer, "30 nodes", 16, 16) for layer in ("GCNConv", "SAGEConv", "GINConv")),
    *(Setting(layer, "30 nodes", 16, 8, 2) for layer in ("GATConv", "GATv2Conv")),
    Setting("ChebConv", "30 nodes", 16, 16, 3),
]


def _prepare(setting: Setting, accelerated: bool, device: torch.device) -> Prepared:
    """Each step has a new `edge_index`, as the batches of a loader do."""
    edge_index, nodes = GRAPHS[setting.graph]()
    x, labels = torch.randn(nodes, 16, device=device), torch.randint(16, (nodes,), device=device)
    start = torch.nn.ModuleList(setting.build(pyg) for _ in range(3))

    def step(ours: bool) -> Call:
        layers: Any = copy.deepcopy(start)
        if ours and accelerated:
            fg.accelerate(layers)
        elif ours:
            layers = torch.nn.ModuleList(setting.build(fg.nn) for _ in range(3))
            layers.load_state_dict(start.state_dict())
        optimizer = torch.optim.Adam(layers.to(device).parameters(), fused=True)

        def run(edges: Tensor) -> Tensor:
            optimizer.zero_grad()
            scores = layers[2](layers[1](layers[0](x, edges).relu(), edges).relu(), edges)
            torch.nn.functional.cross_entropy(scores, labels).backward()
            optimizer.step()
            return scores.detach()

        return on_new_edges(run, edge_index.to(device))

    return Prepared({RAW: partial(step, True), EAGER: partial(step, False)})


CASES = [
    Case(
        "three layers on 30 nodes",
        setting.layer + ", accelerate" * accelerated,
        (RAW, EAGER),
        partial(_prepare, setting, accelerated),
        quick=True,
    )
    for accelerated in (False, True)
    for setting in _SETTINGS
]
