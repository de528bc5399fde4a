"""ChebyAT: Chebyshev and attention layers over a path of consecutive windows' spectra."""

import torch.nn.functional as F
from torch import Tensor, nn

import fastgraph as fg
from models.data.labels import Labels
from models.networks.base import Output
from models.networks.blocks import NormReLU
from models.networks.paths import PathNetwork
from models.networks.recipe import CHEBYAT_RECIPES, with_additions

HEADS = 4
TERMS = 3  # the paper's K = 2 counts hops


class ChebyAT(PathNetwork):
    """Classifies each node, and rebuilds its spectrum from the logits as a second task (Eq. 16)."""

    recipes = with_additions(CHEBYAT_RECIPES, rhythm=True)
    reconstructs = True

    def __init__(
        self,
        labels: Labels,
        window: int,
        *,
        standardize: bool = True,
        symmetrize: str = "operator",
        reconstruction_weight: float = 1.0,
        width: int = 1024,
        bands: int | None = None,
        rhythm: bool = False,
    ) -> None:
        super().__init__(labels, window, standardize, bands, rhythm)
        classes = len(labels.classes)
        self.reconstruction_weight = reconstruction_weight
        # Out-degree would drop the last edge of a directed path.
        self.cheb_in = fg.nn.ChebConv(
            self.inputs, width, TERMS, symmetrize=symmetrize, degree="mean"
        )
        self.cheb_in_norm = NormReLU(width)
        self.gat = fg.nn.GATConv(width, width, heads=HEADS)
        self.gat_norm = NormReLU(HEADS * width)
        self.dense = fg.nn.Linear(HEADS * width, width // 2)
        self.dropout = nn.Dropout(0.2)
        self.cheb_out = fg.nn.ChebConv(
            width // 2, classes, TERMS, symmetrize=symmetrize, degree="mean"
        )
        self.cheb_out_norm = nn.BatchNorm1d(classes)
        if self.reconstructs:
            self.reconstruct = fg.nn.Linear(classes, self.inputs)

    def forward(self, windows: Tensor, lengths: Tensor, targets: Tensor | None = None) -> Output:
        spectra = self.node_features(windows)
        graph, batch = self.link(spectra, lengths)
        x = self.cheb_in_norm(self.cheb_in(spectra, graph, batch=batch))
        x = self.gat_norm(self.gat(x, graph))
        features = self.dense(x).relu()
        scores = self.cheb_out_norm(self.cheb_out(self.dropout(features), graph, batch=batch))
        losses = {}
        if targets is not None:
            losses["classification"] = self.class_loss(scores, targets)
        if targets is not None and self.reconstructs:
            error = F.mse_loss(self.reconstruct(scores), spectra)
            losses["reconstruction"] = self.reconstruction_weight * error
        output = Output(scores, features, losses)
        return self.with_opinion(output, windows, lengths, targets)


class SChebyA(ChebyAT):
    """The ablation without reconstruction."""

    reconstructs = False
