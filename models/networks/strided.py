"""Strided convolutions, which also let a CNN made for 1024 samples take any window."""

import math

from torch import Tensor, nn

from models.data.preprocess import Preprocessing
from models.data.sizes import PAPER_WINDOW
from models.networks.blocks import NormReLU, as_image


class StridedBlock(nn.Module):
    """Convolution, BatchNorm, ReLU: [B, T, in] to [B, about T / stride, out]."""

    def __init__(self, inputs: int, outputs: int, kernel: int, stride: int) -> None:
        super().__init__()
        self.kernel, self.stride, self.padding = kernel, stride, (kernel - 1) // 2
        self.conv = nn.Conv2d(inputs, outputs, (1, kernel), (1, stride), (0, self.padding))
        self.norm = NormReLU(outputs)

    def steps(self, inputs: int) -> int:
        """The output's length for an input of this length."""
        return (inputs + 2 * self.padding - self.kernel) // self.stride + 1

    def forward(self, x: Tensor, pool: int = 1) -> Tensor:
        return self.norm(self.conv(as_image(x)).squeeze(2).mT.contiguous(), pool)


def first_block(
    preprocessing: Preprocessing, outputs: int, kernel: int, stride: int = 1
) -> StridedBlock:
    """The first block of a CNN, which reads [B, window, channels].

    For a window longer than the paper's, its kernel and stride grow in proportion, so the later
    layers cost no more than they do in the paper.
    """
    stretch = math.ceil(preprocessing.window / PAPER_WINDOW)
    return StridedBlock(preprocessing.channels, outputs, kernel * stretch, stride * stretch)
