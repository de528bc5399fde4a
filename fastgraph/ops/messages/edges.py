"""The graph of one round of message passing, and the log of what was fused on it."""

from collections.abc import Callable, Sequence
from functools import cached_property

import torch
from torch import Tensor

from ...dispatch import accumulator, may_be_any
from ...dispatch.eager import fill_rows
from ...graph import Graph
from ..aggregate import aggregate_edges
from ..aggregate.edges import gather_sources

SOURCE, TARGET = 0, 1
_SAMPLE = 256  # the number of edges in `Edges.sample`


class Log:
    """What one call fused and what it had to build, for `fusion_report`."""

    def __init__(self) -> None:
        self.fused: list[str] = []  # the ops that ran in place of work on edge tensors
        self.built: list[tuple[str, tuple[int, ...]]] = []  # (the op that needed it, its shape)
        self.op = ""  # the torch op that is being handled now


class Edges:
    """The edges of one round of message passing. They are sorted into a `Graph` on first use.

    Args:
        count: The number of edges E, which is positive.
        prepare: Returns the `Graph`, without weights or padding, or None if the edges are invalid.
        indices: The source indices [E] and target indices [E], if the user's code has access to
            them. Gathers and scatters by these tensors are recognised.
    """

    def __init__(
        self, count: int, prepare: Callable[[], Graph | None], indices: Sequence[Tensor] = ()
    ) -> None:
        self.count, self.indices, self._prepare = count, indices, prepare
        self.recording = torch.is_grad_enabled()
        self.log = Log()
        self.copies: dict[int, Tensor] = {}  # the cache of `snapshot`

    @cached_property
    def checked(self) -> Graph | None:
        """The graph, or None if the edges are invalid."""
        return self._prepare()

    @property
    def graph(self) -> Graph:
        assert self.checked is not None
        return self.checked

    def side_of(self, index: object, axis: int = 0) -> int | None:
        """SOURCE or TARGET if `index` is that index tensor, and otherwise None.

        The edges must lie along `axis`, and `index` may be broadcast along the other axes.
        """
        if not (self.indices and type(index) is Tensor and index.dtype == self.indices[0].dtype):
            return None
        if index.layout != torch.strided or axis >= index.dim() or index.shape[axis] != self.count:
            return None
        steps = zip(index.shape, index.stride(), strict=True)
        if any(size > 1 and stride and d != axis for d, (size, stride) in enumerate(steps)):
            return None
        for side, known in enumerate(self.indices):
            if index.data_ptr() == known.data_ptr() and index.stride(axis) == known.stride(0):
                return side
        return None

    def forget_indices_in(self, changed: Tensor) -> None:
        """Stops recognising the indices if `changed`, which is about to be written, holds them."""
        memory = changed.untyped_storage().data_ptr()
        if any(memory == index.untyped_storage().data_ptr() for index in self.indices):
            _, self.indices = self.checked, ()  # sort the edges while they are still unchanged

    def snapshot(self, x: Tensor) -> Tensor:
        """A copy of an operand, since the user may modify it before a deferred result is built."""
        if id(x) not in self.copies:
            self.copies[id(x)] = x.clone()
        return self.copies[id(x)]

    @cached_property
    def _reversed(self) -> Graph:
        return self.graph.t()

    def gather(self, x: Tensor, side: int) -> Tensor:
        """Returns [E, ...]: the row of `x` at the source or at the target of each edge."""
        return gather_sources(x, self.graph if side == SOURCE else self._reversed)

    def degrees(self, side: int) -> Tensor:
        """Returns int32 [nodes]: each source's out-degree, or each target's in-degree."""
        return (self.graph.transposed() if side == SOURCE else self.graph.incoming).ptr.diff()

    def isolated(self, side: int) -> Tensor | None:
        """A mask [nodes] of the nodes with no edges on this side, or None if there are none."""
        isolated = self.degrees(side) == 0
        return isolated if may_be_any(isolated) else None

    def replace_isolated(self, x: Tensor, side: int) -> Tensor:
        """Returns `x`, with each isolated node given the row of a node that has edges.

        Fused ops run on all nodes, including those that the original ops never read. Without this,
        a NaN computed from such a row, as by log(0), would reach the gradients.
        """
        isolated = self.isolated(side) if side == TARGET or self.recording else None
        if isolated is None:
            return x
        out = x.clone()  # the replaced rows get a zero gradient, so autograd need not see the write
        rows = out.detach()
        fill_rows(rows, isolated, rows.index_select(0, isolated.byte().argmin().view(1)))
        return out

    def zero_isolated(self, out: Tensor) -> Tensor:
        """`out` [targets, ...], with 0 for the targets that no edge reaches."""
        isolated = self.isolated(TARGET)
        return out if isolated is None else out.masked_fill(as_rows(isolated, out.dim()), 0)

    def total_weight(self, weight: Tensor | None, reduce: str, like: Tensor) -> Tensor:
        """The sum or mean of each target's edge weights (1 by default), broadcastable to `like`."""
        if weight is not None:
            return aggregate_edges(weight, self.graph, reduce)
        counts = self.degrees(TARGET)
        counts = counts.clamp_max(1) if reduce == "mean" else counts
        return as_rows(counts.to(accumulator(like.dtype)), like.dim())

    @cached_property
    def sample(self) -> tuple[Tensor, Tensor]:
        """The sources and targets of a fixed sample of edges, spread over the whole graph."""
        ptr, col = self.graph.incoming.ptr, self.graph.incoming.col
        size = min(self.count, _SAMPLE)
        # Steps of the golden ratio: a regular stride could hit only the first edge of each node.
        steps = torch.arange(size, device="cpu", dtype=torch.float64) * 0.6180339887498949
        slots = (steps.frac() * self.count).to(col.device, torch.int32)
        return col[slots], torch.searchsorted(ptr, slots, right=True) - 1


def as_rows(values: Tensor, dims: int) -> Tensor:
    """Reshapes [N] to [N, 1, ...], with `dims` axes in all."""
    return values.view(-1, *[1] * (dims - 1))
