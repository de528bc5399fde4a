"""What the networks of the ChebyAT paper share: a path graph over consecutive windows' spectra."""

import torch
from torch import Tensor

import fastgraph as fg
from models.data.labels import Labels
from models.data.preprocess import Preprocessing
from models.frontends.magnitudes import Magnitudes
from models.frontends.relations import WithRelations
from models.frontends.welch import LogSpectrum
from models.networks.base import Network
from models.networks.graphs import PathGraph
from models.networks.recipe import CHEBYAT_RECIPES


class PathNetwork(Network):
    """Each window is a node, whose features are its FFT magnitudes.

    With `bands`, they are instead the logarithm of Welch's spectrum in that many bands, which is
    less noisy, and has the same width for a window of any length.
    """

    context = 10
    recipes = CHEBYAT_RECIPES

    def __init__(
        self, labels: Labels, preprocessing: Preprocessing, standardize: bool, bands: int | None
    ) -> None:
        super().__init__(labels, standardize)
        self.front = WithRelations(
            LogSpectrum(preprocessing, bands) if bands else Magnitudes(preprocessing)
        )
        self.inputs = self.front.width
        self.graph = PathGraph()

    def link(self, nodes: Tensor, lengths: Tensor) -> tuple[fg.Graph, Tensor]:
        """The graph of the paths, and the index [windows] of the path that each node is in."""
        batch = torch.repeat_interleave(lengths, output_size=len(nodes))
        return self.graph(nodes, batch), batch
