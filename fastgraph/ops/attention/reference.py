"""Attention in plain torch. `csrc/attention/attention.h` says what it computes."""

import torch
from torch import Tensor
from torch.nn.functional import leaky_relu

from ...dispatch import accumulator, smaller
from ...graph import Coo
from ..aggregate.reference import gather, max_rows, sum_rows
from .terms import HEAD_STRIDE, MIX_A, MIX_B, Options, Terms, dropout_boost, dropout_threshold

_LOW_32 = 0xFFFFFFFF


def _mix(x: Tensor) -> Tensor:
    x = ((x ^ (x >> 16)) * MIX_A) & _LOW_32
    x = ((x ^ (x >> 15)) * MIX_B) & _LOW_32
    return x ^ (x >> 16)


def kept(seed: Tensor, slots: int, heads: int, dropout: float) -> Tensor:
    """Dropout's mask [slots, heads], true where a weight is kept. It hashes (seed, slot, head)."""
    slot = torch.arange(slots, device=seed.device)[:, None]
    head = torch.arange(heads, device=seed.device)
    bits = _mix((_mix(slot ^ seed[0].long()) + seed[1].long() + head * HEAD_STRIDE) & _LOW_32)
    return (bits >> 8) >= dropout_threshold(dropout)


def with_loops(edges: Coo) -> Coo:
    """Turns existing self loops into padding, and appends min(rows, cols) new self loops."""
    own = edges.row == edges.col
    loop = torch.arange(smaller(edges.rows, edges.cols), device=own.device)
    row = torch.cat([torch.where(own, edges.rows, edges.row), loop])
    col = torch.cat([torch.where(own, edges.cols, edges.col), loop])
    return Coo(row, col, edges.rows, edges.cols)


def _plus_edges(sent: Tensor, added: Tensor | None, row: Tensor, rows: int) -> Tensor:
    """Returns `sent + added`, ignoring the padding slots of `added`, which may hold any value."""
    if added is None:
        return sent
    return sent + torch.where((row < rows).view(-1, *[1] * (added.dim() - 1)), added, 0)


def _logits(edges: Coo, terms: Terms, sent: Tensor, options: Options) -> Tensor:
    """Returns the logits [slots, H]. `sent` is value[j] for each edge."""
    row, col, rows, _ = edges
    if terms.query is None:
        logit = sent.new_zeros(sent.shape[:2])
        if terms.source is not None and terms.target is not None:
            logit = gather(terms.source, col) + gather(terms.target, row)
        return leaky_relu(_plus_edges(logit, terms.edge, row, rows), options.negative_slope)
    query = gather(terms.query.to(sent.dtype), row)
    key = sent if terms.key is None else gather(terms.key.to(sent.dtype), col)
    key = _plus_edges(key, terms.edge_key, row, rows)
    if terms.att is None:
        return (query * key).sum(-1) * options.scale
    return (leaky_relu(query + key, options.negative_slope) * terms.att).sum(-1)


def softmax(logit: Tensor, row: Tensor, rows: int) -> Tensor:
    """The softmax of `logit` [slots, H] over each row. It is 0 if all the row's logits are -inf."""
    peak = max_rows(logit.detach(), row, rows).clamp_min(torch.finfo(logit.dtype).min)
    weight = torch.where((row < rows)[:, None], (logit - gather(peak, row)).exp(), 0)
    total = gather(sum_rows(weight, row, rows), row)
    return weight / total.masked_fill(total == 0, 1)


def attention(
    edges: Coo, terms: Terms, seed: Tensor | None, options: Options
) -> tuple[Tensor, Tensor]:
    """Returns the weighted sums [targets, H, C] and the weights [slots, H].

    As in PyG, dot-product attention returns its weights before dropout, and GAT's after.
    """
    edges = with_loops(edges) if options.self_loops else edges
    row, col, rows, _ = edges
    sent = gather(terms.value.to(accumulator(terms.value.dtype)), col)
    weight = before_dropout = softmax(_logits(edges, terms, sent, options), row, rows)
    if seed is not None:
        boost = dropout_boost(options.dropout)
        weight = weight * kept(seed, weight.shape[0], weight.shape[1], options.dropout) * boost
    out = sum_rows(weight[..., None] * _plus_edges(sent, terms.edge_value, row, rows), row, rows)
    return out.to(terms.value.dtype), weight if terms.key is None else before_dropout
