"""Forms: symbolic expressions for tensors with a row per edge, written in terms of node tensors.

Every form can build its [E, ...] tensor. Most can also reduce themselves to the target nodes
without building it. Forms are immutable, and hold only tensors that the user's code cannot modify.
As everywhere, edge e goes from source j to target i.
"""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from ...dispatch import can_wait
from ..aggregate import aggregate, aggregate_edges, edge_add
from .edges import SOURCE, TARGET, Edges

Shape = tuple[int, ...]
RowMap = Callable[[Tensor], Tensor]

# When two terms nearly cancel, as in x[j] - x[i] between close points, projecting or summing them
# separately amplifies rounding errors. They are kept separate only if the terms are at most this
# many times larger than their sum. Otherwise they are added on each edge first.
MAX_CANCELLATION = {torch.float32: 256, torch.float64: 1024}


class Form:
    """An expression for a tensor of shape [E, *row]. `built` caches that tensor."""

    axis = 0  # the axis of the edges in the tensor that the user's code sees

    def __init__(self, edges: Edges, row: Sequence[int], dtype: torch.dtype) -> None:
        self.edges, self.row, self.dtype = edges, tuple(row), dtype
        self.shape: Shape = (edges.count, *row)
        self.built: Tensor | None = None

    def _build(self) -> Tensor:
        raise NotImplementedError

    def build(self) -> Tensor:
        if self.built is not None:
            return self.built
        out = self._build()
        log = self.edges.log
        if log.built[-1:] != [(log.op, self.shape)]:  # report a tensor once, not once per subterm
            log.built.append((log.op, self.shape))
        # A tensor built under `no_grad` is not cached, since a later use may need its gradient.
        if out.requires_grad or not self.edges.recording:
            self.built = out
        return out

    def _total(self, reduce: str, weight: Tensor | None) -> Tensor | None:
        """The fused version of `total`, or None if this form has none for these arguments."""
        return None

    def total(self, reduce: str, weight: Tensor | None = None) -> Tensor:
        """The "sum" or "mean" over each target's edges, each times `weight` if that is given.

        `weight` is [E, 1, ...], or [E, H, 1, ...] for a weight per head.
        """
        out = self._total(reduce, weight) if self.built is None else None
        if out is not None:
            return out.to(self.dtype)
        messages = self.build() if weight is None else self.build() * weight
        return aggregate_edges(messages, self.edges.graph, reduce)

    def extreme(self, reduce: str) -> Tensor:
        """The "max" or "min" over each target's edges. Undefined for a target with no edges."""
        return aggregate_edges(self.build(), self.edges.graph, reduce)

    def reshaped(self, view: RowMap, row: Shape) -> "Form":
        """Applies `view`, which only rearranges or selects within each row, to give shape `row`."""
        return Affine(self, row, view)

    def as_sum(self) -> "Sum":
        return Sum(self.edges, edge=self.build())

    def node_tensor(self, side: int) -> Tensor | None:
        """If this form is exactly x[j] (for SOURCE) or x[i] (for TARGET), returns x. Else None."""
        return None


class Sum(Form):
    """source[j] + target[i] + edge[e]. Up to two of the terms may be None.

    `safe` means that source and target are known not to cancel (see `MAX_CANCELLATION`).
    `opposite` means that target equals -source, as in x_j - x_i.
    """

    def __init__(
        self,
        edges: Edges,
        source: Tensor | None = None,
        target: Tensor | None = None,
        edge: Tensor | None = None,
        safe: bool = True,
        opposite: bool = False,
    ) -> None:
        self.source, self.target, self.edge = self.terms = source, target, edge
        present = next(term for term in self.terms if term is not None)
        super().__init__(edges, present.shape[1:], present.dtype)
        self.safe, self.opposite = safe or source is None or target is None, opposite
        self.on_nodes = source is not None or target is not None
        self.built = None if self.on_nodes else edge

    def node_tensor(self, side: int) -> Tensor | None:
        return self.terms[side] if self.edge is None and self.terms[1 - side] is None else None

    def map(self, function: RowMap, safe: bool = True, opposite: bool = False) -> "Sum":
        source, target, edge = (t if t is None else function(t) for t in self.terms)
        return Sum(self.edges, source, target, edge, safe, opposite)

    def reshaped(self, view: RowMap, row: Shape) -> "Sum":
        return self.map(view, self.safe, self.opposite)

    def as_sum(self) -> "Sum":
        return self

    def separable(self) -> "Sum":
        """An equal `Sum` whose terms can be processed separately without losing accuracy."""
        return self if self.safe else self._centred

    @cached_property
    def _centred(self) -> "Sum":
        """Estimates the cancellation on a sample of edges, and avoids it if it is too large.

        Moving a common offset from the source to the target is often enough. If it is not, the sum
        is built on the edges.
        """
        source, target, edge = self.terms
        assert source is not None and target is not None
        if self.dtype in MAX_CANCELLATION and can_wait(source):
            senders, receivers = self.edges.sample
            sent = source.detach()[senders]
            gaps = (sent + target.detach()[receivers]).abs()
            # One median per feature, so that a large feature or a long edge cannot mask the others.
            typical = gaps.masked_fill(gaps == 0, torch.nan).nanmedian(0).values
            typical = torch.where(typical.isnan(), typical.nanmedian(), typical)
            limit = MAX_CANCELLATION[self.dtype] * typical
            if _within(source, limit):
                return Sum(self.edges, source, target, edge, True, self.opposite)
            centre = sent.median(0).values
            if _within(moved := source - centre, limit):
                return Sum(self.edges, moved, target + centre, edge, True, self.opposite)
        return Sum(self.edges, edge=self.build())

    def _build(self) -> Tensor:
        source, target, edge = self.terms
        if source is not None and target is not None:
            return edge_add(target, source, self.edges.graph, edge)
        side = TARGET if source is None else SOURCE
        out = self.edges.gather(self.terms[side], side)  # type: ignore[arg-type]
        return out if edge is None else out + edge

    def _total(self, reduce: str, weight: Tensor | None) -> Tensor | None:
        if not self.safe:
            return self.separable().total(reduce, weight)
        if self.source is None or self.target is None:
            return self._total_by_terms(reduce, weight)[0]
        if not can_wait(self.source):
            return None
        # If a row of the result is far smaller than its terms, it is mostly rounding error, and the
        # true value may be exactly 0. The caller then sums on the edges instead.
        out, target_part = self._total_by_terms(reduce, weight)
        size, terms = (
            x.detach().abs().reshape(len(x), -1).amax(1).float() for x in (out, target_part)
        )
        accurate = size * MAX_CANCELLATION.get(self.dtype, 4) >= terms
        return out if (accurate & size.isfinite()).all() else None

    def _total_by_terms(self, reduce: str, weight: Tensor | None) -> tuple[Any, Any]:
        """Reduces each term separately. Returns the total, and the target term's part of it."""
        (source, target, edge), edges, out, target_part = self.terms, self.edges, None, None
        if edge is not None:
            out = Sum(edges, edge=edge).total(reduce, weight)
        if target is not None:
            target_part = target * edges.total_weight(weight, reduce, target)
            out = target_part if out is None else out + target_part
        if source is None:
            return out, target_part
        edges.log.fused.append("aggregate" if weight is None else "weighted aggregate")
        if weight is None or weight.numel() == edges.count:
            flat = None if weight is None else weight.reshape(-1)
            return aggregate(source, edges.graph, reduce, flat, plus=out), target_part
        by_head = weight.reshape(edges.count, -1)
        heads = source.reshape(source.shape[0], by_head.shape[1], -1)
        sent = aggregate(heads, edges.graph, reduce, by_head).view(-1, *self.row)
        return sent if out is None else sent + out, target_part

    def extreme(self, reduce: str) -> Tensor:
        source, target, edge = self.terms
        if edge is not None:
            return super().extreme(reduce)
        self.edges.log.fused.append(f"aggregate by {reduce}")
        if source is None:
            return target.clone()  # type: ignore[union-attr]
        return aggregate(source, self.edges.graph, reduce, plus=target)


def _within(x: Tensor, limit: Tensor) -> bool:
    """Whether every feature's `limit` is finite, and no row of `x` exceeds it in magnitude."""
    return bool(((x.detach().abs().amax(0) <= limit) & limit.isfinite()).all())


class Total(Form):
    """The sum of several forms of one shape."""

    def __init__(self, *parts: Form) -> None:
        super().__init__(parts[0].edges, parts[0].row, parts[0].dtype)
        self.parts = parts

    def _build(self) -> Tensor:
        flat = self.as_sum()
        return flat._build() if flat.on_nodes else flat.build()

    def as_sum(self) -> Sum:
        return merge([part.as_sum() for part in self.parts])

    def _total(self, reduce: str, weight: Tensor | None) -> Tensor:
        first, *rest = (part.total(reduce, weight) for part in self.parts)
        return sum(rest, first)

    def reshaped(self, view: RowMap, row: Shape) -> Form:
        return Total(*(part.reshaped(view, row) for part in self.parts))


def merge(parts: Sequence[Sum]) -> Sum:
    """Adds `Sum`s of the same shape, term by term."""
    parts = [part.separable() for part in parts]
    columns = ([t for t in column if t is not None] for column in zip(*(p.terms for p in parts)))  # noqa: B905
    source, target, edge = (sum(found[1:], found[0]) if found else None for found in columns)
    return Sum(parts[0].edges, source, target, edge, safe=sum(p.on_nodes for p in parts) < 2)


class Cat(Form):
    """The concatenation of forms along the last axis."""

    def __init__(self, *parts: Form) -> None:
        row = (*parts[0].row[:-1], sum(part.row[-1] for part in parts))
        super().__init__(parts[0].edges, row, parts[0].dtype)
        self.parts = parts

    def _build(self) -> Tensor:
        return torch.cat([part.build() for part in self.parts], -1)

    def _total(self, reduce: str, weight: Tensor | None) -> Tensor | None:
        if weight is not None and weight.shape[-1] > 1:
            return None
        return torch.cat([part.total(reduce, weight) for part in self.parts], -1)

    def extreme(self, reduce: str) -> Tensor:
        return torch.cat([part.extreme(reduce) for part in self.parts], -1)


class Affine(Form):
    """linear(inner[e]) + bias. Being linear, the map can be applied after a sum over edges.

    `with_bias`, if given, computes `linear(x) + bias` in one faster call.
    """

    def __init__(
        self,
        inner: Form,
        row: Sequence[int],
        linear: RowMap,
        bias: Tensor | None = None,
        with_bias: RowMap | None = None,
    ) -> None:
        super().__init__(inner.edges, row, inner.dtype)
        self.inner, self.linear, self.bias, self.with_bias = inner, linear, bias, with_bias

    def _build(self) -> Tensor:
        out = (self.with_bias or self.linear)(self.inner.build())
        return out if self.with_bias or self.bias is None else out + self.bias

    def _total(self, reduce: str, weight: Tensor | None) -> Tensor | None:
        if weight is not None and weight.numel() > self.edges.count:
            return None
        if self.dtype == torch.float16:  # the sum could overflow before the map scales it down
            return None
        inside = None if weight is None else weight.reshape(-1, *[1] * len(self.inner.row))
        out = self.linear(self.inner.total(reduce, inside))
        if self.bias is None:
            return out
        return torch.addcmul(out, self.edges.total_weight(weight, reduce, out), self.bias)


class Lookup(Form):
    """table[edge_type[e]]: one matrix for each edge, looked up by the edge's type."""

    def __init__(self, edges: Edges, table: Tensor, edge_type: Tensor) -> None:
        super().__init__(edges, table.shape[1:], table.dtype)
        self.table, self.edge_type = table, edge_type

    def _build(self) -> Tensor:
        return self.table.index_select(0, self.edge_type)


class MovedAxis(Form):
    """A form whose edge axis is not the first, as in [B, E, F]."""

    def __init__(self, inner: Form, axis: int) -> None:
        super().__init__(inner.edges, inner.row, inner.dtype)
        self.inner, self.axis = inner, axis
        self.shape = (*inner.row[:axis], inner.edges.count, *inner.row[axis:])

    def build(self) -> Tensor:
        return self.inner.build().movedim(0, self.axis)


def reduced(form: Form, reduce: str) -> Tensor:
    """The sum, mean, maximum or minimum of each target's messages, or 0 if it has none."""
    if isinstance(form, MovedAxis):
        return reduced(form.inner, reduce).movedim(0, form.axis)
    if reduce in ("max", "min"):
        # For x[j] alone, `aggregate` already gives 0 where there are no edges.
        zero_already = form.node_tensor(SOURCE) is not None
        out = form.extreme(reduce)
        return out if zero_already else form.edges.zero_isolated(out)
    return form.total(reduce)
