"""ChebyAT: Chebyshev and attention layers over a path of consecutive windows' spectra."""

from typing import ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

import fastgraph as fg
from models.data.augment import Augmentation
from models.data.labels import Labels
from models.networks.base import Network, Output
from models.networks.blocks import NormReLU, spectrum
from models.networks.graphs import PathGraph
from models.networks.recipe import Recipe

HEADS = 4
TERMS = 3  # the paper's K = 2 counts hops


class ChebyAT(Network):
    """Classifies each node, and rebuilds its spectrum from the logits as a second task (Eq. 16)."""

    context = 10
    recipes: ClassVar[dict[str, Recipe]] = {
        "default": Recipe(
            "adam",
            1e-3,
            batch=128,
            weight_decay=0.01,
            anneal=True,
            budget=96_000,
            overlap=0.5,
            augmentation=Augmentation(),
        ),
        "paper": Recipe(
            "sgd",
            1e-3,
            batch=64 * context,
            weight_decay=5e-4,
            epochs=100,
            windows_per_class=750,
            split="random",
            settings={"standardize": False},
        ),
    }

    def __init__(
        self,
        labels: Labels,
        window: int,
        *,
        standardize: bool = True,
        symmetrize: str = "operator",
        reconstruction_weight: float = 1.0,
        width: int = 1024,
    ) -> None:
        super().__init__(labels, standardize)
        classes = len(labels.classes)
        self.reconstruction_weight = reconstruction_weight
        self.graph = PathGraph()
        # Out-degree would drop the last edge of a directed path.
        self.cheb_in = fg.nn.ChebConv(window, width, TERMS, symmetrize=symmetrize, degree="mean")
        self.cheb_in_norm = NormReLU(width)
        self.gat = fg.nn.GATConv(width, width, heads=HEADS)
        self.gat_norm = NormReLU(HEADS * width)
        self.dense = fg.nn.Linear(HEADS * width, width // 2)
        self.dropout = nn.Dropout(0.2)
        self.cheb_out = fg.nn.ChebConv(
            width // 2, classes, TERMS, symmetrize=symmetrize, degree="mean"
        )
        self.cheb_out_norm = nn.BatchNorm1d(classes)
        self.reconstruct = fg.nn.Linear(classes, window)

    def forward(self, windows: Tensor, lengths: Tensor, targets: Tensor | None = None) -> Output:
        spectra = spectrum(self.scaled(windows))
        batch = torch.repeat_interleave(lengths, output_size=len(windows))
        graph = self.graph(spectra, batch)
        x = self.cheb_in_norm(self.cheb_in(spectra, graph, batch=batch))
        x = self.gat_norm(self.gat(x, graph))
        features = self.dense(x).relu()
        scores = self.cheb_out_norm(self.cheb_out(self.dropout(features), graph, batch=batch))
        losses = {}
        if targets is not None:
            error = F.mse_loss(self.reconstruct(scores), spectra)
            losses["classification"] = self.class_loss(scores, targets)
            losses["reconstruction"] = self.reconstruction_weight * error
        return Output(scores, features, losses)
