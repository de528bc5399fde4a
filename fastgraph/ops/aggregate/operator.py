"""A sparse matrix in factored form, and its products with features."""

import math
from typing import Any, NamedTuple

from torch import Tensor

from ...dispatch import accumulator, contiguous, primitive
from ...graph import Csr
from . import reference


class Operator(NamedTuple):
    """L = diag(row_scale) A diag(col_scale) + diag(diagonal), where A holds the edge weights.

    With a scale for each node, a normalised graph without weights needs no array of edge values. A
    factor of None is left out. The factors are float32, or float64 for float64 features.
    """

    pattern: Csr
    transposed: Csr | None  # needed only for a backward pass
    skip_loops: bool = False  # leave the edges i -> i out of A
    weight: Tensor | None = None  # [capacity], or [capacity, H] for H equal parts of the features
    row_scale: Tensor | None = None  # [rows]
    col_scale: Tensor | None = None  # [cols]
    diagonal: Tensor | None = None  # [rows] or [1], for a square matrix

    @property
    def factors(self) -> tuple[Tensor | None, Tensor | None, Tensor | None, Tensor | None]:
        return self[3:]

    def with_factors(
        self,
        weight: Tensor | None = None,
        row_scale: Tensor | None = None,
        col_scale: Tensor | None = None,
        diagonal: Tensor | None = None,
    ) -> "Operator":
        pattern, transposed, skip_loops = self[:3]
        return Operator(pattern, transposed, skip_loops, weight, row_scale, col_scale, diagonal)

    def t(self) -> "Operator":
        pattern, transposed, skip_loops, weight, row_scale, col_scale, diagonal = self
        assert transposed is not None
        return Operator(transposed, pattern, skip_loops, weight, col_scale, row_scale, diagonal)


def _step_flops(x: Tensor, ptr: Tensor, col: Tensor, *_: Any) -> int:
    return 2 * col.shape[0] * x.shape[1]


def _dot_flops(a: Tensor, b: Tensor, ptr: Tensor, col: Tensor, *_: Any) -> int:
    return 2 * col.shape[0] * math.prod(a.shape[1:])


@primitive(reference.step, _step_flops)
def _step(
    kernels: Any,
    x: Tensor,
    ptr: Tensor,
    col: Tensor,
    edge: Tensor,
    weight: Tensor | None,
    row_scale: Tensor | None,
    col_scale: Tensor | None,
    diagonal: Tensor | None,
    skip_loops: bool,
    alpha: float,
    plus: Tensor | None,
    minus: Tensor | None,
    center: Tensor | None,
) -> Tensor:
    out = x.new_empty(ptr.shape[0] - 1, x.shape[1])
    arrays = contiguous(weight, row_scale, col_scale, diagonal, x, plus, minus, center)
    kernels.step(ptr, col, edge, *arrays[:4], skip_loops, arrays[4], alpha, *arrays[5:], out)
    return out


@primitive(reference.edge_dot, _dot_flops)
def _edge_dot(
    kernels: Any,
    a: Tensor,
    b: Tensor,
    ptr: Tensor,
    col: Tensor,
    edge: Tensor,
    skip_loops: bool,
    weight: Tensor | None,
    best: Tensor | None,
) -> Tensor:
    out = a.new_empty((col.shape[0], *a.shape[1:-1]), dtype=accumulator(a.dtype))
    a, b, weight, best = contiguous(a, b, weight, best)
    if out.dim() == 2:
        a, b, best = a.flatten(1), b.flatten(1), None if best is None else best.flatten(1)
    kernels.edge_dot(ptr, col, edge, skip_loops, a, b, weight, best, out)
    return out


step_primitive, edge_dot_primitive = _step, _edge_dot


def step(
    op: Operator,
    x: Tensor,
    alpha: float = 1,  # an int: torch.compile fails on a float default in a backward pass
    plus: Tensor | None = None,
    minus: Tensor | None = None,
    center: Tensor | None = None,
) -> Tensor:
    """alpha L x + plus - minus, [rows, F], in one pass. The kernels give it no gradient.

    With `center` [rows, F], an edge j -> i carries x[j] - center[i].
    """
    ptr, col, edge, _ = op.pattern
    return _step(x, ptr, col, edge, *op.factors, op.skip_loops, alpha, plus, minus, center)


def edge_dot(op: Operator, a: Tensor, b: Tensor) -> Tensor:
    """<a[i], b[j]> over the last axis, for each edge j -> i, with zeros in dead and skipped slots.

    The result is [capacity] for features [nodes, C], and [capacity, H] for [nodes, H, C].
    """
    return _edge_dot(a, b, *op.pattern[:3], op.skip_loops, None, None)
