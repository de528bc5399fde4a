"""A long window as a short sequence of spectra, which the default recipe gives MTAGCN's trunk."""

import torch
from torch import Tensor

from models.data.preprocess import Preprocessing
from models.frontends.base import FrontEnd, Inputs
from models.frontends.power import frame_power, relative_power

# Added before the logarithm, as a share of the channel's mean power. What lies below this is mostly
# the recorder's own noise.
FLOOR = 1e-2
HOPS_PER_FRAME = 4
MIN_HOP = 4
FLATTENED = 0.25  # the share of training windows whose mean spectrum is subtracted
STRETCH = 0.7  # in training, time runs exp(-0.7) to exp(0.7) times as fast: half to double speed


class Spectrogram(FrontEnd):
    """The log spectrogram of standardised windows: [windows, about `frames`, channels x bands].

    In training, the hop between frames is scaled by a random factor for each window. This imitates
    a change of shaft speed: the impacts come faster or slower, and the resonances that they excite
    stay in place. Some windows also have their mean spectrum subtracted, which forces the network
    to learn the pattern over time as well.
    """

    def __init__(self, preprocessing: Preprocessing, frames: int) -> None:
        super().__init__(preprocessing)
        self.hop = max(MIN_HOP, preprocessing.window // frames)
        self.steps, self.size = preprocessing.window // self.hop, HOPS_PER_FRAME * self.hop

    def forward(self, batch: Inputs) -> Tensor:
        windows = batch.windows
        count, _, samples = windows.shape
        wrapped = torch.cat([windows, windows[..., : self.size]], 2)
        if self.training:
            pace = windows.new_empty(count, 1).uniform_(-STRETCH, STRETCH).exp()
            starts = torch.arange(0, self.steps * self.hop, self.hop, device=windows.device) * pace
            rows = torch.arange(count, device=windows.device).unsqueeze(1)
            frames = wrapped.unfold(2, self.size, 1)[rows, :, starts.long() % samples]
        else:
            frames = wrapped.unfold(2, self.size, self.hop)[:, :, : self.steps].transpose(1, 2)
        mean_power = relative_power(windows).unsqueeze(1)
        levels = frame_power(frames).add(mean_power, alpha=FLOOR).log().flatten(2)
        if not self.training:
            return levels
        flattened = windows.new_empty(count, 1, 1).bernoulli_(FLATTENED)
        return torch.addcmul(levels, flattened, levels.mean(1, keepdim=True), value=-1)
