"""The Chebyshev basis, and the convolution that weights its terms."""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor

from ...checks import check_count, check_integers, check_option
from ...dispatch import accumulator
from ...graph import GraphLike, as_graph
from ..aggregate.layout import fold, node_features, unfold
from ..aggregate.operator import Operator
from ..aggregate.recurrence import clenshaw, recurrence
from ..dense import linear_sum
from ..dense.ordering import mix_and_project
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
    transpose: bool,
) -> tuple[Tensor, Operator, Tensor | None]:
    """The features, the scaled Laplacian and the batch vector."""
    x = node_features(op, x, graph)
    nodes = x.shape[-2]
    graph = as_graph(graph, (nodes, nodes), x, op)
    if batch is None:
        batch = graph.batch
    else:
        check_integers(op, "batch", batch, (nodes,), like=x)
    weight = graph.weights(op, edge_weight)
    weight = None if weight is None else weight.to(accumulator(x.dtype))
    adjacency = Operator(graph.incoming, graph.transposed(), skip_loops=True, weight=weight)
    options = (normalization, degree, lambda_max, batch, graph.absolute_degrees)
    build = partial(scaled_laplacian, op, adjacency, x, *options)
    if weight is None and lambda_max is None:  # it then depends only on the graph's structure
        laplacian = graph.remembered(("laplacian", normalization, degree, x.dtype), build)
    else:
        laplacian = build()
    return x, laplacian.t() if transpose else laplacian, batch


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
    transpose: bool = False,
) -> Tensor:
    """The terms Zₖ = Tₖ(2L/λ - I) x for k < K, stacked: [K, ..., N, F].

    L is the graph's Laplacian, and Tₖ are the Chebyshev polynomials: T₀ = I, T₁(M) = M, and
    Tₖ = 2M Tₖ₋₁ - Tₖ₋₂.

    Args:
        x: [..., N, F] features.
        graph: A `Graph`, or an `edge_index` [2, E]. Self loops are dropped.
        K: The number of terms, so K - 1 hops.
        symmetrize: What replaces Zₖ for k >= 2. "operator": ½(Tₖ + Tₖᵀ)x. "literal": each graph's
            block of Zₖ, zero-padded to a square, averaged with its transpose and cropped.
        edge_weight: [E], in place of the graph's own weights.
        normalization: "sym" for L = I - D^-½ A D^-½, "rw" for I - D⁻¹ A, or None for D - A.
        degree: What D holds: "out" for the out-degrees, as in PyG, or "mean" for the mean of the
            in- and out-degrees, which suits directed graphs.
        lambda_max: One λ, or [B] with `batch`. By default, twice the Laplacian's largest entry:
            2 when normalised, unless weights are negative, and else twice the largest degree.
        batch: [N], each node's graph. A graph from `topk_graph` has its own batch vector.
        transpose: Take the polynomials of Lᵀ, which sends the messages the other way.
    """
    op = "chebyshev_basis"
    check_options(op, K, symmetrize, normalization, degree)
    nodes, laplacian, batch = _prepare(
        op, x, graph, edge_weight, batch, normalization, degree, lambda_max, transpose
    )
    return torch.stack(_terms(laplacian, nodes, K, symmetrize, batch)).view(K, *x.shape)


def chebyshev_conv(
    x: Tensor,
    graph: GraphLike,
    weights: Sequence[Tensor],
    bias: Tensor | None = None,
    symmetrize: str | None = None,
    *,
    edge_weight: Tensor | None = None,
    normalization: str | None = "sym",
    degree: str = "out",
    lambda_max: Tensor | float | None = None,
    batch: Tensor | None = None,
    transpose: bool = False,
    op: str = "chebyshev_conv",
) -> Tensor:
    """Σₖ Zₖ weights[k]ᵀ + bias, for the terms Zₖ of `chebyshev_basis`, which are not stacked.

    Args:
        x: [..., N, F] features.
        weights: K matrices [out, F].
        bias: [out].
        op: The name that error messages start with.
        graph, symmetrize, edge_weight, normalization, degree, lambda_max, batch, transpose: As for
            `chebyshev_basis`.

    Returns:
        [..., N, out].
    """
    K = len(weights)
    check_options(op, K, symmetrize, normalization, degree)
    nodes, laplacian, batch = _prepare(
        op, x, graph, edge_weight, batch, normalization, degree, lambda_max, transpose
    )

    def spread(x: Tensor) -> list[Tensor]:
        return _terms(laplacian, x, K, symmetrize, batch)

    def collect(projected: Sequence) -> Tensor:
        parts = [fold(part) for part in projected]
        if symmetrize != "operator" or K <= 2:
            return unfold(clenshaw(laplacian, parts), projected[0])
        halves = [part / 2 for part in parts[2:]]
        out = clenshaw(laplacian, [*parts[:2], *halves])
        return unfold(clenshaw(laplacian.t(), [out, None, *halves]), projected[0])

    if symmetrize == "literal":  # it mixes features too, so no projection can come before it
        out = linear_sum(spread(nodes), weights, bias)
    else:
        out = mix_and_project(nodes, weights, bias, spread, collect)
    return out if nodes is x else out.reshape(*x.shape[:-1], out.shape[-1])
