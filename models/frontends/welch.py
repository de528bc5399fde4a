"""The spectrum averaged over a window, by Welch's method."""

from torch import Tensor

from models.data.preprocess import Preprocessing
from models.frontends.base import FrontEnd, Inputs
from models.frontends.power import frame_power, relative_power, unit_variance

MAX_FEATURES = 2048  # for all channels together, so many channels get fewer bands each
SKIPPED = 32  # the lowest 1/32 of the bands is left out: the shaft's orders there move with speed
USABLE = 0.96  # the share of the run's band that is kept, to leave out the low-pass filter's slope


class LogSpectrum(FrontEnd):
    """The log amplitudes of standardised windows, minus their mean: [windows, channels x bands].

    These are the node features of ChebyAT and the other networks over paths.
    """

    FLOOR = 1e-2  # added before the logarithm, as a share of the channel's mean power

    def __init__(self, preprocessing: Preprocessing, bands: int) -> None:
        super().__init__(preprocessing)
        self.bands = min(bands, preprocessing.window // 2)

    def forward(self, batch: Inputs) -> Tensor:
        power = frame_power(batch.windows.unfold(2, 2 * self.bands, self.bands)).mean(2)
        level = (power + self.FLOOR * relative_power(batch.windows)).log().flatten(1) / 2
        return level - level.mean(1, keepdim=True)


class CoarseSpectrum(FrontEnd):
    """Each channel's log powers, minus their mean: [windows, channels x bands].

    The bands are wide enough that a small change of speed leaves most peaks in the same band. The
    floor is low, since the valleys between resonances are as informative as the peaks.
    """

    BANDS, FRAMES = 128, 4  # at most this many bands, and at least this many frames per window
    FLOOR = 1e-4

    def forward(self, batch: Inputs) -> Tensor:
        window, channels = self.preprocessing.window, self.preprocessing.channels
        bands = min(self.BANDS, window // (2 * self.FRAMES), MAX_FEATURES // channels)
        power = frame_power(unit_variance(batch.windows).unfold(2, 2 * bands, bands)).mean(2)
        kept = slice(bands // SKIPPED, max(2, round(2 * USABLE * self.preprocessing.band * bands)))
        level = (power[..., kept] + self.FLOOR).log()
        return (level - level.mean(2, keepdim=True)).flatten(1)


class FineSpectrum(CoarseSpectrum):
    """Narrower bands, in which a tone stands higher above the noise."""

    use = "in_noise"
    BANDS, FRAMES = 512, 1
