"""The sums of an activation in plain torch. `csrc/aggregate/aggregate.h` says what they compute."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from ...dispatch import accumulator
from ...graph import Coo, Csr
from .reference import gather, sum_rows

# In the order of `Activation` in aggregate.h.
ACTIVATIONS = ("relu", "leaky_relu", "sigmoid", "tanh", "silu", "gelu", "softplus")


def activate(z: Tensor, name: str, negative_slope: float) -> Tensor:
    if name == "leaky_relu":
        return functional.leaky_relu(z, negative_slope)
    return getattr(functional, name)(z)


def derivative(z: Tensor, name: str, negative_slope: float) -> Tensor:
    if name in ("relu", "leaky_relu"):
        return torch.ones_like(z).masked_fill(z <= 0, 0 if name == "relu" else negative_slope)
    if name == "tanh":
        return 1 - z.tanh().square()
    if name == "gelu":
        density = torch.exp(-z * z / 2) / math.sqrt(2 * math.pi)
        return torch.erfc(-z / math.sqrt(2)) / 2 + z * density
    sigmoid = z.sigmoid()
    if name == "softplus":
        return sigmoid.masked_fill(z > 20, 1)  # torch's softplus is the identity above 20
    return sigmoid * (1 - sigmoid) if name == "sigmoid" else sigmoid * (1 + z * (1 - sigmoid))


def _arguments(
    source: Tensor, target: Tensor | None, per_edge: Tensor | None, edges: Coo
) -> Tensor:
    """[capacity, F]: the activation's input for each edge."""
    z = gather(source.to(accumulator(source.dtype)), edges.col)
    z = z if target is None else z + gather(target, edges.row)
    return z if per_edge is None else z + per_edge


def activation_sum(
    source: Tensor,
    target: Tensor | None,
    per_edge: Tensor | None,
    value: Tensor | None,
    scale: Tensor | None,
    ptr: Tensor,
    col: Tensor,
    edge: Tensor,
    activation: str,
    negative_slope: float,
    with_derivatives: bool,
) -> tuple[Tensor, Tensor]:
    edges = Csr(ptr, col, edge, source.shape[0]).coo()
    z = _arguments(source, target, per_edge, edges)

    def total(terms: Tensor) -> Tensor:
        terms = terms if value is None else terms * gather(value, edges.col)
        out = sum_rows(terms, edges.row, edges.rows)
        return (out if scale is None else out * scale[:, None]).to(source.dtype)

    out = total(activate(z, activation, negative_slope))
    if not with_derivatives:
        return out, out.new_zeros(0)
    return out, total(derivative(z, activation, negative_slope))


def activation_sum_backward(
    source: Tensor,
    target: Tensor | None,
    per_edge: Tensor | None,
    value: Tensor | None,
    scale: Tensor | None,
    grad: Tensor,
    ptr: Tensor,
    col: Tensor,
    edge: Tensor,
    activation: str,
    negative_slope: float,
    needed: list[bool],
) -> tuple[Tensor, Tensor, Tensor]:
    senders, receivers, sources, targets = Csr(ptr, col, edge, grad.shape[0]).coo()
    z = _arguments(source, target, per_edge, Coo(receivers, senders, targets, sources))
    received = gather(grad if scale is None else grad * scale[:, None], receivers)
    terms = derivative(z, activation, negative_slope) * received
    terms = terms if value is None else terms * gather(value, senders)
    sent = activate(z, activation, negative_slope) * received if needed[2] else None
    return (
        sum_rows(terms, senders, sources).to(source.dtype) if needed[0] else source.new_zeros(0),
        terms.to(source.dtype) if needed[1] else source.new_zeros(0),
        source.new_zeros(0) if sent is None else sum_rows(sent, senders, sources).to(source.dtype),
    )
