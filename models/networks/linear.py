"""The linear baseline, which every network is compared with."""

from torch import Tensor

from models.data.labels import Labels
from models.data.preprocess import Preprocessing
from models.frontends import FRONT_ENDS
from models.frontends.base import Inputs
from models.networks.base import Network, Output
from models.networks.direct import DirectPath


class Linear(Network):
    """A direct path with no neural network beside it. It is fitted in seconds, and never saved."""

    def __init__(self, labels: Labels, preprocessing: Preprocessing, *, context: int = 1) -> None:
        super().__init__(labels, standardize=False)
        self.context = context
        self.direct: DirectPath = DirectPath(preprocessing, len(labels.classes), list(FRONT_ENDS))

    def forward(self, batch: Inputs, targets: Tensor | None = None) -> Output:
        features = self.direct.features(batch)
        return Output(self.direct(batch, features), features[:, :-1], {})
