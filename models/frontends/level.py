"""The overall level of a window."""

from torch import Tensor

from models.frontends.base import FrontEnd, Inputs
from models.frontends.power import TINY


class Level(FrontEnd):
    """Each channel's log variance: [windows, channels]. It changes with the sensor's gain."""

    use = "if_needed"

    def forward(self, batch: Inputs) -> Tensor:
        return (batch.windows.var(2) + TINY).log()
