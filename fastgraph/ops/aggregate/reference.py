"""The sparse primitives in plain torch. `csrc/aggregate/aggregate.h` says what each computes."""

from typing import Any

import torch
from torch import Tensor

from ...dispatch import accumulator, double_if_supported
from ...graph import Csr


def gather(x: Tensor, index: Tensor) -> Tensor:
    """`x[index]`, with zeros for a dead slot, which points one past the end."""
    padded = torch.cat([x, x.new_zeros(1, *x.shape[1:])])
    if x.requires_grad:  # the gradient of a gather is a long sequential sum
        padded = double_if_supported(padded)
    return padded.index_select(0, index).to(x.dtype)


def _spread(index: Tensor, values: Tensor) -> Tensor:
    return index.view(-1, *[1] * (values.dim() - 1)).expand_as(values)


def sum_rows(values: Tensor, row: Tensor, rows: int) -> Tensor:
    """The sum of each row's `values` [capacity, ...]."""
    terms = double_if_supported(values)
    out = terms.new_zeros(rows + 1, *values.shape[1:])
    return out.scatter_add(0, _spread(row, values), terms)[:rows].to(values.dtype)


def max_rows(values: Tensor, row: Tensor, rows: int) -> Tensor:
    """The maximum of each row's `values` [capacity, ...], and -inf for an empty row."""
    out = values.new_full((rows + 1, *values.shape[1:]), -torch.inf)
    return out.scatter_reduce(0, _spread(row, values), values, "amax")[:rows]


def by_head(x: Tensor, weight: Tensor | None) -> Tensor:
    """`x` [rows, F] as [rows, H, F / H] if `weight` is [capacity, H], and otherwise as it is."""
    if weight is None or weight.dim() == 1:
        return x
    return x.reshape(x.shape[0], weight.shape[1], x.shape[1] // max(weight.shape[1], 1))


def _weighted(x: Tensor, weight: Tensor | None) -> Tensor:
    """`x` [capacity, F] times `weight`, [capacity] or [capacity, H]."""
    return x if weight is None else (by_head(x, weight) * weight.unsqueeze(-1)).reshape(x.shape)


def step(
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
    edges = Csr(ptr, col, edge, x.shape[0]).coo()
    dtype, x = x.dtype, x.to(torch.promote_types(x.dtype, torch.float32))
    message = gather(x, edges.col)
    if center is not None:
        message = message - gather(center, edges.row)
    if col_scale is not None:
        message = message * gather(col_scale, edges.col)[:, None]
    message = _weighted(message, weight)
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


def recurrence(x: Tensor, *arguments: Any) -> list[Tensor]:
    """`arguments` are those of `step` from `ptr` to `skip_loops`, then the alphas and addends."""
    ptr, col, edge, weight, row_scale, col_scale, diagonal, skip_loops, alphas, addends = arguments
    matrix, terms = (ptr, col, edge, weight, row_scale, col_scale, diagonal, skip_loops), [None, x]
    for alpha, plus in zip(alphas, addends, strict=True):
        terms.append(step(terms[-1], *matrix, alpha, plus, terms[-2], None))  # type: ignore[arg-type]
    return terms[2:]  # type: ignore[return-value]


def edge_dot(
    a: Tensor,
    b: Tensor,
    ptr: Tensor,
    col: Tensor,
    edge: Tensor,
    skip_loops: bool,
    weight: Tensor | None,
    best: Tensor | None,
) -> Tensor:
    edges, dtype = Csr(ptr, col, edge, b.shape[0]).coo(), accumulator(a.dtype)
    own, other = gather(a.to(dtype), edges.row), gather(b.to(dtype), edges.col)
    if weight is not None and best is not None:
        won = weight.unsqueeze(-1) * other == gather(best, edges.row)
        own, other = torch.where(won, own, 0), torch.where(won, other, 0)
    out = (own * other).sum(-1)
    return out.masked_fill(_spread(edges.row == edges.col, out), 0) if skip_loops else out


def edge_add(
    own: Tensor,
    other: Tensor | None,
    per_edge: Tensor | None,
    best: Tensor | None,
    ptr: Tensor,
    col: Tensor,
    edge: Tensor,
    padded: bool,
) -> Tensor:
    edges = Csr(ptr, col, edge, 0 if other is None else other.shape[0]).coo()
    out = gather(own.to(accumulator(own.dtype)), edges.row)
    if other is not None:
        out = out + gather(other, edges.col)
    if best is not None and per_edge is not None:
        out = torch.where(gather(best, edges.row) == per_edge, out, 0)
    elif per_edge is not None:
        out = (out + per_edge).masked_fill((edges.row == edges.rows)[:, None], 0)
    return out.to(own.dtype)


def _slots(ptr: Tensor, col: Tensor, cols: int) -> tuple[Tensor, Tensor, int]:
    """Each slot's row and column, one past the last for a dead slot, and the number of rows."""
    pattern = Csr(ptr, col, col, cols)
    row = pattern.slot_rows()
    return row, torch.where(row < pattern.rows, col.long(), cols), pattern.rows


def row_max(
    x: Tensor,
    weight: Tensor | None,
    ptr: Tensor,
    col: Tensor,
    edge: Tensor,
    smallest: bool,
    count_ties: bool,
) -> tuple[Tensor, Tensor]:
    row, col, rows = _slots(ptr, col, x.shape[0])
    sent = _weighted(gather(x, col), None if weight is None else weight.index_select(0, edge))
    out = -max_rows(-sent, row, rows) if smallest else max_rows(sent, row, rows)
    out, dtype = out.masked_fill((ptr[1:] == ptr[:-1])[:, None], 0), accumulator(x.dtype)
    if not count_ties:
        return out, out.new_zeros(0, dtype=dtype)
    return out, sum_rows((sent == gather(out.detach(), row)).to(dtype), row, rows).clamp_min(1)


def row_max_backward(
    x: Tensor,
    weight: Tensor | None,
    ptr: Tensor,
    col: Tensor,
    edge: Tensor,
    out: Tensor,
    share: Tensor,
) -> Tensor:
    row, col, rows = _slots(ptr, col, out.shape[0])
    weight = None if weight is None else weight.index_select(0, edge)
    won = _weighted(gather(x.detach(), row), weight) == gather(out.detach(), col)
    terms = torch.where(won, _weighted(gather(share, col), weight), 0)
    return sum_rows(terms, row, rows).to(x.dtype)
