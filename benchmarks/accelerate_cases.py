"""Forward plus backward of every PyG layer after `accelerate`, on a new `edge_index`."""

import copy
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map

import fastgraph as fg
from benchmarks.case import COMPILED, EAGER, RAW, Call, Case, Prepared
from benchmarks.graphs import uniform
from benchmarks.pyg_layers import LAYERS, inputs

NODES, DEGREE, WIDTH = 5000, 24, 64


def prepare(name: str, compiled: bool, device: torch.device) -> Prepared:
    layer, names = LAYERS[name](WIDTH)
    layer.to(device)
    given = inputs(names, *uniform(NODES, DEGREE), WIDTH)
    given = tree_map(lambda x: x.to(device), given)
    features = [
        x.requires_grad_()
        for kind, value in zip(names.split(), given, strict=True)
        for x in tree_leaves(value)
        if kind in ("x", "xs", "layers", "wide")
    ]
    grads: list[Tensor] = []

    def call(accelerated: bool) -> Call:
        model: Any = fg.accelerate(copy.deepcopy(layer)) if accelerated else layer
        leaves = [*features, *(p for p in model.parameters() if p.requires_grad)]
        if compiled:
            torch.compiler.reset()
            model = torch.compile(model, dynamic=False)

        def run() -> Tensor:
            fresh = tree_map(lambda x: x if x.is_floating_point() else x.view_as(x), given)
            outputs = tree_leaves(model(*fresh))
            grads[:] = grads or [torch.randn_like(out) for out in outputs]
            torch.autograd.grad(outputs, leaves, grads, allow_unused=True)
            return outputs[0].detach()

        return run

    peer = COMPILED if compiled else EAGER
    return Prepared({RAW: partial(call, True), peer: partial(call, False)})


_QUICK = (
    "GraphConv",
    "APPNP",
    "AGNNConv",
    "ResGatedGraphConv",
    "DGCNN's block",
    "own: interaction",
)
CASES = [
    *(
        Case("any PyG layer", name, (RAW, EAGER), partial(prepare, name, False), name in _QUICK)
        for name in LAYERS
    ),
    *(
        Case("any PyG layer, compiled", name, (RAW, COMPILED), partial(prepare, name, True))
        for name in ("SAGEConv", "GATConv", "GraphConv")
    ),
]
