"""The base class of the networks: the interface that training and prediction use."""

from collections.abc import Mapping, Sequence
from typing import ClassVar, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from models.data.labels import Labels
from models.data.preprocess import Preprocessing
from models.frontends.base import Inputs
from models.networks.direct import DirectPath
from models.networks.recipe import Recipe
from models.networks.rhythm import Rhythm


class Output(NamedTuple):
    scores: Tensor  # [windows, classes]: their softmax is each class's probability
    features: Tensor  # [windows, any]: the last hidden layer
    losses: dict[str, Tensor]  # weighted terms of the loss; empty without targets
    opinion: Tensor | None = None  # [windows, faults]: the rhythm head's logits
    direct: Tensor | None = None  # [windows, classes]: the direct path's log-probabilities


class Network(nn.Module):
    """Built as `Network(labels, preprocessing, **settings)`.

    A subclass defines `classify`. It gets a batch, whose paths have at most `context` windows, and
    in training the `targets` [windows, tasks], with -1 where a label is missing.

    Runs store the settings and the `state_dict`, so neither may change its meaning. A new
    setting's default must give the behaviour from before it existed.
    """

    context = 1  # the most consecutive windows that one prediction sees
    # If the windows of a batch affect each other's scores, the batch size to evaluate with. Else 1.
    group: ClassVar[int] = 1
    # Whether every training step launches the same kernels, and so can be replayed as a CUDA graph.
    replayable: ClassVar[bool] = False
    progress = 1.0  # the share of training that is done, which the trainer sets before each step
    recipes: ClassVar[dict[str, Recipe]]
    # The names of the output layers, whose rows `--start-from` matches by label. A task head has a
    # row for each label of one task, and {} stands for that task's number. A class head has a row
    # for each class.
    task_heads: ClassVar[tuple[str, ...]] = ()
    class_heads: ClassVar[tuple[str, ...]] = ()
    table: Tensor  # [classes, tasks]: each class's label in each task
    membership: Tensor  # [the labels of all tasks, classes]: 1 where a class has that label

    def __init__(self, labels: Labels, standardize: bool) -> None:
        super().__init__()
        self.standardize = standardize
        self.tasks = {task: len(names) for task, names in labels.names.items()}  # label counts
        self.register_buffer("table", torch.tensor(labels.table), persistent=False)
        one_hot = [F.one_hot(self.table[:, i], n) for i, n in enumerate(self.tasks.values())]
        self.register_buffer("membership", torch.cat(one_hot, 1).T.float(), persistent=False)
        self.rhythm: Rhythm | None = None
        self.direct: DirectPath | None = None

    def add_heads(
        self,
        preprocessing: Preprocessing,
        rhythm: bool,
        taper: bool,
        dropout: float,
        direct: Sequence[str],
    ) -> None:
        """Add the default recipe's rhythm head and direct path, if they are asked for.

        Each is trained independently of the rest. `Model` combines their outputs with the scores.

        Args:
            preprocessing: The run's window, sample rate, band and number of channels.
            rhythm: Whether to add the rhythm head.
            taper: Whether that head fades out the ends of a window; see `EnvelopeSpectrum`.
            dropout: The share of the envelope spectrum's lines that it hides in training.
            direct: The names of the direct path's front ends. With none, there is no direct path.
        """
        if rhythm:
            self.rhythm = Rhythm(preprocessing, self.tasks["fault"], taper, dropout)
        if direct:
            self.direct = DirectPath(preprocessing, len(self.table), direct)

    def classify(self, batch: Inputs, targets: Tensor | None) -> Output:
        raise NotImplementedError

    def forward(self, batch: Inputs, targets: Tensor | None = None) -> Output:
        scaled = batch.standardized() if self.standardize else batch
        output = self.classify(scaled, targets)
        if self.rhythm is not None:
            opinion = self.rhythm(scaled)
            output = output._replace(opinion=opinion)
            if targets is not None:
                output.losses["rhythm"] = F.cross_entropy(opinion, targets[:, 0])
        if self.direct is not None and targets is None:
            output = output._replace(direct=self.direct(batch, self.direct.features(batch)))
        return output

    def class_loss(self, scores: Tensor, targets: Tensor, weight: float = 1.0) -> Tensor:
        """Cross-entropy over classes, where any class that fits a partial label is right."""
        wrong = ((targets[:, None] != self.table) & (targets[:, None] >= 0)).any(2)
        log_right = scores.log_softmax(1).masked_fill(wrong, -torch.inf).logsumexp(1)
        return log_right.sum() * (-weight / len(scores))

    def join_tasks(
        self,
        logits: Sequence[Tensor],
        features: Sequence[Tensor],
        targets: Tensor | None,
        weights: Mapping[str, float] | None = None,
    ) -> Output:
        """The output of a network with one head per task. A class scores the sum of its logits.

        Each task has a cross-entropy of its own, with a weight of 1 unless `weights` has another.
        """
        scores = torch.cat(list(logits), 1) @ self.membership
        losses = {}
        if targets is not None:
            for task, z, y in zip(self.tasks, logits, targets.T, strict=True):
                # Summed, since a mean over no labelled window would be NaN.
                loss = F.cross_entropy(z, y, ignore_index=-1, reduction="sum")
                losses[task] = loss * ((weights or {}).get(task, 1.0) / len(y))
        return Output(scores, torch.cat(list(features), 1), losses)
