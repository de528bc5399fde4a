"""MRFGCN, which MTAGCN's paper compares with: graph convolutions of three receptive fields."""

from itertools import pairwise

import torch
from torch import Tensor, nn

import fastgraph as fg
from models.data.labels import Labels
from models.data.preprocess import Preprocessing
from models.frontends.base import Inputs
from models.networks.base import Network, Output
from models.networks.blocks import ConvBlock
from models.networks.graphs import TopKGraph
from models.networks.recipe import MTAGCN_RECIPES
from models.networks.strided import first_block

CHANNELS = (16, 32, 64, 128)
POOL = 4
FEATURES = 256
TERMS = (1, 2, 3)
WIDTHS = (400, 100)


class ReceptiveFields(nn.Module):
    """ChebConvs of 1, 2 and 3 terms side by side, then BatchNorm: [N, in] to [N, 3 width]."""

    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.convs = nn.ModuleList(fg.nn.ChebConv(inputs, width, terms) for terms in TERMS)
        self.norm = nn.BatchNorm1d(len(TERMS) * width)

    def forward(self, x: Tensor, graph: fg.Graph) -> Tensor:
        return self.norm(torch.cat([conv(x, graph) for conv in self.convs], 1))


class OneTask(nn.Module):
    """A CNN turns each window into a node, which is linked to the five most like it."""

    def __init__(self, preprocessing: Preprocessing, outputs: int) -> None:
        super().__init__()
        first = first_block(preprocessing, CHANNELS[0], 15)
        self.cnn = nn.ModuleList([first, *(ConvBlock(*pair, 3) for pair in pairwise(CHANNELS))])
        self.embed = fg.nn.Linear(CHANNELS[-1], FEATURES)
        self.graph = TopKGraph(k=5)
        self.wide = ReceptiveFields(FEATURES, WIDTHS[0])
        self.narrow = ReceptiveFields(len(TERMS) * WIDTHS[0], WIDTHS[1])
        self.dense = fg.nn.Linear(len(TERMS) * WIDTHS[1], FEATURES)
        self.dropout = nn.Dropout(0.5)
        self.head = fg.nn.Linear(FEATURES, outputs)

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """From [windows, samples, channels], the task's logits and the features they come from."""
        for block in self.cnn:
            x = block(x, POOL)
        nodes = self.embed(x.mean(1)).relu()
        graph = self.graph(nodes.unsqueeze(0))
        features = self.dense(self.narrow(self.wide(nodes, graph), graph)).relu()
        return self.head(self.dropout(features)), features


class MRFGCN(Network):
    """A separate model for each task. A window's scores depend on the others in its batch."""

    group = 32  # the paper's batch
    recipes = MTAGCN_RECIPES
    task_heads = ("models.{}.head",)

    def __init__(
        self, labels: Labels, preprocessing: Preprocessing, *, standardize: bool = True
    ) -> None:
        super().__init__(labels, standardize)
        self.models = nn.ModuleList(
            OneTask(preprocessing, outputs) for outputs in self.tasks.values()
        )

    def classify(self, batch: Inputs, targets: Tensor | None) -> Output:
        x = batch.windows.mT
        logits, features = zip(*(model(x) for model in self.models), strict=True)
        return self.join_tasks(logits, features, targets)
