"""MTAGCN: a shared trunk of convolutions and graph blocks, and an attention branch per task."""

from collections.abc import Sequence

import torch.nn.functional as F
from torch import Tensor, nn

import fastgraph as fg
from models.data.labels import Labels
from models.data.preprocess import Preprocessing
from models.frontends.base import Inputs
from models.frontends.relations import WithRelations
from models.frontends.spectrogram import Spectrogram
from models.networks.bands import TERMS, BandGraph
from models.networks.base import Network, Output
from models.networks.blocks import ECA, ConvBlock, NormReLU, SqueezeExcite
from models.networks.graphs import TopKGraph
from models.networks.recipe import MTAGCN_RECIPES, with_additions

WIDTHS = (16, 32, 64)
KERNELS = (7, 5, 3)
POOL = 4
MIXED = 32  # the number of channels that a spectrogram's frequency bands are projected to
ATTENTION = {"eca": ECA, "se": SqueezeExcite}


class GraphBlock(nn.Module):
    """Links each node to the five most similar ones (Eq. 13), and convolves on that graph (Eq. 9).

    Keeps the shape [B, T, C]. Every window has a graph of its own.
    """

    def __init__(self, steps: int, channels: int, nodes: str, residual: bool) -> None:
        super().__init__()
        self.residual = residual
        self.over_channels = {"time": False, "channels": True}[nodes]
        features = steps if self.over_channels else channels
        self.embed = fg.nn.Linear(features, 10)
        self.graph = TopKGraph(k=5)
        self.conv = fg.nn.ChebConv(features, features, K=3)
        self.norm = NormReLU(channels)

    def forward(self, x: Tensor) -> Tensor:
        nodes = x.mT.contiguous() if self.over_channels else x
        graph = self.graph(self.embed(nodes).sigmoid())
        out = self.conv(nodes.flatten(0, 1), graph).view(nodes.shape)
        out = self.norm(out.mT if self.over_channels else out)
        return x + out if self.residual else out


class Stem(nn.Module):
    """Maps a batch of windows to [B, steps, MIXED]: a spectrogram, then a 1x1 convolution."""

    def __init__(self, preprocessing: Preprocessing, frames: int, link_bands: bool) -> None:
        super().__init__()
        spectrogram = Spectrogram(preprocessing, frames)
        self.steps, self.levels = spectrogram.steps, WithRelations(spectrogram)
        self.bands = BandGraph() if link_bands else nn.Identity()
        self.mix = ConvBlock(self.levels.width * (TERMS if link_bands else 1), MIXED, 1)

    def forward(self, batch: Inputs) -> Tensor:
        return self.mix(self.bands(self.levels(batch)))


class Branch(nn.Module):
    """The layers of one task.

    Each stage adds the trunk's features to the previous stage's output, u = shared + previous, and
    computes pool(conv(u + u gate(u))), where the gate is the channel attention.
    """

    def __init__(self, outputs: int, attention: str | None) -> None:
        super().__init__()
        self.gates = nn.ModuleList(ATTENTION[attention](width) for width in WIDTHS if attention)
        self.convs = nn.ModuleList(ConvBlock(width, 2 * width, 1) for width in WIDTHS)
        self.head = fg.nn.Linear(2 * WIDTHS[-1], outputs)

    def forward(self, shared: list[Tensor], first_means: Tensor | None) -> tuple[Tensor, Tensor]:
        """The task's logits and the features that they come from, given each trunk stage's output.

        `first_means` is the mean of `shared[0]` over time, which every task's first gate reads.
        """
        x = shared[0]
        for stage, conv in enumerate(self.convs):
            u = shared[stage] + x if stage else x
            if self.gates:
                gate = self.gates[stage](u.mean(1) if stage else first_means)
                u = u * (1 + gate).unsqueeze(1)
            x = conv(u, POOL)
        features = x.mean(1)
        return self.head(features), features


class MTAGCN(Network):
    """A class's score is the sum of its tasks' logits, and the loss is the paper's Eq. 18.

    With the default arguments this is the paper's network.

    Args:
        labels, preprocessing, standardize: As for `Network`.
        nodes: Whether the nodes of the graph blocks are the "time" steps or the "channels". With
            "bands", one `BandGraph` on the spectrogram replaces the graph blocks.
        attention: The branches' channel attention: "eca", or "se" for squeeze and excitation.
        fault_weight, severity_weight: The weight of each task's loss.
        frames: If given, the trunk reads a spectrogram with about this many time steps, in place
            of the raw samples.
        residual: Add each graph block's input to its output.
        joint_loss: Add a loss on the scores of the classes, which teaches the tasks to agree.
        bias_before_norm: Whether layers that feed a batch norm have a bias. It has no effect on
            what the network can learn, and its gradient takes time.
        rhythm, taper, line_dropout, direct: The extra heads, as for `Network.add_heads`.
    """

    recipes = with_additions(
        MTAGCN_RECIPES,
        {"frames": 256, "residual": True, "joint_loss": True, "bias_before_norm": False},
        budget=24_000,
    )
    task_heads = ("branches.{}.head",)
    has_graphs = has_attention = replayable = True

    def __init__(
        self,
        labels: Labels,
        preprocessing: Preprocessing,
        *,
        standardize: bool = True,
        nodes: str = "time",
        attention: str = "eca",
        fault_weight: float = 1.0,
        severity_weight: float = 1.0,
        frames: int | None = None,
        residual: bool = False,
        joint_loss: bool = False,
        bias_before_norm: bool = True,
        rhythm: bool = False,
        taper: bool = False,
        line_dropout: float = 0.0,
        direct: Sequence[str] = (),
    ) -> None:
        super().__init__(labels, standardize)
        self.add_heads(preprocessing, rhythm, taper, line_dropout, direct)
        self.weights = {"fault": fault_weight, "severity": severity_weight}
        self.joint_loss = joint_loss and len(labels.tasks) > 1
        self.front = Stem(preprocessing, frames, link_bands=nodes == "bands") if frames else None
        steps, channels = (
            (self.front.steps, MIXED)
            if self.front
            else (preprocessing.window, preprocessing.channels)
        )
        self.trunk = nn.ModuleList(
            nn.Sequential(
                ConvBlock(inputs, width, kernel),
                ConvBlock(width, width, kernel),
                GraphBlock(-(-steps // POOL**stage), width, nodes, residual)
                if self.has_graphs and nodes != "bands"
                else nn.Identity(),
            )
            for stage, (inputs, width, kernel) in enumerate(
                zip((channels, *WIDTHS), WIDTHS, KERNELS, strict=False)
            )
        )
        self.branches = nn.ModuleList(
            Branch(len(n), attention if self.has_attention else None) for n in labels.names.values()
        )
        if not bias_before_norm:
            self._remove_cancelled_biases()

    def _remove_cancelled_biases(self) -> None:
        """Batch normalisation subtracts each channel's mean, and with it any bias added before."""
        for block in self.modules():
            is_graph_over_time = isinstance(block, GraphBlock) and not block.over_channels
            if isinstance(block, ConvBlock) or is_graph_over_time:
                block.get_submodule("conv").register_parameter("bias", None)

    def classify(self, batch: Inputs, targets: Tensor | None) -> Output:
        x = self.front(batch) if self.front else batch.windows.mT
        shared: list[Tensor] = []
        for stage in self.trunk:
            if shared:
                x = F.max_pool1d(shared[-1].mT, POOL, ceil_mode=True).mT
            shared.append(stage(x))
        means = shared[0].mean(1) if self.has_attention else None
        logits, features = zip(*(branch(shared, means) for branch in self.branches), strict=True)
        output = self.join_tasks(logits, features, targets, self.weights)
        if self.joint_loss and targets is not None:
            weight = min(self.weights.values())
            output.losses["joint"] = self.class_loss(output.scores, targets, weight)
        return output


class M1(MTAGCN):
    """The ablation without graph blocks."""

    has_graphs = False


class M2(MTAGCN):
    """The ablation without attention."""

    has_attention = False
