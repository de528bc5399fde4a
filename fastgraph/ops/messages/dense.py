"""The rules for linear layers and matrix products. See `rules.py` for what a rule is."""

from functools import partial

import torch
from torch import Tensor

from ...dispatch.precision import is_autocast
from ..dense import linear, linear_sum
from .edges import SOURCE, TARGET
from .forms import Affine, Cat, Form, Lookup, Sum, Total
from .nonlinear import Product
from .rules import cast


def matmul(x: Form | Tensor, matrix: Form | Tensor) -> Form | None:
    if isinstance(x, Form) and isinstance(matrix, Affine):
        return _by_edge_matrices(x, matrix)
    if isinstance(x, Form) and isinstance(matrix, Lookup):
        return _by_edge_type(x, matrix)
    if not isinstance(x, Form) or not isinstance(matrix, Tensor) or matrix.dim() != 2:
        return None
    return project(x, x.edges.snapshot(matrix).t())


def batched_matmul(x: Form | Tensor, matrices: Form | Tensor) -> Form | None:
    return matmul(x, matrices) if isinstance(matrices, Form) else None


def _by_edge_type(x: Form, matrices: Lookup) -> Form | None:
    """x[j] or x[i], of shape [1, F], times the matrix of the edge's type, as in `RGATConv`.

    Every node is multiplied by every type's matrix, and each edge then selects its product.
    """
    edges, (types, inputs, outputs) = x.edges, matrices.table.shape
    for side in (SOURCE, TARGET):
        rows = x.node_tensor(side)
        if rows is None or x.row != (1, inputs) or x.dtype != matrices.dtype or not edges.indices:
            continue
        if len(rows) * types > edges.count * inputs // 8:  # a product per edge is as fast
            continue
        edges.log.fused.append("linear on nodes, for each edge type")
        products = linear(rows.flatten(1), matrices.table.transpose(1, 2).flatten(0, 1))
        chosen = edges.indices[side].long() * types + matrices.edge_type
        return Sum(edges, edge=products.view(-1, 1, outputs).index_select(0, chosen))
    return None


def _by_edge_matrices(x: Form, matrices: Affine) -> Form | None:
    """x[j] [1, F] times a matrix [F, out] that is a linear function of K edge features h.

    This is the message of `NNConv`. The matrix equals fixed + Σₖ h[k] basis[k], so the sum of the
    messages needs only K weighted sums of x[j], and no matrix per edge.
    """
    source, steps = x.node_tensor(SOURCE), [matrices]
    while isinstance(steps[0].inner, Affine):
        steps.insert(0, steps[0].inner)
    edge_features = steps[0].inner
    if source is None or len(matrices.row) != 2 or x.row != (1, matrices.row[0]):
        return None
    if len(edge_features.row) != 1 or edge_features.row[0] > 4 * matrices.row[1]:
        return None
    if x.dtype != matrices.dtype or is_autocast(source):
        return None
    basis = torch.eye(edge_features.row[0], dtype=x.dtype, device=source.device)
    fixed = torch.zeros_like(basis[:1])
    for step in steps:
        basis, fixed = step.linear(basis), step.linear(fixed)
        fixed = fixed if step.bias is None else fixed + step.bias
    x.edges.log.fused.append("matrices per edge")
    weights = Sum(x.edges, edge=edge_features.build().unsqueeze(-1))
    mixed = Affine(
        Product(x, weights),
        (1, matrices.row[1]),
        lambda rows: linear(rows.flatten(1), basis.flatten(0, 1).t()).unsqueeze(1),
    )
    return Total(Sum(x.edges, linear(source, fixed[0].t())), mixed)


def project(x: Form, weight: Tensor, bias: Tensor | None = None) -> Form | None:
    """The rule for a linear layer.

    Node terms are projected right away, on the nodes. The rest becomes an `Affine` form, so that it
    can be projected after the sum over edges.
    """
    if not isinstance(x, Form) or not isinstance(weight, Tensor) or isinstance(bias, Form):
        return None
    if len(x.shape) < 2 or weight.dim() != 2 or weight.shape[1] != x.row[-1] or not weight.numel():
        return None
    dtype, edges = x.dtype, x.edges
    if is_autocast(weight) and torch.float64 not in (dtype, weight.dtype):
        dtype = torch.get_autocast_dtype(weight.device.type)
    elif weight.dtype != dtype or (bias is not None and bias.dtype != dtype):
        return None
    if bias is not None and bias.shape != weight.shape[:1]:
        return None
    weight = edges.snapshot(weight).to(dtype)
    bias = None if bias is None else edges.snapshot(bias).to(dtype)
    x, row = cast(x, dtype), (*x.row[:-1], weight.shape[0])
    pieces = x.parts if isinstance(x, Cat) else (x,)
    blocks = weight.split([p.row[-1] for p in pieces], 1) if len(pieces) > 1 else [weight]
    sums, rest = [], []
    for piece, block in zip(pieces, blocks, strict=True):
        parts = piece.separable() if isinstance(piece, Sum) else None
        # Projecting the nodes is no gain if there are more of them than edges.
        if parts is None or parts.edge is not None or _most_nodes(parts) > edges.count:
            rest.append((parts or piece, block))
        else:
            sums.append((parts, block))
    found: list[Form] = [_project_nodes(sums, bias)] if sums else []
    if rest:
        inner = rest[0][0] if len(rest) == 1 else Cat(*(piece for piece, _ in rest))
        block = rest[0][1] if len(rest) == 1 else torch.cat([block for _, block in rest], 1)
        bias = None if sums else bias
        apply = partial(linear, weight=block)
        found.append(Affine(inner, row, apply, bias, partial(apply, bias=bias)))
    return found[0] if len(found) == 1 else Total(*found)


def _most_nodes(form: Sum) -> int:
    return max(term.shape[0] for term in form.terms if term is not None)


def _project_nodes(pieces: list[tuple[Sum, Tensor]], bias: Tensor | None) -> Sum:
    edges = pieces[0][0].edges
    edges.log.fused.append("linear on nodes")
    senders = [(p.source, block) for p, block in pieces if p.source is not None]
    # In cat([x_i, x_j - x_i]), the term -x_i projects to minus the projection of x_j's node tensor,
    # so that product is reused.
    mirrored = len(senders) == 1 and len(pieces) > 1 and any(p.opposite for p, _ in pieces)
    receivers = [
        (p.target, block)
        for p, block in pieces
        if p.target is not None and not (mirrored and p.opposite)
    ]
    source = target = None
    if senders:
        source = linear_sum(*zip(*senders, strict=True), None if receivers else bias)  # type: ignore[arg-type,call-arg]
    if receivers:
        target = linear_sum(*zip(*receivers, strict=True), bias)  # type: ignore[arg-type,call-arg]
    return Sum(edges, source, target - source if mirrored else target)  # type: ignore[operator]
