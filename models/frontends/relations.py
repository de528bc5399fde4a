"""The relative level and phase of a recording's channels."""

import torch
from torch import Tensor

from models.data.preprocess import Preprocessing
from models.frontends.base import FrontEnd, Inputs
from models.frontends.power import frame_spectra, relative_power, unit_variance

BANDS = 6  # two octaves each, down from half the sample rate
REACH = 7  # each channel is paired with this many following ones: all pairs, up to 8 channels


class Relations(FrontEnd):
    """[windows, features], with no features for one channel.

    The features are each channel's log power minus the mean over the channels, and the real and
    imaginary parts of each pair's cross-spectrum in a few bands. The cross-spectrum is relative to
    the two channels' total power, so a band that holds only noise gives nearly zero.
    """

    pairs: Tensor
    bands: Tensor

    def __init__(self, preprocessing: Preprocessing) -> None:
        super().__init__(preprocessing)
        count, lines = preprocessing.channels, preprocessing.window // 2
        pairs = [(a, b) for a in range(count) for b in range(a + 1, min(count, a + 1 + REACH))]
        band = ((lines / torch.arange(1, lines + 1)).log2() // 2).clamp_max(BANDS - 1)
        bands = (band.unsqueeze(1) == torch.arange(BANDS)) / lines
        self.register_buffer("pairs", torch.tensor(pairs).view(-1, 2).long().T, persistent=False)
        self.register_buffer("bands", bands, persistent=False)

    def forward(self, batch: Inputs) -> Tensor:
        if self.preprocessing.channels == 1:
            return batch.windows[:, 0, :0]
        levels = relative_power(batch.standardized().windows).squeeze(2).log()
        spectra = frame_spectra(unit_variance(batch.windows))
        cross = spectra[:, self.pairs[0]] * spectra[:, self.pairs[1]].conj()
        parts = [(part @ self.bands).flatten(1) for part in (cross.real, cross.imag)]
        return torch.cat([levels - levels.mean(1, keepdim=True), *parts], 1)


class WithRelations(FrontEnd):
    """The features of a front end that drops phase, followed by the channels' relations."""

    def __init__(self, front: FrontEnd) -> None:
        super().__init__(front.preprocessing)
        self.front, self.relations = front, Relations(front.preprocessing)

    def forward(self, batch: Inputs) -> Tensor:
        features = self.front(batch)
        if self.preprocessing.channels == 1:
            return features
        relations = self.relations(batch)
        if features.dim() == 3:  # a sequence gets the same relations at every step
            relations = relations.unsqueeze(1).expand(-1, features.shape[1], -1)
        return torch.cat([features, relations], -1)
