"""The sparse primitives in plain torch. `csrc/sparse/sparse.h` says what each computes."""

import torch
from torch import Tensor

from ..backends import exporting
from ..graph import Coo


def _wide(x: Tensor) -> Tensor:
    """`x` in float64: added one by one, a hub's terms lose digits that partial sums would keep."""
    has_double = (x.is_cpu or x.is_cuda) and not exporting()
    return x.double() if has_double and x.is_floating_point() else x


def gather(x: Tensor, index: Tensor) -> Tensor:
    """`x[index]`, with zeros for a dead slot, which points one past the end."""
    padded = torch.cat([x, x.new_zeros(1, *x.shape[1:])])
    return (_wide(padded) if x.requires_grad else padded).index_select(0, index).to(x.dtype)


def _spread(index: Tensor, values: Tensor) -> Tensor:
    return index.view(-1, *[1] * (values.dim() - 1)).expand_as(values)


def sum_rows(values: Tensor, row: Tensor, rows: int) -> Tensor:
    """The sum of each row's `values` [capacity, ...]."""
    terms = _wide(values)
    out = terms.new_zeros(rows + 1, *values.shape[1:])
    return out.scatter_add(0, _spread(row, values), terms)[:rows].to(values.dtype)


def max_rows(values: Tensor, row: Tensor, rows: int) -> Tensor:
    """The maximum of each row's `values` [capacity, ...], and -inf for an empty row."""
    out = values.new_full((rows + 1, *values.shape[1:]), -torch.inf)
    return out.scatter_reduce(0, _spread(row, values), values, "amax")[:rows]


def step(
    edges: Coo,
    weight: Tensor | None,
    row_scale: Tensor | None,
    col_scale: Tensor | None,
    diagonal: Tensor | None,
    skip_loops: bool,
    x: Tensor,
    alpha: float,
    plus: Tensor | None,
    minus: Tensor | None,
    center: Tensor | None,
) -> Tensor:
    dtype, x = x.dtype, x.to(torch.promote_types(x.dtype, torch.float32))
    message = gather(x, edges.col)
    if center is not None:
        message = message - gather(center, edges.row)
    if col_scale is not None:
        message = message * gather(col_scale, edges.col)[:, None]
    if weight is not None:
        message = message * weight[:, None]
    row = torch.where(edges.row == edges.col, edges.rows, edges.row) if skip_loops else edges.row
    out = sum_rows(message, row, edges.rows)
    if row_scale is not None:
        out = out * row_scale[:, None]
    if diagonal is not None:
        out = out + diagonal[:, None] * x
    out = alpha * out
    if plus is not None:
        out = out + plus
    if minus is not None:
        out = out - minus
    return out.to(dtype)


def edge_dot(edges: Coo, skip_loops: bool, a: Tensor, b: Tensor) -> Tensor:
    dtype = torch.promote_types(a.dtype, torch.float32)
    out = (gather(a.to(dtype), edges.row) * gather(b.to(dtype), edges.col)).sum(1)
    return out.masked_fill(edges.row == edges.col, 0) if skip_loops else out


def row_max(edges: Coo, x: Tensor) -> Tensor:
    count = sum_rows(torch.ones_like(edges.row), edges.row, edges.rows)
    out = max_rows(gather(x, edges.col), edges.row, edges.rows)
    return out.masked_fill(count[:, None] == 0, 0)
