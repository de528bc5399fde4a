"""How much the power in each band varies over time. Impacts raise this at any shaft speed."""

import torch
from torch import Tensor

from models.frontends.base import FrontEnd, Inputs
from models.frontends.power import frame_power, unit_variance

BANDS = 16
FLOOR = 1e-3  # added before the logarithm, as a share of the channel's mean power


class Impulsiveness(FrontEnd):
    """Two measures for each channel and band: [windows, channels x 2 x (BANDS - 1)].

    With p the band's power in short frames, they are log(mean p / geometric mean p), and
    log(mean p² / (mean p)²), which is the spectral kurtosis.

    One turn of the shaft lasts longer than a frame, so its tone would look like varying power. To
    suppress it, the signal is differenced first, and the lowest band is left out.
    """

    def forward(self, batch: Inputs) -> Tensor:
        frames = unit_variance(batch.windows.diff()).unfold(2, 2 * BANDS, BANDS)
        power = frame_power(frames)[..., 1:] + FLOOR
        mean = power.mean(2).log()
        spreads = mean - power.log().mean(2), power.square().mean(2).log() - 2 * mean
        return torch.cat(spreads, 2).flatten(1)
