"""FFT magnitudes, as the papers use them."""

import torch
import torch.nn.functional as F
from torch import Tensor

from models.data.preprocess import Preprocessing
from models.frontends.base import FrontEnd, Inputs


class Magnitudes(FrontEnd):
    """The FFT's magnitudes [windows, channels x samples], scaled to keep the mean square."""

    def forward(self, batch: Inputs) -> Tensor:
        return torch.fft.fft(batch.windows, norm="ortho").abs().flatten(1)


class BandMagnitudes(FrontEnd):
    """The magnitudes at positive frequencies, averaged into at most `bands` for each channel."""

    def __init__(self, preprocessing: Preprocessing, bands: int) -> None:
        super().__init__(preprocessing)
        self.bands = min(preprocessing.window // 2, bands)

    def forward(self, batch: Inputs) -> Tensor:
        magnitudes = torch.fft.rfft(batch.windows, norm="ortho").abs()[..., 1:]
        return F.adaptive_avg_pool1d(magnitudes, self.bands).flatten(1)
