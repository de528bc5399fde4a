"""The Chebyshev basis, and the convolution that weights its terms."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ..checks import check_count, check_integers, check_option
from ..graph import GraphLike, as_graph
from ..linear import linear_each, linear_sum
from ..sparse import Operator, clenshaw, make_operator, recurrence
from ..sparse.layout import fold, node_features, unfold
from .laplacian import scaled_laplacian
from .literal import symmetrize_literally


def check_options(
    op: str, K: int, symmetrize: str | None, normalization: str | None, degree: str
) -> None:
    check_count(op, "K", K, least=1)
    check_option(op, "symmetrize", symmetrize, (None, "operator", "literal"))
    check_option(op, "normalization", normalization, ("sym", "rw", None))
    check_option(op, "degree", degree, ("out", "mean"))


def _prepare(
    op: str,
    x: Tensor,
    graph: GraphLike,
    edge_weight: Tensor | None,
    batch: Tensor | None,
    normalization: str | None,
    degree: str,
    lambda_max: Tensor | float | None,
) -> tuple[Tensor, Operator, Tensor | None]:
    """The features, the scaled Laplacian and the batch vector."""
    x = node_features(op, x, graph)
    nodes = x.shape[-2]
    graph = as_graph(op, graph, (nodes, nodes), x, both=True)
    if batch is None:
        batch = graph.batch
    else:
        check_integers(op, "batch", batch, (nodes,), like=x)
    adjacency = make_operator(graph, x, graph.weights(op, edge_weight), skip_loops=True)
    return x, scaled_laplacian(op, adjacency, x, normalization, degree, lambda_max, batch), batch


def _terms(
    laplacian: Operator, x: Tensor, K: int, symmetrize: str | None, batch: Tensor | None
) -> list[Tensor]:
    folded = fold(x)
    terms = recurrence(laplacian, folded, K - 1)
    if symmetrize == "operator" and K > 2:
        mirrored = recurrence(laplacian.t(), folded, K - 1)
        terms = terms[:2] + [torch.lerp(terms[k], mirrored[k], 0.5) for k in range(2, K)]
    terms = [x] + [unfold(term, x) for term in terms[1:]]
    if symmetrize == "literal" and K > 2:
        terms = terms[:2] + symmetrize_literally(terms[2:], batch)
    return terms


def chebyshev_basis(
    x: Tensor,
    graph: GraphLike,
    K: int,
    symmetrize: str | None = None,
    *,
    edge_weight: Tensor | None = None,
    normalization: str | None = "sym",
    degree: str = "out",
    lambda_max: Tensor | float | None = None,
    batch: Tensor | None = None,
) -> Tensor:
    """The terms Zₖ = Tₖ(2L/λ - I) x for k < K, stacked: [K, ..., N, F].

    Args:
        x: [..., N, F] features.
        graph: A `Graph`, or an `edge_index` [2, E]. Self loops are dropped.
        K: The number of terms, so K - 1 hops.
        symmetrize: What replaces Zₖ for k >= 2. "operator": ½(Tₖ + Tₖᵀ)x. "literal": each graph's
            block of Zₖ, zero-padded to a square, averaged with its transpose and cropped.
        edge_weight: [E], in place of the graph's own weights.
        normalization: "sym", "rw" or None, as in PyG's ChebConv.
        degree: "out", as in PyG, or "mean" of in- and out-degree, which suits directed graphs.
        lambda_max: One λ, or [B] with `batch`. By default 2, or twice the largest degree
            without normalisation.
        batch: [N], each node's graph. A graph from `topk_graph` brings its own.
    """
    op = "chebyshev_basis"
    check_options(op, K, symmetrize, normalization, degree)
    nodes, laplacian, batch = _prepare(
        op, x, graph, edge_weight, batch, normalization, degree, lambda_max
    )
    return torch.stack(_terms(laplacian, nodes, K, symmetrize, batch)).view(K, *x.shape)


def chebyshev_conv(
    x: Tensor,
    graph: GraphLike,
    weights: Sequence[Tensor],
    bias: Tensor | None,
    symmetrize: str | None,
    *,
    edge_weight: Tensor | None,
    normalization: str | None,
    degree: str,
    lambda_max: Tensor | float | None,
    batch: Tensor | None,
    transpose: bool,
) -> Tensor:
    """Σₖ Zₖ weights[k]ᵀ + bias: [..., N, out], for weights [out, F] and `chebyshev_basis`'s Zₖ.

    With `transpose`, the polynomials are of Lᵀ.
    """
    nodes, laplacian, batch = _prepare(
        "ChebConv", x, graph, edge_weight, batch, normalization, degree, lambda_max
    )
    laplacian = laplacian.t() if transpose else laplacian
    K, (narrow, wide) = len(weights), weights[0].shape
    if narrow >= wide or symmetrize == "literal":
        out = linear_sum(_terms(laplacian, nodes, K, symmetrize, batch), weights, bias)
    else:  # project first, so that the narrower rows travel along the edges
        mirror = symmetrize == "operator" and K > 2
        weights = [w / 2 if mirror and k >= 2 else w for k, w in enumerate(weights)]
        projected = linear_each(nodes, weights, bias)
        parts = [fold(part) for part in projected]
        out = clenshaw(laplacian, parts)
        if mirror:
            out = clenshaw(laplacian.t(), [out, None, *parts[2:]])
        out = unfold(out, projected[0])
    return out if nodes is x else out.reshape(*x.shape[:-1], narrow)
