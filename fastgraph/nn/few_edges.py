"""Message passing on a small graph on a CPU, without sorting its edges.

Two CSRs and the general operator cost over a hundred microseconds of Python, which a simple layer
wins back only on some thousands of edges.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..backends import backward_by_reference
from ..checks import on_cpu_kernels
from ..graph import Graph
from ..graph.pattern import check_range
from ..primitive import has_gradient, primitive

# In edges or nodes, times features. Torch's ops, which hold such a tensor, get a quarter of it.
_FEW = 2**18
_SCALINGS = {"add": 0, "sum": 0, "mean": 1, "gcn": 2}  # `Scaling` in csrc/graph/graph.h


@primitive
def _edge_sum(
    kernels: Any, x: Tensor, edges: Tensor, op: str, scaling: int, own: float, transposed: bool
) -> Tensor:
    out = x.new_empty(x.shape)
    if kernels.edge_sum(x.contiguous(), edges, scaling, own, transposed, out) is False:
        check_range(edges, x.shape[0], op)
    return out


def _plain_transposed_sum(x: Tensor, edges: Tensor, scaling: int, own: float) -> Tensor:
    gcn = scaling == _SCALINGS["gcn"]
    source, target = edges[:, edges[0] != edges[1]] if gcn else edges
    counts = target.bincount(minlength=len(x)).unsqueeze(1).to(x.dtype)
    if gcn:
        scale = (counts + 1).rsqrt()
        return (x * scale).index_add(0, source, (x * scale).index_select(0, target)) * scale
    sent = x / counts.clamp_min(1) if scaling == _SCALINGS["mean"] else x
    start = own * x if own else torch.zeros_like(x)
    return start.index_add(0, source, sent.index_select(0, target))


class _EdgeSum(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, edges: Tensor, options: tuple[str, int, float]) -> Tensor:
        ctx.options = options
        ctx.save_for_backward(edges)
        return _edge_sum(x, edges, *options, False)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        (edges,), (op, scaling, own) = ctx.saved_tensors, ctx.options
        if backward_by_reference(grad):
            return _plain_transposed_sum(grad, edges, scaling, own), None, None
        return _edge_sum(grad, edges, op, scaling, own, True), None, None


class FewEdges(NamedTuple):
    """A call's features [N, F] and edges [2, E], whose indices are checked when they are used."""

    op: str
    x: Tensor
    edges: Tensor  # contiguous int64 that nobody will change, in the direction of the messages

    def aggregate(self, x: Tensor, aggr: str, own: float = 0.0) -> Tensor:
        """[N, F]: `x` reduced over each node's neighbours, plus `own` x. An empty row gives 0."""
        if aggr not in _SCALINGS:
            check_range(self.edges, len(x), self.op)
            source, target = self.edges.unbind()
            out = self.reduce(x.index_select(0, source), target, aggr)
            return out.add(x, alpha=own) if own else out
        options = (self.op, _SCALINGS[aggr], own)
        if has_gradient(x):
            return _EdgeSum.apply(x, self.edges, options)
        return _edge_sum(x, self.edges, *options, False)

    def pairs(self) -> tuple[Tensor, Tensor]:
        """[x_i, x_j - x_i] for each edge j -> i, and the i."""
        source, target = self.edges.unbind()
        try:
            own, sent = self.x.index_select(0, target), self.x.index_select(0, source)
        except (IndexError, RuntimeError):
            check_range(self.edges, len(self.x), self.op)
            raise
        return torch.cat([own, sent.sub_(own)], 1), target

    def reduce(self, messages: Tensor, target: Tensor, aggr: str) -> Tensor:
        """[N, F] from `messages` [E, F]. On a CPU, torch adds them in the order of the edges."""
        nodes = self.x.shape[0]
        start = messages.new_zeros(nodes, messages.shape[1])
        if aggr in ("max", "min"):
            # A row with edges starts as NaN: torch would give a start that ties some gradient.
            start.index_fill_(0, target, torch.nan)
            index = target.unsqueeze(1).expand_as(messages)
            return start.scatter_reduce(0, index, messages, f"a{aggr}", include_self=False)
        out = start.index_add_(0, target, messages)
        if aggr == "mean":
            return out / target.bincount(minlength=nodes).clamp_min_(1).unsqueeze(1)
        return out


def few_edges(op: str, x: Any, edges: Any, reverse: bool, sums: bool) -> FewEdges | None:
    """The call, if it is small and plain. Bad input gives None, and the longer way reports it.

    `sums` says that only sums and means of neighbours will be asked for.
    """
    if not (
        isinstance(x, Tensor)
        and on_cpu_kernels(x)
        and x.dim() == 2
        and x.dtype in (torch.float32, torch.float64)
        and x.layout == torch.strided
        and not torch.is_autocast_enabled("cpu")
        and torch._C._len_torch_dispatch_stack() == 0  # a tracer has no values to read or keep
    ):
        return None
    nodes, width = x.shape
    most = (_FEW if sums else _FEW // 4) // (width + 16)  # an index costs as much as 16 features
    if nodes > most or nodes * width == 0:
        return None
    if isinstance(edges, Graph):
        if edges.capacity > most or edges.size != (nodes, nodes) or edges.device != x.device:
            return None
        edges = edges.kept_edge_index()
    elif (
        isinstance(edges, Tensor)
        and edges.dtype == torch.int64
        and edges.layout == torch.strided
        and edges.is_cpu
        and edges.dim() == 2
        and edges.shape[0] == 2
        and edges.shape[1] <= most
    ):
        edges = edges.clone(memory_format=torch.contiguous_format)
    else:
        return None
    return FewEdges(op, x, edges.flip(0) if reverse else edges)
