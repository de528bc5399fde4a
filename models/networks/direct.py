"""A direct path from a window's averaged features to the classes: logistic regression.

Clean windows are best told apart by faint parts of the spectrum, which noise buries. One
regression cannot serve both cases, so this is a mixture of experts: one regression for each level
of noise, and a gate that estimates a window's level. `models/training/direct.py` fits them all
before the first epoch.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from models.data.augment import NOISE_LEVELS
from models.data.preprocess import Preprocessing
from models.frontends import front_end_class
from models.frontends.base import Inputs


def _frozen(*shape: int) -> nn.Parameter:
    """A parameter that is saved with the network, but that the optimiser does not change."""
    return nn.Parameter(torch.zeros(shape), requires_grad=False)


class DirectPath(nn.Module):
    """Log-probabilities [windows, classes], averaged over each run of consecutive windows.

    `experts` [noise levels, classes, features + 1] holds the regressions, and `gate` [noise levels,
    features + 1] the one that weights them.
    """

    def __init__(
        self, preprocessing: Preprocessing, classes: int, front_ends: Sequence[str]
    ) -> None:
        super().__init__()
        fronts = [front_end_class(name)(preprocessing) for name in front_ends]
        self.fronts = nn.ModuleList(fronts)
        widths = [front.width for front in fronts]
        # For each feature: the name of its front end, and that front end's `use`.
        self.names = np.repeat(front_ends, widths)
        self.uses = np.repeat([front.use for front in fronts], widths)
        # The last column is the bias.
        self.experts = _frozen(len(NOISE_LEVELS), classes, len(self.uses) + 1)
        self.gate = _frozen(len(NOISE_LEVELS), len(self.uses) + 1)

    def features(self, batch: Inputs) -> Tensor:
        """[windows, features + 1], ending in a column of ones."""
        ones = batch.windows.new_ones(len(batch.windows), 1)
        return torch.cat([*(front(batch) for front in self.fronts), ones], 1)

    def forward(self, batch: Inputs, features: Tensor) -> Tensor:
        by_level = torch.einsum("wf,lcf->wlc", features, self.experts).log_softmax(2)
        levels = (features @ self.gate.T).log_softmax(1)
        return batch.path_means((by_level + levels.unsqueeze(2)).logsumexp(1))
