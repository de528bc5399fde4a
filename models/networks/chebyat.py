"""ChebyAT: Chebyshev and attention layers over a path of consecutive windows' spectra."""

from collections.abc import Sequence

import torch.nn.functional as F
from torch import Tensor, nn

import fastgraph as fg
from models.data.labels import Labels
from models.data.preprocess import Preprocessing
from models.frontends.base import Inputs
from models.networks.base import Output
from models.networks.blocks import NormReLU
from models.networks.paths import PathNetwork
from models.networks.recipe import CHEBYAT_RECIPES, with_additions

HEADS = 4
TERMS = 3  # Chebyshev terms T0, T1 and T2; the paper's K = 2 is the highest order


class ChebyAT(PathNetwork):
    """Classifies each node, and rebuilds its spectrum from the logits as a second task (Eq. 16)."""

    recipes = with_additions(
        CHEBYAT_RECIPES, {"width": 256}, learning_rate=4e-3, batch=64, budget=32_000
    )
    class_heads = ("cheb_out", "cheb_out_norm")
    reconstructs = True

    def __init__(
        self,
        labels: Labels,
        preprocessing: Preprocessing,
        *,
        standardize: bool = True,
        symmetrize: str = "operator",
        reconstruction_weight: float = 1.0,
        width: int = 1024,
        bands: int | None = None,
        rhythm: bool = False,
        taper: bool = False,
        line_dropout: float = 0.0,
        direct: Sequence[str] = (),
    ) -> None:
        super().__init__(labels, preprocessing, standardize, bands)
        self.add_heads(preprocessing, rhythm, taper, line_dropout, direct)
        classes = len(labels.classes)
        self.reconstruction_weight = reconstruction_weight
        # The degree is the mean of in-degree and out-degree. A path's last node has an out-degree
        # of 0, so normalising by that alone would remove the edge into it.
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

    def classify(self, batch: Inputs, targets: Tensor | None) -> Output:
        spectra = self.front(batch)
        graph, paths = self.link(spectra, batch.lengths)
        x = self.cheb_in_norm(self.cheb_in(spectra, graph, batch=paths))
        x = self.gat_norm(self.gat(x, graph))
        features = self.dense(x).relu()
        scores = self.cheb_out_norm(self.cheb_out(self.dropout(features), graph, batch=paths))
        losses = {}
        if targets is not None:
            losses["classification"] = self.class_loss(scores, targets)
        if targets is not None and self.reconstructs:
            error = F.mse_loss(self.reconstruct(scores), spectra)
            losses["reconstruction"] = self.reconstruction_weight * error
        return Output(scores, features, losses)


class SChebyA(ChebyAT):
    """The ablation without reconstruction."""

    reconstructs = False
