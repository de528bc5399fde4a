"""What the networks of the ChebyAT paper share: a path graph over consecutive windows' spectra."""

import torch
from torch import Tensor

import fastgraph as fg
from models.data.labels import Labels
from models.networks.base import Network
from models.networks.blocks import spectrum
from models.networks.graphs import PathGraph
from models.networks.recipe import CHEBYAT_RECIPES


class PathNetwork(Network):
    """Each window is a node with `inputs` features."""

    context = 10
    recipes = CHEBYAT_RECIPES

    def __init__(self, labels: Labels, window: int, standardize: bool) -> None:
        super().__init__(labels, standardize)
        self.inputs = window
        self.graph = PathGraph()

    def node_features(self, windows: Tensor) -> Tensor:
        """[windows, samples] to [windows, inputs]."""
        return spectrum(self.scaled(windows))

    def link(self, nodes: Tensor, lengths: Tensor) -> tuple[fg.Graph, Tensor]:
        """The graph of the paths, and the number [windows] of each node's path."""
        batch = torch.repeat_interleave(lengths, output_size=len(nodes))
        return self.graph(nodes, batch), batch
