"""A second opinion on the fault, from the rhythm of its impacts alone.

A network that sees the spectrum learns the resonances of each damaged part, and another part with
the same fault rings differently. Its impacts repeat in the same pattern, though. So this head sees
only the envelope spectrum of the whitened signal, on a logarithmic axis. A change of speed merely
shifts the pattern along that axis, and a filter that slides along it needs no shaft speed.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

import fastgraph as fg
from models.networks.blocks import NormReLU
from models.networks.spectra import power

WHITENING_BINS = 32
LINES = 512  # of the envelope spectrum, at two for each cycle per window
LOWEST, HIGHEST, POINTS = 4, 500, 168  # the logarithmic axis, in lines: 24 points an octave
BACKGROUND = 25  # points: a line counts by how far it stands above the octave around it
TAPS, FILTERS = 97, 32  # four octaves reach from the shaft's line to a fault's harmonics


def _whitened(spectra: Tensor) -> Tensor:
    level = F.avg_pool1d(power(spectra).unsqueeze(1), WHITENING_BINS, ceil_mode=True)
    level = level + 1e-3 * level.mean(2, keepdim=True) + 1e-30  # an empty band stays empty
    return spectra * F.interpolate(level, spectra.shape[1], mode="linear").squeeze(1).rsqrt()


def envelope_lines(windows: Tensor) -> Tensor:
    """[B, samples] to the power [B, LINES] in the modulation of the whitened signal."""
    analytic = torch.fft.ifft(_whitened(torch.fft.rfft(windows)[:, 1:]))
    envelope = power(analytic).sqrt() + 1e-20
    depth = envelope / envelope.mean(1, keepdim=True) - 1
    lines = power(torch.fft.rfft(depth, 2 * depth.shape[1])[:, :LINES]) / depth.shape[1]
    return F.pad(lines, (0, LINES - lines.shape[1]))


def _logarithmic_axis() -> Tensor:
    """[POINTS, LINES]: triangles, each summing to one."""
    centres = torch.logspace(math.log10(LOWEST), math.log10(HIGHEST), POINTS).unsqueeze(1)
    distance = (torch.arange(LINES) - centres).abs() / (0.03 * centres).clamp_min(1)
    return F.normalize((1 - distance).relu(), p=1)


class Rhythm(nn.Module):
    """Logits [windows, faults]. The windows of one path pool their envelope spectra."""

    axis: Tensor

    def __init__(self, faults: int) -> None:
        super().__init__()
        self.register_buffer("axis", _logarithmic_axis(), persistent=False)
        self.filters = fg.nn.Linear(TAPS, FILTERS)
        self.norm = NormReLU(FILTERS)
        self.head = fg.nn.Linear(FILTERS, faults)

    def forward(self, windows: Tensor, lengths: Tensor) -> Tensor:
        points = envelope_lines(windows) @ self.axis.T
        if len(lengths) < len(windows):
            means = torch.segment_reduce(points, "mean", lengths=lengths)
            points = means.repeat_interleave(lengths, 0, output_size=len(windows))
        level = (points + 1e-6).log().unsqueeze(1) / 2
        level = level - F.avg_pool1d(level, BACKGROUND, 1, BACKGROUND // 2, count_include_pad=False)
        stretches = F.pad(level.squeeze(1), (TAPS // 4, TAPS // 4)).unfold(1, TAPS, 1)
        return self.head(self.norm(self.filters(stretches).amax(1)))
