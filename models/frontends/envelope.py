"""The envelope spectrum, which shows the rate at which impacts repeat.

The signal is whitened first, so the result does not depend on which resonances the impacts excite.
"""

import torch
import torch.nn.functional as F
from scipy.signal.windows import tukey
from torch import Tensor

from models.data.preprocess import Preprocessing
from models.frontends.base import FrontEnd, Inputs
from models.frontends.power import logarithmic_axis, power

WHITENING_BINS = 32  # FFT bins that are averaged to estimate the local level of the spectrum
TAPERED = 0.1  # the share of the window that is tapered, half of it at each end
LINES = 512  # bins kept of the envelope spectrum; bin k is k / 2 cycles per window
# The logarithmic axis: its lowest and highest bin, and its number of points (24 per octave).
LOWEST, HIGHEST, POINTS = 4, 500, 168
BACKGROUND = 25  # each point is measured against the mean of this many around it, about an octave


def _whitened(spectra: Tensor) -> Tensor:
    """Divide complex spectra [B, channels, bins] by their smoothed magnitude."""
    level = F.avg_pool1d(power(spectra), WHITENING_BINS, ceil_mode=True)
    # The floor keeps an empty band, such as one above the low-pass filter, from being amplified.
    level = level.add(level.mean(2, keepdim=True), alpha=1e-3) + 1e-30
    return spectra * F.interpolate(level, spectra.shape[2], mode="linear").rsqrt()


class EnvelopeSpectrum(FrontEnd):
    """The log envelope spectrum above its local background: [windows, POINTS].

    The frequency axis is logarithmic, so a change of shaft speed shifts the pattern without
    stretching it. The spectra are averaged over the channels and over the windows of a path.

    The FFT treats a window as periodic. `taper` fades out its ends, since whitening would otherwise
    turn the jump from the last sample to the first into an impact.
    """

    axis: Tensor
    taper: Tensor

    def __init__(self, preprocessing: Preprocessing, taper: bool = True) -> None:
        super().__init__(preprocessing)
        axis = logarithmic_axis(LINES, LOWEST, HIGHEST, POINTS, width=0.03)
        weights = torch.tensor(
            tukey(preprocessing.window, TAPERED * taper, sym=False), dtype=torch.float32
        )
        self.register_buffer("axis", axis, persistent=False)
        self.register_buffer("taper", weights, persistent=False)

    def lines(self, windows: Tensor) -> Tensor:
        """The power spectrum [B, LINES] of the envelope of zero-mean [B, channels, samples]."""
        analytic = torch.fft.ifft(_whitened(torch.fft.rfft(windows * self.taper)[..., 1:]))
        envelope = power(analytic).sqrt() + 1e-20
        size = envelope.shape[2]
        # Subtract the envelope that a steady signal would have, which is the taper's shape.
        steady = self.taper[: 2 * size : 2]
        depth = envelope * (steady.mean() / envelope.mean(2, keepdim=True)) - steady
        lines = power(torch.fft.rfft(depth, 2 * size)[..., :LINES]).mean(1) / size
        return F.pad(lines, (0, missing)) if (missing := LINES - lines.shape[1]) else lines

    def forward(self, batch: Inputs) -> Tensor:
        points = batch.path_means(self.lines(batch.windows) @ self.axis.T)
        level = (points + 1e-6).log() / 2
        return level - F.avg_pool1d(level, BACKGROUND, 1, BACKGROUND // 2, count_include_pad=False)


class WindowEnvelope(EnvelopeSpectrum):
    """The envelope spectrum of each window by itself, for the direct path.

    A linear classifier looks for its peaks at fixed frequencies, so it helps only near the speeds
    of the training data.
    """

    use = "in_noise"

    def forward(self, batch: Inputs) -> Tensor:
        one_each = batch.lengths.new_ones(len(batch.windows))
        return super().forward(batch.standardized()._replace(lengths=one_each))
