"""A plain deep belief network, in place of IDBN, for which the MTAGCN paper gives no source."""

from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

import fastgraph as fg
from models.data.labels import Labels
from models.data.preprocess import Preprocessing
from models.frontends.base import Inputs
from models.frontends.magnitudes import BandMagnitudes
from models.frontends.relations import WithRelations
from models.networks.base import Network, Output
from models.networks.recipe import MTAGCN_RECIPES

MAX_BANDS = 512  # as many as a window of 1024 samples has; a longer one is averaged down to it
WIDTHS = (256, 128, 64)
PRETRAINING = 0.25  # the share of all steps spent pretraining the layers, one after the other


class RBM(nn.Module):
    """A restricted Boltzmann machine: [N, visible] to its hidden units' probabilities."""

    def __init__(self, visible: int, hidden: int, gaussian: bool) -> None:
        """`gaussian` visible units have unit variance; the others are binary."""
        super().__init__()
        self.gaussian = gaussian
        self.up = fg.nn.Linear(visible, hidden)
        self.visible_bias = nn.Parameter(torch.zeros(visible))

    def forward(self, visible: Tensor) -> Tensor:
        return self.up(visible).sigmoid()

    def free_energy(self, visible: Tensor) -> Tensor:
        """[N], without the Gaussian's square term, which no parameter changes."""
        return -visible @ self.visible_bias - F.softplus(self.up(visible)).sum(1)

    def contrastive_divergence(self, visible: Tensor) -> Tensor:
        """A loss with the gradient of CD-1. Its value is the mean squared reconstruction error."""
        with torch.no_grad():
            rebuilt = self(visible).bernoulli() @ self.up.weight + self.visible_bias
            rebuilt = rebuilt if self.gaussian else rebuilt.sigmoid()
        gap = (self.free_energy(visible) - self.free_energy(rebuilt)).sum() / visible.numel()
        return F.mse_loss(rebuilt, visible) + (gap - gap.detach())


class OneTask(nn.Module):
    def __init__(self, bands: int, outputs: int) -> None:
        super().__init__()
        sizes = enumerate(pairwise((bands, *WIDTHS)))
        self.rbms = nn.ModuleList(RBM(*pair, gaussian=layer == 0) for layer, pair in sizes)
        self.head = fg.nn.Linear(WIDTHS[-1], outputs)

    def forward(self, x: Tensor, in_pretraining: int | None) -> tuple[Tensor, Tensor, Tensor]:
        """The logits, their features, and the loss of the layer numbered `in_pretraining`.

        While any layer is being pretrained, the gradient from the labels reaches only the head.
        """
        loss = x.new_zeros(())
        for layer, rbm in enumerate(self.rbms):
            if layer == in_pretraining:
                loss = rbm.contrastive_divergence(x)  # type: ignore[operator]
            x = rbm(x) if in_pretraining is None else rbm(x).detach()
        return self.head(x), x, loss


class DBN(Network):
    """A separate model for each task, on the spectrum with each band standardised."""

    recipes = MTAGCN_RECIPES
    task_heads = ("models.{}.head",)

    def __init__(
        self, labels: Labels, preprocessing: Preprocessing, *, standardize: bool = True
    ) -> None:
        super().__init__(labels, standardize)
        self.front = WithRelations(BandMagnitudes(preprocessing, MAX_BANDS))
        bands = self.front.width
        self.norm = nn.BatchNorm1d(bands, affine=False)
        self.models = nn.ModuleList(OneTask(bands, outputs) for outputs in self.tasks.values())

    def classify(self, batch: Inputs, targets: Tensor | None) -> Output:
        x = self.norm(self.front(batch))
        pretraining = targets is not None and self.progress < PRETRAINING
        layer = int(self.progress / PRETRAINING * len(WIDTHS)) if pretraining else None
        logits, features, errors = zip(*(model(x, layer) for model in self.models), strict=True)
        output = self.join_tasks(logits, features, targets)
        if targets is not None:
            # Under torchrun, every parameter needs a gradient in every step.
            zero = 0 * sum(parameter.sum() for parameter in self.parameters())
            output.losses["pretraining"] = torch.stack(errors).sum() + zero
        return output
