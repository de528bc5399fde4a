"""A high-resolution spectrum, in which steady tones stand out from heavy noise."""

import torch
import torch.nn.functional as F
from torch import Tensor

from models.frontends.base import FrontEnd, Inputs
from models.frontends.power import power, unit_variance

MAX_BANDS = 1024  # for all channels together
MIN_BINS = 2  # FFT bins that are averaged into one band


class LineSpectrum(FrontEnd):
    """log(1 + power) in narrow bands, from one FFT of the window: [windows, channels x bands].

    The window is not tapered. A taper would discard about half of the signal, and in heavy noise
    that costs more than spectral leakage does. White noise has a power of 1 in every band, so the
    logarithm compresses only the peaks that rise above it.
    """

    use = "in_noise"

    def forward(self, batch: Inputs) -> Tensor:
        kept = max(MIN_BINS, int(self.preprocessing.band * self.preprocessing.window))
        spectrum = power(torch.fft.rfft(unit_variance(batch.windows), norm="ortho"))
        spectrum = spectrum[..., 1 : 1 + kept]
        bins = max(MIN_BINS, -(-spectrum.shape[2] * self.preprocessing.channels // MAX_BANDS))
        return F.avg_pool1d(spectrum, bins, ceil_mode=True).log1p().flatten(1)
