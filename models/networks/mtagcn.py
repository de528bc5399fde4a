"""MTAGCN: a shared trunk of convolutions and graph blocks, and an attention branch per task."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

import fastgraph as fg
from models.data.labels import Labels
from models.networks.base import Network, Output
from models.networks.blocks import ECA, ConvBlock, NormReLU, SqueezeExcite, max_pool
from models.networks.graphs import TopKGraph
from models.networks.recipe import MTAGCN_RECIPES

WIDTHS = (16, 32, 64)
KERNELS = (7, 5, 3)
POOL = 4
ATTENTION = {"eca": ECA, "se": SqueezeExcite}


class GraphBlock(nn.Module):
    """Link each node to the five most like it (Eq. 13), and convolve over the links (Eq. 9).

    Keeps the shape [B, T, C]. Every window has a graph of its own.
    """

    def __init__(self, steps: int, channels: int, nodes: str) -> None:
        super().__init__()
        self.over_channels = {"time": False, "channels": True}[nodes]
        features = steps if self.over_channels else channels
        self.embed = fg.nn.Linear(features, 10)
        self.graph = TopKGraph(k=5)
        self.conv = fg.nn.ChebConv(features, features, K=3)
        self.norm = NormReLU(channels)

    def forward(self, x: Tensor) -> Tensor:
        x = x.mT.contiguous() if self.over_channels else x
        x = self.conv(x.flatten(0, 1), self.graph(self.embed(x).sigmoid())).view(x.shape)
        return self.norm(x.mT if self.over_channels else x)


class Branch(nn.Module):
    """One task. At each stage u = shared + previous, and next = pool(conv(u + attention(u)))."""

    def __init__(self, outputs: int, attention: str | None) -> None:
        super().__init__()
        self.gates = nn.ModuleList(ATTENTION[attention](width) for width in WIDTHS if attention)
        self.convs = nn.ModuleList(ConvBlock(width, 2 * width, 1) for width in WIDTHS)
        self.head = fg.nn.Linear(2 * WIDTHS[-1], outputs)

    def forward(self, shared: list[Tensor]) -> tuple[Tensor, Tensor]:
        """Return the task's logits and the features they come from."""
        x = shared[0]
        for stage, conv in enumerate(self.convs):
            u = shared[stage] + x if stage else x
            if self.gates:
                u = u * (1 + self.gates[stage](u.mean(1))).unsqueeze(1)
            x = max_pool(conv(u), POOL)
        features = x.mean(1)
        return self.head(features), features


class MTAGCN(Network):
    """A class's score is the sum of its tasks' logits, and the loss is Eq. 18."""

    recipes = MTAGCN_RECIPES
    has_graphs = has_attention = True

    def __init__(
        self,
        labels: Labels,
        window: int,
        *,
        standardize: bool = True,
        nodes: str = "time",
        attention: str = "eca",
        fault_weight: float = 1.0,
        severity_weight: float = 1.0,
    ) -> None:
        super().__init__(labels, standardize)
        weights = {"fault": fault_weight, "severity": severity_weight}
        self.weights = {task: weights.get(task, 1.0) for task in labels.tasks}
        self.trunk = nn.ModuleList(
            nn.Sequential(
                ConvBlock(inputs, width, kernel),
                ConvBlock(width, width, kernel),
                GraphBlock(-(-window // POOL**stage), width, nodes)
                if self.has_graphs
                else nn.Identity(),
            )
            for stage, (inputs, width, kernel) in enumerate(
                zip((1, *WIDTHS), WIDTHS, KERNELS, strict=False)
            )
        )
        self.branches = nn.ModuleList(
            Branch(len(n), attention if self.has_attention else None) for n in labels.names.values()
        )

    def forward(self, windows: Tensor, lengths: Tensor, targets: Tensor | None = None) -> Output:
        shared: list[Tensor] = []
        for stage in self.trunk:
            x = max_pool(shared[-1], POOL) if shared else self.scaled(windows).unsqueeze(2)
            shared.append(stage(x))
        logits, features = zip(*(branch(shared) for branch in self.branches), strict=True)
        scores = torch.stack([z[:, self.table[:, i]] for i, z in enumerate(logits)]).sum(0)
        losses = {}
        if targets is not None:
            for (task, weight), z, y in zip(self.weights.items(), logits, targets.T, strict=True):
                # Summed, since a mean over no labelled window would be NaN.
                loss = F.cross_entropy(z, y, ignore_index=-1, reduction="sum")
                losses[task] = weight * loss / len(y)
        return Output(scores, torch.cat(features, 1), losses)


class M1(MTAGCN):
    """The ablation without graph blocks."""

    has_graphs = False


class M2(MTAGCN):
    """The ablation without attention."""

    has_attention = False
