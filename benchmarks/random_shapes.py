"""Cases with random shapes, to check speed on sizes that the kernels were not tuned for."""

import math
import random
from functools import partial

from benchmarks import graphs, layer_cases, topk_cases
from benchmarks.case import Case


def draw(seed: int, count: int = 3) -> list[Case]:
    """`count` cases for top-k, and as many for each of the three main layers."""
    generator = random.Random(seed)

    def size(low: int, high: int) -> int:
        return round(math.exp(generator.uniform(math.log(low), math.log(high))))

    cases = []
    for _ in range(count):
        points = size(200, 20_000)
        shape = (max(size(5000, 30_000) // points, 1), points, size(2, 400))
        metric = generator.choice(["euclidean", "cosine"])
        cases.append(topk_cases.case(shape, size(3, 64), metric, group="top-k, random shapes"))
    for layer in ("ChebConv", "GATConv", "GATv2Conv"):
        for _ in range(count):
            nodes, degree, width = size(5000, 40_000), size(6, 40), size(16, 160)
            graph = f"{nodes} nodes of degree {degree}"
            graphs.GRAPHS[graph] = partial(graphs.uniform, nodes, degree)
            many = generator.randint(2, 5) if layer == "ChebConv" else generator.randint(1, 8)
            out = size(16, 160) // (1 if layer == "ChebConv" else many)
            setting = layer_cases.Setting(layer, graph, width, out, many)
            cases.append(layer_cases.case(setting, f"{layer}, random shapes", every_peer=True))
    return cases
