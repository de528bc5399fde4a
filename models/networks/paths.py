"""What the networks of the ChebyAT paper share: a path graph over consecutive windows' spectra."""

import torch
from torch import Tensor

import fastgraph as fg
from models.data.labels import Labels
from models.networks.base import Network
from models.networks.blocks import spectrum
from models.networks.graphs import PathGraph
from models.networks.recipe import CHEBYAT_RECIPES
from models.networks.spectra import FLOOR, frame_power


class PathNetwork(Network):
    """Each window is a node, whose features are its FFT magnitudes.

    With `bands`, they are instead the logarithm of Welch's spectrum in that many bands, which is
    steadier, and as wide for a window of any length.
    """

    context = 10
    recipes = CHEBYAT_RECIPES

    def __init__(
        self,
        labels: Labels,
        window: int,
        standardize: bool,
        bands: int | None,
        rhythm: bool = False,
    ) -> None:
        super().__init__(labels, standardize, rhythm)
        self.bands = bands and min(bands, window // 2)
        self.inputs = self.bands or window
        self.graph = PathGraph()

    def node_features(self, windows: Tensor) -> Tensor:
        """[windows, samples] to [windows, inputs]."""
        windows = self.scaled(windows)
        if not self.bands:
            return spectrum(windows)
        power = frame_power(windows.unfold(1, 2 * self.bands, self.bands)).mean(1)
        level = (power + FLOOR).log() / 2
        return level - level.mean(1, keepdim=True)

    def link(self, nodes: Tensor, lengths: Tensor) -> tuple[fg.Graph, Tensor]:
        """The graph of the paths, and the number [windows] of each node's path."""
        batch = torch.repeat_interleave(lengths, output_size=len(nodes))
        return self.graph(nodes, batch), batch
