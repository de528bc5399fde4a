"""MTAGCN: a shared trunk of convolutions and graph blocks, and an attention branch per task."""

from typing import ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

import fastgraph as fg
from models.data.augment import Augmentation
from models.data.labels import Labels
from models.networks.base import Network, Output
from models.networks.blocks import ECA, ConvBlock, NormReLU, SqueezeExcite, max_pool
from models.networks.graphs import TopKGraph
from models.networks.recipe import Recipe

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

    def __init__(self, outputs: int, attention: str) -> None:
        super().__init__()
        self.gates = nn.ModuleList(ATTENTION[attention](width) for width in WIDTHS)
        self.convs = nn.ModuleList(ConvBlock(width, 2 * width, 1) for width in WIDTHS)
        self.head = fg.nn.Linear(2 * WIDTHS[-1], outputs)

    def forward(self, shared: list[Tensor]) -> tuple[Tensor, Tensor]:
        """Return the task's logits and the features they come from."""
        x = shared[0]
        for stage, (gate, conv) in enumerate(zip(self.gates, self.convs, strict=True)):
            u = shared[stage] + x if stage else x
            x = max_pool(conv(u * (1 + gate(u.mean(1))).unsqueeze(1)), POOL)
        features = x.mean(1)
        return self.head(features), features


class MTAGCN(Network):
    """A class's score is the sum of its tasks' logits, and the loss is Eq. 18."""

    recipes: ClassVar[dict[str, Recipe]] = {
        "default": Recipe(
            "adam",
            6e-3,
            batch=32,
            weight_decay=0.01,
            anneal=True,
            budget=64_000,
            overlap=0.5,
            # With one window of context, stronger changes blur severities on clean signals.
            augmentation=Augmentation(noisy_share=0.25, snr_db=(10, 30), equaliser_db=0),
        ),
        "paper": Recipe(
            "adam",
            1e-3,
            batch=32,
            epochs=300,
            windows_per_class=200,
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
                GraphBlock(-(-window // POOL**stage), width, nodes),
            )
            for stage, (inputs, width, kernel) in enumerate(
                zip((1, *WIDTHS), WIDTHS, KERNELS, strict=False)
            )
        )
        self.branches = nn.ModuleList(Branch(len(n), attention) for n in labels.names.values())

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
