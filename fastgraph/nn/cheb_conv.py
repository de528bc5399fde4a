"""The Chebyshev spectral convolution."""

from typing import Any

import torch
from torch import Tensor

from ..chebyshev import chebyshev_conv, check_options
from ..graph import Graph, GraphLike
from ..graph.convert import is_sparse
from ..sparse.layout import node_features
from .layer import Layer, edge_weights
from .linear import projection, weight_of


class ChebConv(Layer):
    """Σₖ Tₖ(2L/λ - I) x Wₖ over K terms: [..., N, in] to [..., N, out].

    The arguments are those of PyG's `ChebConv`, and `chebyshev_basis`'s `symmetrize` and `degree`.
    """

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
        op, bias = "ChebConv", self.bias
        node_features(op, x, edge_index)
        if isinstance(edge_index, Tensor) and is_sparse(edge_index):
            edges, values, size = self._unpack(op, edge_index)
            edge_index, edge_weight = (
                Graph(edges, None, size),
                edge_weights(op, values, edge_weight),
            )
        weights = [weight_of(op, lin, x) for lin in self.lins]
        out = chebyshev_conv(
            x,
            edge_index,
            weights,
            bias,
            self.symmetrize,
            edge_weight=edge_weight,
            batch=batch,
            normalization=self.normalization,
            degree=self.degree,
            lambda_max=lambda_max,
            transpose=self.reverse,  # PyG normalises as before, and turns the messages round
        )
        return out if bias is None else out.to(bias.dtype)  # PyG's type under autocast

    def __repr__(self) -> str:
        sizes = f"{self.in_channels}, {self.out_channels}, K={len(self.lins)}"
        return f"{type(self).__name__}({sizes}, normalization={self.normalization})"
