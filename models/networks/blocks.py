"""Blocks that networks share.

Sequences are [windows, time, channels] throughout. That is already the [nodes, features] of a
graph over time steps, and the channels-last layout in which convolutions run fastest.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

import fastgraph as fg


def as_image(x: Tensor) -> Tensor:
    """View [B, T, C] as a channels-last [B, C, 1, T]."""
    return x.unsqueeze(1).permute(0, 3, 1, 2)


def _as_sequence(image: Tensor) -> Tensor:
    return image.permute(0, 2, 3, 1).squeeze(1)


class NormReLU(nn.BatchNorm1d):
    """Batch normalisation over the last axis, ReLU, and max pooling over time if `pool` > 1.

    Unlike torch's batch norm, it does not count its batches. A fixed momentum does not use the
    count, and updating it would cost a GPU one launch for each layer in every step. The count keeps
    its place in the `state_dict`, because saved runs have it.
    """

    def __init__(self, channels: int) -> None:
        super().__init__(channels)
        self.num_batches_tracked = None
        self.saved_count = 0

    def _save_to_state_dict(self, state: dict[str, Tensor], prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(state, prefix, keep_vars)
        state[prefix + "num_batches_tracked"] = torch.tensor(self.saved_count)

    def _load_from_state_dict(self, state: dict[str, Tensor], prefix: str, *rest: Any) -> None:
        self.saved_count = int(state.pop(prefix + "num_batches_tracked", 0))
        # Not BatchNorm1d's method, which would put the count back.
        nn.Module._load_from_state_dict(self, state, prefix, *rest)

    def forward(self, x: Tensor, pool: int = 1) -> Tensor:
        return fg.batch_norm_relu(x, self, pool)


class Conv(nn.Conv1d):
    """A convolution over time with "same" padding: [B, T, in] to [B, T, out]."""

    def __init__(self, inputs: int, outputs: int, kernel: int) -> None:
        super().__init__(inputs, outputs, kernel)

    def forward(self, x: Tensor) -> Tensor:
        weight = self.weight.unsqueeze(2).contiguous(memory_format=torch.channels_last)
        return _as_sequence(F.conv2d(as_image(x), weight, self.bias, padding="same"))


class ConvBlock(nn.Module):
    """Convolution, BatchNorm, ReLU, and max pooling over time if `pool` is above one."""

    def __init__(self, inputs: int, outputs: int, kernel: int) -> None:
        super().__init__()
        self.conv = Conv(inputs, outputs, kernel) if kernel > 1 else fg.nn.Linear(inputs, outputs)
        self.norm = NormReLU(outputs)

    def forward(self, x: Tensor, pool: int = 1) -> Tensor:
        return self.norm(self.conv(x), pool)


class ECA(nn.Module):
    """Efficient channel attention: gates [B, C] from a convolution of the channel means [B, C]."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.conv = nn.Conv1d(1, 1, 3, padding=1, bias=False)

    def forward(self, means: Tensor) -> Tensor:
        # The batch is one image, a row for each window. On a CPU, torch convolves that several
        # times faster than a batch of tiny signals.
        taps = self.conv.weight.unsqueeze(2)
        return F.conv2d(means[None, None], taps, padding=(0, 1)).view(means.shape).sigmoid()


class SqueezeExcite(nn.Module):
    """Gates [B, C] from two dense layers over channel means [B, C]."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.squeeze = fg.nn.Linear(channels, channels // 4)
        self.excite = fg.nn.Linear(channels // 4, channels)

    def forward(self, means: Tensor) -> Tensor:
        return self.excite(self.squeeze(means).relu()).sigmoid()
