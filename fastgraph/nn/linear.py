"""The dense layer."""

import torch
from torch import Tensor

from ..linear import linear


class Linear(torch.nn.Linear):
    """`torch.nn.Linear`, [..., in] to [..., out], on fastgraph's CPU matmul."""

    def forward(self, input: Tensor) -> Tensor:
        return linear(input, self.weight, self.bias)
