"""What a benchmark case is."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

OURS = "fastgraph"  # on a prepared Graph, where the call takes one
RAW = "fastgraph raw"  # on an edge_index, so that preparing the graph counts
EAGER = "PyG"

Call = Callable[[], Any]  # returns a tensor or an array, which must agree with ours


class Work(NamedTuple):
    """What no implementation of the direct formula can avoid."""

    flops: float
    bytes: float  # each input read once, and each output written once


class Prepared(NamedTuple):
    calls: dict[str, Callable[[], Call]]  # for each contender, a function that sets its call up
    work: Work | None = None
    tolerance: float = 1e-4  # as a share of the largest value
    inputs: Sequence[torch.Tensor] = ()  # left out of the bytes kept for backward
    graph_bytes: int = 0  # both CSRs, which our backward keeps
    compared: dict[str, Call] | None = None  # what must agree, if not the timed calls' results


@dataclass(frozen=True)
class Case:
    group: str
    name: str
    contenders: tuple[str, ...]
    prepare: Callable[[torch.device], Prepared]
    quick: bool = False  # part of the two-minute run
    memory: bool = False  # also measure the peak, and the bytes kept for backward
