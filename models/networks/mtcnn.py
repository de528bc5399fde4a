"""MTCNN, which MTAGCN's paper compares with: five shared convolutions, and two per task."""

from itertools import pairwise

from torch import Tensor, nn

import fastgraph as fg
from models.data.labels import Labels
from models.data.preprocess import Preprocessing
from models.frontends.base import Inputs
from models.networks.base import Network, Output
from models.networks.recipe import MTAGCN_RECIPES
from models.networks.strided import StridedBlock, first_block

TRUNK = ((16, 12), (16, 12), (24, 9), (24, 9), (32, 6))  # (channels, kernel)
BRANCH = ((32, 6), (64, 3))
STRIDE = 2


def _blocks(*shapes: tuple[int, int]) -> list[StridedBlock]:
    """One block per (channels, kernel), except the first, which gives the input's channels."""
    return [StridedBlock(before[0], *shape, STRIDE) for before, shape in pairwise(shapes)]


class MTCNN(Network):
    recipes = MTAGCN_RECIPES
    task_heads = ("heads.{}",)

    def __init__(
        self, labels: Labels, preprocessing: Preprocessing, *, standardize: bool = True
    ) -> None:
        super().__init__(labels, standardize)
        self.trunk = nn.Sequential(first_block(preprocessing, *TRUNK[0], STRIDE), *_blocks(*TRUNK))
        self.branches = nn.ModuleList(
            nn.Sequential(*_blocks(TRUNK[-1], *BRANCH)) for _ in labels.tasks
        )
        self.heads = nn.ModuleList(fg.nn.Linear(BRANCH[-1][0], n) for n in self.tasks.values())

    def classify(self, batch: Inputs, targets: Tensor | None) -> Output:
        shared = self.trunk(batch.windows.mT)
        features = [branch(shared).mean(1) for branch in self.branches]
        logits = [head(x) for head, x in zip(self.heads, features, strict=True)]
        return self.join_tasks(logits, features, targets)
