"""The forms that are not linear in their terms: products and activations."""

import torch
from torch import Tensor

from ..aggregate import aggregate_activation
from ..aggregate.activation_reference import activate
from .edges import SOURCE, TARGET
from .forms import Form, RowMap, Shape, Sum, Total

_MAX_HEADS = 16  # up to this many heads, one fused sum per head beats building the messages


class Product(Form):
    """The elementwise product of two forms with the same number of axes, with broadcasting."""

    def __init__(self, left: Form, right: Form) -> None:
        super().__init__(left.edges, list(map(max, left.row, right.row)), left.dtype)
        self.orders = (left, right), (right, left)  # so that a rule can try both orders

    def _build(self) -> Tensor:
        left, right = self.orders[0]
        return left.build() * right.build()

    def _total(self, reduce: str, weight: Tensor | None) -> Tensor | None:
        # A float16 sum could overflow before the target's factor scales it down.
        for factor, rest in self.orders if self.dtype != torch.float16 else ():
            if (target_part := factor.node_tensor(TARGET)) is not None and self._is_per_head(
                rest.row, weight
            ):
                return target_part * rest.total(reduce, weight)
        for factor, rest in sorted(self.orders, key=lambda pair: pair[0].row[::-1]):
            value = rest.node_tensor(SOURCE) if weight is None and factor.row == rest.row else None
            is_gate = isinstance(factor, Activated) and value is not None
            if is_gate and (gated := factor.fused(reduce, value)) is not None:  # type: ignore[attr-defined]
                return gated
            is_weight = factor.row[-1] == 1 or value is not None
            if is_weight and (out := self._weighted(rest, factor, reduce, weight)) is not None:
                return out
        return None

    def _weighted(
        self, form: Form, factor: Form, reduce: str, weight: Tensor | None
    ) -> Tensor | None:
        """Reduces `form` with `factor` as edge weights. `form` may be broadcast over the heads."""
        factors = factor.build() if weight is None else factor.build() * weight
        if not self._is_per_head(self.row, factors):
            return None
        if form.row == self.row:
            return form.total(reduce, factors)
        if isinstance(form, Sum) and form.edge is None:
            return form.reshaped(lambda x: x.expand(-1, *self.row), self.row).total(reduce, factors)
        if isinstance(form, Total) and len(self.row) == 2 and self.row[0] <= _MAX_HEADS:
            return torch.cat([form.total(reduce, head) for head in factors.split(1, 1)], 1)
        return None

    @staticmethod
    def _is_per_head(row: Shape, weight: Tensor | None) -> bool:
        """Whether `weight` varies only along leading axes of a row, as weights per head do."""
        sizes = [] if weight is None else list(weight.shape[1:])
        while sizes and sizes[-1] == 1:
            sizes.pop()
        return tuple(sizes) == row[: len(sizes)]


class Activated(Form):
    """An activation function applied to a `Sum`. `name` is as in `aggregate_activation`."""

    def __init__(self, inner: Sum, name: str, slope: float) -> None:
        super().__init__(inner.edges, inner.row, inner.dtype)
        self.inner, self.name, self.slope = inner, name, slope

    def _activate(self, x: Tensor) -> Tensor:
        return activate(x, self.name, self.slope)

    def _build(self) -> Tensor:
        if self.name == "relu" and self.inner.built is None:
            return self.inner._build().relu_()
        return self._activate(self.inner.build())

    def fused(self, reduce: str, value: Tensor | None = None) -> Tensor | None:
        """The sum or mean of this form times value[j] in one kernel, or None if not possible."""
        (source, target, edge), graph = self.inner.terms, self.edges.graph
        if source is None or self.built is not None:
            return None
        self.edges.log.fused.append(f"aggregate_activation ({self.name})")
        return aggregate_activation(
            target,
            source,
            graph,
            self.name,
            edge=edge,
            value=value,
            reduce=reduce,
            negative_slope=self.slope,
            size=graph.size[1],
        )

    def _total(self, reduce: str, weight: Tensor | None) -> Tensor | None:
        return self.fused(reduce) if weight is None else None

    def extreme(self, reduce: str) -> Tensor:
        if self.name in ("silu", "gelu") or self.slope < 0:  # only monotonic ones commute with max
            return super().extreme(reduce)
        return self._activate(self.inner.extreme(reduce))

    def reshaped(self, view: RowMap, row: Shape) -> Form:
        return Activated(self.inner.reshaped(view, row), self.name, self.slope)
