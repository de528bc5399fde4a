"""A second opinion on the fault, from the rhythm of its impacts alone.

A network that sees the spectrum learns the resonances of each damaged part, but another part with
the same fault resonates differently. Its impacts repeat in the same pattern, though. So this head
sees only the envelope spectrum, on a logarithmic axis. A change of speed only shifts the pattern
along that axis, so a filter that slides along it does not need to know the shaft's speed.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

import fastgraph as fg
from models.data.preprocess import Preprocessing
from models.frontends.base import Inputs
from models.frontends.envelope import EnvelopeSpectrum
from models.networks.blocks import NormReLU

TAPS, FILTERS = 97, 32  # a filter spans four octaves: from the shaft's line to a fault's harmonics
LINE_WIDTH = 4  # points on the axis
MAX_SHIFT = 24  # points on the axis: one octave, so half to double speed


class Rhythm(nn.Module):
    """Logits [windows, faults].

    In training a share `dropout` of the lines is hidden, since another damaged part will show other
    harmonics and sidebands. The spectrum is also shifted at random, to imitate other speeds.
    """

    def __init__(
        self, preprocessing: Preprocessing, faults: int, taper: bool, dropout: float
    ) -> None:
        super().__init__()
        self.envelope = EnvelopeSpectrum(preprocessing, taper)
        self.dropout = dropout
        self.filters = fg.nn.Linear(TAPS, FILTERS)
        self.norm = NormReLU(FILTERS)
        self.head = fg.nn.Linear(FILTERS, faults)

    def forward(self, batch: Inputs) -> Tensor:
        level = self.envelope(batch)
        if self.training:
            level = self._augmented(level)
        patches = F.pad(level, (TAPS // 4, TAPS // 4)).unfold(1, TAPS, 1)
        return self.head(self.norm(self.filters(patches).max(1).values))

    def _augmented(self, level: Tensor) -> Tensor:
        count, points = level.shape
        if self.dropout:
            lines = level.unflatten(1, (-1, LINE_WIDTH))
            kept = lines.new_empty(*lines.shape[:2], 1).bernoulli_(1 - self.dropout)
            level = (lines * kept).flatten(1)
        every_shift = F.pad(level, (MAX_SHIFT, MAX_SHIFT)).unfold(1, points, 1)
        shift = torch.randint(2 * MAX_SHIFT + 1, (count, 1, 1), device=level.device)
        return every_shift.gather(1, shift.expand(-1, 1, points)).squeeze(1)
