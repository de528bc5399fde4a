"""A long window as a short sequence of spectra, which the default recipe gives MTAGCN's trunk."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from models.networks.blocks import ConvBlock
from models.networks.spectra import FLOOR, frame_power

CHANNELS = 32
HOPS_PER_FRAME = 4
MIN_HOP = 4
FLATTENED = 0.25  # the share of training windows that lose their mean spectrum
STRETCH = 0.25  # the log of the largest change of pace in training


def _levels(frames: Tensor) -> Tensor:
    return (frame_power(frames) + FLOOR).log()


class Spectrogram(nn.Module):
    """[B, samples] of unit variance to [B, steps, CHANNELS], in about `frames` steps.

    In training, each window's frames are taken at a random pace. That is what a change of shaft
    speed does: impacts come faster, and the resonances that they ring stay where they are. Some
    windows also lose their mean spectrum, so that the network learns what happens over time too.
    """

    def __init__(self, window: int, frames: int) -> None:
        super().__init__()
        self.hop = max(MIN_HOP, window // frames)
        self.steps, self.size = window // self.hop, HOPS_PER_FRAME * self.hop
        self.mix = ConvBlock(self.size // 2, CHANNELS, 1)

    def forward(self, windows: Tensor) -> Tensor:
        count, samples = windows.shape
        ring = F.pad(windows.unsqueeze(1), (0, self.size), "circular").squeeze(1)
        if not self.training:
            return self.mix(_levels(ring.unfold(1, self.size, self.hop)[:, : self.steps]))
        pace = windows.new_empty(count, 1).uniform_(-STRETCH, STRETCH).exp()
        starts = torch.arange(self.steps, device=windows.device) * self.hop * pace
        rows = torch.arange(count, device=windows.device).unsqueeze(1)
        levels = _levels(ring.unfold(1, self.size, 1)[rows, starts.long() % samples])
        flattened = windows.new_empty(count, 1, 1).bernoulli_(FLATTENED)
        return self.mix(levels - flattened * levels.mean(1, keepdim=True))
