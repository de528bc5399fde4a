"""JLCNN, which MTAGCN's paper compares with: one small CNN, and two dense layers per task."""

import math
from itertools import pairwise

from torch import Tensor, nn

import fastgraph as fg
from models.data.labels import Labels
from models.data.preprocess import Preprocessing
from models.frontends.base import Inputs
from models.networks.base import Network, Output
from models.networks.blocks import ConvBlock
from models.networks.recipe import MTAGCN_RECIPES
from models.networks.strided import first_block

WIDTHS = (8, 16, 16, 16, 16, 16)
KERNEL = 3
POOL = 2
HIDDEN = 128


class JLCNN(Network):
    recipes = MTAGCN_RECIPES
    task_heads = ("heads.{}",)

    def __init__(
        self, labels: Labels, preprocessing: Preprocessing, *, standardize: bool = True
    ) -> None:
        super().__init__(labels, standardize)
        first = first_block(preprocessing, WIDTHS[0], KERNEL)
        self.trunk = nn.ModuleList([first, *(ConvBlock(*p, KERNEL) for p in pairwise(WIDTHS))])
        flat = WIDTHS[-1] * math.ceil(first.steps(preprocessing.window) / POOL ** len(WIDTHS))
        self.dense = nn.ModuleList(fg.nn.Linear(flat, HIDDEN) for _ in labels.tasks)
        self.heads = nn.ModuleList(fg.nn.Linear(HIDDEN, n) for n in self.tasks.values())

    def classify(self, batch: Inputs, targets: Tensor | None) -> Output:
        x = batch.windows.mT
        for block in self.trunk:
            x = block(x, POOL)
        features = [dense(x.flatten(1)).relu() for dense in self.dense]
        logits = [head(h) for head, h in zip(self.heads, features, strict=True)]
        return self.join_tasks(logits, features, targets)
