"""The Chebyshev spectral convolution."""

from typing import Any

import torch
from torch import Tensor

from ..graph import GraphLike
from ..ops.chebyshev import chebyshev_basis, chebyshev_conv, check_options
from .layer import Layer
from .linear import add_bias, fusable_weights, projection


class ChebConv(Layer):
    """The spectral convolution of Defferrard et al., a polynomial of the graph's Laplacian L.

        out = Σₖ Tₖ(2L/λ - I) x Wₖ + b,   k < K,   T₀ = I, T₁(M) = M, Tₖ = 2M Tₖ₋₁ - Tₖ₋₂

    Args:
        in_channels: Features per node, or -1 to take them from the first call.
        out_channels: Features per node of the result.
        K: The number of terms, so K - 1 hops.
        normalization: "sym" for L = I - D^-½ A D^-½, "rw" for I - D⁻¹ A, or None for D - A.
        bias: Whether to add b.
        symmetrize, degree: As for `chebyshev_basis`.
        **kwargs: `flow` and `node_dim`, as for `Layer`.

    Shapes:
        x [..., N, in], edge_index [2, E] or a `Graph`, edge_weight [E], batch [N], and lambda_max
        one λ or [B], give [..., N, out].
    """

    uses_edge_weights = True
    bias: Tensor | None

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        K: int,
        normalization: str | None = "sym",
        bias: bool = True,
        *,
        symmetrize: str | None = None,
        degree: str = "out",
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        check_options("ChebConv", K, symmetrize, normalization, degree)
        self.in_channels, self.out_channels = in_channels, out_channels
        self.normalization, self.symmetrize, self.degree = normalization, symmetrize, degree
        self.lins = torch.nn.ModuleList(
            projection("ChebConv", in_channels, out_channels, bias=False) for _ in range(K)
        )
        self._add_bias(bias, out_channels)
        self.reset_parameters()

    def forward(
        self,
        x: Tensor,
        edge_index: GraphLike,
        edge_weight: Tensor | None = None,
        batch: Tensor | None = None,
        lambda_max: Tensor | float | None = None,
    ) -> Tensor:
        inputs = self.read(x, edge_index, edge_weight=edge_weight)
        x, bias, lins = inputs.senders, self.bias, list(self.lins)
        # Whatever the flow, PyG normalises the edges as they were given.
        graph = inputs.graph.t() if self.reverse else inputs.graph
        options: dict[str, Any] = {"batch": batch, "lambda_max": lambda_max, "degree": self.degree}
        options |= {"normalization": self.normalization, "transpose": self.reverse}
        if (weights := fusable_weights("ChebConv", x, *lins)) is None:
            terms = chebyshev_basis(x, graph, len(lins), self.symmetrize, **options)
            projected = [lin(term) for lin, term in zip(lins, terms, strict=True)]
            return inputs.restore(add_bias(sum(projected[1:], projected[0]), bias))
        out = chebyshev_conv(x, graph, weights, bias, self.symmetrize, op="ChebConv", **options)
        # Under autocast, PyG's result has the type of the bias.
        return inputs.restore(out if bias is None else out.to(bias.dtype))

    def __repr__(self) -> str:
        sizes = f"{self.in_channels}, {self.out_channels}, K={len(self.lins)}"
        return f"{type(self).__name__}({sizes}, normalization={self.normalization})"
