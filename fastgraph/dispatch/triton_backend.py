"""The Triton back end. Each launcher takes the arguments of its binding in `csrc/*/bind.h`.

A launcher lives beside its op, and is imported on first use.
"""

import importlib
from typing import Any

splits_long_rows = True  # so it gains from knowing how long the rows of a graph are

LAUNCHERS = {
    "activation_sum": "ops.aggregate.triton_activation",
    "activation_sum_backward": "ops.aggregate.triton_activation",
    "attention": "ops.attention.triton",
    "attention_backward": "ops.attention.triton_backward",
    "build_csr": "graph.triton",
    "degree_scale": "ops.aggregate.triton_scales",
    "degree_scale_backward": "ops.aggregate.triton_scales",
    "edge_add": "ops.aggregate.triton_edges",
    "edge_dot": "ops.aggregate.triton_edges",
    "factor_gradients": "ops.aggregate.triton_scales",
    "farthest": "ops.neighbors.triton_farthest",
    "graph_ranges": "ops.neighbors.triton_batch",
    "neighbor_graph": "graph.triton_neighbors",
    "recurrence": "ops.aggregate.triton",
    "row_max": "ops.aggregate.triton_maximum",
    "row_max_backward": "ops.aggregate.triton_maximum",
    "softmax_backward": "ops.attention.triton_softmax",
    "sort_batch": "ops.neighbors.triton_batch",
    "step": "ops.aggregate.triton",
    "topk": "ops.neighbors.triton",
    "transpose_csr": "graph.triton",
    "unit_rows": "ops.neighbors.triton_unit",
    "unit_rows_backward": "ops.neighbors.triton_unit",
}


def __getattr__(name: str) -> Any:
    if name not in LAUNCHERS:
        raise AttributeError(f"Triton has no kernel for {name}")
    launcher = getattr(importlib.import_module(f"fastgraph.{LAUNCHERS[name]}"), name)
    globals()[name] = launcher
    return launcher
