"""The graph attention layer."""

import torch
from torch import Tensor

from ..gat import Options, Scores, attend
from ..graph import GraphLike, as_graph
from ..linear import linear_each
from .linear import Linear


class GATConv(torch.nn.Module):
    """Graph attention: [N, in] to [N, heads * out]."""

    def __init__(
        self, in_channels: int, out_channels: int, heads: int = 1, dropout: float = 0.0
    ) -> None:
        super().__init__()
        self.heads, self.out_channels, self.dropout = heads, out_channels, dropout
        self.lin = Linear(in_channels, heads * out_channels, bias=False)
        torch.nn.init.xavier_uniform_(self.lin.weight)
        bound = (6 / (heads + out_channels)) ** 0.5
        shape = (1, heads, out_channels)
        self.att_src = torch.nn.Parameter(torch.empty(shape).uniform_(-bound, bound))
        self.att_dst = torch.nn.Parameter(torch.empty(shape).uniform_(-bound, bound))
        self.bias = torch.nn.Parameter(torch.zeros(heads * out_channels))

    def forward(self, x: Tensor, edge_index: GraphLike) -> Tensor:
        graph = as_graph("GATConv", edge_index, (x.shape[0], x.shape[0]), x)
        weight = self.lin.weight
        by_head = weight.view(self.heads, self.out_channels, -1)
        folded = torch.stack([self.att_src[0], self.att_dst[0]], 1) @ by_head
        value, source, target = linear_each(x, [weight, folded[:, 0], folded[:, 1]])
        options = Options(0.2, True, self.dropout if self.training else 0.0)
        value = value.view(-1, self.heads, self.out_channels)
        out = attend("GATConv", value, Scores(source, target), graph, options)
        assert isinstance(out, Tensor)
        return out.flatten(1) + self.bias
