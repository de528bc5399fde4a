"""The Chebyshev spectral convolution."""

import torch
from torch import Tensor

from ..chebyshev import chebyshev_conv, check_options
from ..graph import GraphLike
from .linear import Linear


class ChebConv(torch.nn.Module):
    """Σₖ Tₖ(2L/λ - I) x Wₖ over K terms: [..., N, in] to [..., N, out]."""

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
    ) -> None:
        super().__init__()
        check_options("ChebConv", K, symmetrize, normalization, degree)
        self.in_channels, self.out_channels = in_channels, out_channels
        self.normalization, self.symmetrize, self.degree = normalization, symmetrize, degree
        self.lins = torch.nn.ModuleList(Linear(in_channels, out_channels, False) for _ in range(K))
        self.bias = torch.nn.Parameter(torch.zeros(out_channels)) if bias else None
        for lin in self.lins:
            torch.nn.init.xavier_uniform_(lin.weight)

    def forward(
        self,
        x: Tensor,
        edge_index: GraphLike,
        edge_weight: Tensor | None = None,
        batch: Tensor | None = None,
        lambda_max: Tensor | float | None = None,
    ) -> Tensor:
        return chebyshev_conv(
            x,
            edge_index,
            [lin.weight for lin in self.lins],
            self.bias,
            self.symmetrize,
            edge_weight=edge_weight,
            normalization=self.normalization,
            degree=self.degree,
            lambda_max=lambda_max,
            batch=batch,
        )
