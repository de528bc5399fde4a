"""The definition of a benchmark case. Each `*_cases.py` file has a list of them, called `CASES`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

# A contender is one implementation that is timed. Those whose name starts with OURS are
# fastgraph's. All others are "peers": the libraries that it is compared with.
OURS = "fastgraph"  # given a prepared Graph, if the call takes one
RAW = "fastgraph raw"  # given a new edge_index each time, so that sorting it is timed too
OURS_COMPILED = "fastgraph compiled"
EAGER, COMPILED = "PyG", "PyG compiled"

Call = Callable[[], Any]  # returns a tensor or an array, which must agree with ours


class Fresh(NamedTuple):
    """A `Call` that gets new arguments from `make` each time. `make` is not timed."""

    function: Callable[..., Any]
    make: Callable[[], Sequence[Any]]

    def __call__(self) -> Any:
        return self.function(*self.make())


def on_new_edges(function: Callable[[torch.Tensor], Any], edge_index: torch.Tensor) -> Fresh:
    """Passes a new copy of `edge_index` on each call, so that fastgraph's cache cannot help."""
    return Fresh(function, lambda: (edge_index.clone(),))


class Work(NamedTuple):
    """The minimum arithmetic and memory traffic of the direct formula, for the roofline limit."""

    flops: float
    bytes: float  # each input read once, and each output written once


class Prepared(NamedTuple):
    calls: dict[str, Callable[[], Call]]  # for each contender, a function that creates its call
    work: Work | None = None
    tolerance: float = 1e-4  # relative to the largest value
    inputs: Sequence[torch.Tensor] = ()  # excluded when counting the bytes saved for backward
    compared: dict[str, Call] | None = (
        None  # calls whose results are compared, if not the timed ones
    )


@dataclass(frozen=True)
class Case:
    group: str
    name: str
    contenders: tuple[str, ...]  # the first is ours, and the others must agree with it
    prepare: Callable[[torch.device], Prepared]
    quick: bool = False  # one of the headline cases, which the manual shows
    memory: bool = False  # also measure peak memory and the bytes saved for backward
    gpu_only: bool = False  # too large for a CPU
