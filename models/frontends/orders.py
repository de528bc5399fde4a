"""The first multiples of the shaft's frequency, where unbalance and misalignment show.

An order is a multiple of the shaft's frequency, and a line is a peak in the spectrum. Both front
ends take one FFT of the whole window, since short frames cannot resolve these lines.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from models.data.preprocess import Preprocessing
from models.frontends.base import FrontEnd, Inputs
from models.frontends.power import TINY, frame_power, logarithmic_axis, unit_variance

ORDERS = (0.5, 1, 1.5, 2, 2.5, 3, 4, 5, 6)
FEWEST_TURNS, MOST_TURNS = 2, 256  # the range searched, in turns of the shaft per window
FASTEST_SHAFT = 200.0  # Hz, unless the stated speed is higher
SPEED_ERROR = 0.04  # how far the true speed may be from the stated one, which is often nominal
# A line is clear if its power is at least CLEAR times the spectrum's median, and at least FAINTEST
# times that of the strongest line.
CLEAR, FAINTEST = 10.0, 0.01
FLOOR = 1e-5  # added before the logarithm, as a share of the channel's power


class Orders(FrontEnd):
    """The log of each order's share of the power: [windows, channels x ORDERS], at any speed.

    If the speed is stated, the shaft's line is the strongest one near it. Otherwise it is the
    strongest low line, unless there is a clear one at a half or a third of that frequency.
    """

    orders: Tensor

    def __init__(self, preprocessing: Preprocessing) -> None:
        super().__init__(preprocessing)
        self.register_buffer("orders", torch.tensor(ORDERS), persistent=False)

    def forward(self, batch: Inputs) -> Tensor:
        power = frame_power(unit_variance(batch.windows))
        lines = power.shape[2]
        # The taper spreads a line over three bins, so they are summed. An order that lies above the
        # spectrum reads zeros from the padding.
        share = F.avg_pool1d(F.pad(power, (2, 3)), 3, 1) * (3 / lines)
        places = (self.shaft(batch, power.mean(1)) * self.orders).round().long().clamp(0, lines + 2)
        found = share.gather(2, places.unsqueeze(1).expand(-1, power.shape[1], -1))
        return (found + FLOOR).log().flatten(1)

    def shaft(self, batch: Inputs, power: Tensor) -> Tensor:
        """Estimate the shaft's turns per window [windows, 1] from the spectra [windows, bins]."""
        turns = torch.arange(1, power.shape[1] + 1, dtype=power.dtype, device=power.device)
        seconds = self.preprocessing.window / batch.rate if batch.rate else None
        most = min(MOST_TURNS, FASTEST_SHAFT * seconds) if seconds else MOST_TURNS
        possible = (turns >= FEWEST_TURNS) & (turns <= max(most, FEWEST_TURNS))
        background = power[:, :MOST_TURNS].median(1, keepdim=True).values

        def line_near(place: Tensor) -> tuple[Tensor, Tensor]:
            """The centre and the height of the line in the three bins around `place`."""
            weights = power * ((turns - place.round()).abs() <= 1)
            centre = (weights * turns).sum(1, keepdim=True) / (weights.sum(1, keepdim=True) + TINY)
            return centre, weights.amax(1, keepdim=True)

        def strongest(among: Tensor) -> tuple[Tensor, Tensor]:
            """The strongest line in the bins that `among` marks.

            Acceleration exaggerates high orders, so each power is first divided by its frequency.
            """
            return line_near((power / turns * among).argmax(1, keepdim=True) + 1.0)

        found, height = strongest(possible)
        clear = torch.maximum(CLEAR * background, FAINTEST * height)
        for lower in (found / 3, found / 2):
            is_line = (line_near(lower)[1] > clear) & (lower >= 2 * FEWEST_TURNS)
            found = torch.where(is_line, lower, found)
        if not seconds or batch.rpm is None:
            return found
        stated = batch.rpm.unsqueeze(1) / 60 * seconds
        near = (turns - stated).abs() <= (SPEED_ERROR * stated).clamp_min(1)
        return torch.where(stated > 0, strongest(near)[0], found)


class LowLines(FrontEnd):
    """Log powers at fixed low frequencies, six per octave: [windows, channels x POINTS]."""

    use = "if_needed"
    POINTS = 48
    axis: Tensor

    def __init__(self, preprocessing: Preprocessing) -> None:
        super().__init__(preprocessing)
        lines = min(MOST_TURNS, preprocessing.window // 2)
        axis = logarithmic_axis(lines, 1, lines - 1, self.POINTS, width=0.12)
        self.register_buffer("axis", axis, persistent=False)

    def forward(self, batch: Inputs) -> Tensor:
        power = frame_power(unit_variance(batch.windows))[..., : self.axis.shape[1]]
        return (power @ self.axis.T + 1e-3).log().flatten(1)
