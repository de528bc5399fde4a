"""What the trainer, and everything after it, expects of a network."""

from collections.abc import Mapping, Sequence
from typing import ClassVar, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from models.data.labels import Labels
from models.networks.recipe import Recipe
from models.networks.rhythm import Rhythm


class Output(NamedTuple):
    scores: Tensor  # [windows, classes]: their softmax is each class's probability
    features: Tensor  # [windows, any]: the last hidden layer
    losses: dict[str, Tensor]  # weighted terms of the loss; empty without targets
    opinion: Tensor | None = None  # [windows, faults]: logits from an independent head


class Network(nn.Module):
    """Built as `Network(labels, window, **settings)`, and called with

    - `windows` [windows, samples];
    - `lengths` [paths], which groups consecutive windows into paths of at most `context`;
    - `targets` [windows, tasks] in training, with -1 where a label is missing.

    Runs store the settings and the `state_dict`, so neither may change its meaning. A new
    setting's default must give the behaviour from before it existed.
    """

    context: ClassVar[int] = 1
    group: ClassVar[int] = 1  # above 1, a batch's windows affect each other, and it has this many
    progress = 1.0  # the share of training that is done, which the trainer sets before each step
    recipes: ClassVar[dict[str, Recipe]]
    table: Tensor  # [classes, tasks]

    def __init__(self, labels: Labels, standardize: bool, rhythm: bool = False) -> None:
        super().__init__()
        self.standardize = standardize
        self.tasks = {task: len(names) for task, names in labels.names.items()}  # their outputs
        self.register_buffer("table", torch.tensor(labels.table), persistent=False)
        self.rhythm = Rhythm(self.tasks["fault"]) if rhythm else None

    def scaled(self, windows: Tensor) -> Tensor:
        """With `standardize`, give each window zero mean and unit variance."""
        if not self.standardize:
            return windows
        centred = windows - windows.mean(1, keepdim=True)
        return centred * centred.square().mean(1, keepdim=True).clamp_min(1e-30).rsqrt()

    def class_loss(self, scores: Tensor, targets: Tensor) -> Tensor:
        """Cross-entropy over classes, where any class that fits a partial label is right."""
        allowed = ((targets[:, None] == self.table) | (targets[:, None] < 0)).all(2)
        return (scores.logsumexp(1) - scores.masked_fill(~allowed, -torch.inf).logsumexp(1)).mean()

    def with_opinion(
        self, output: Output, windows: Tensor, lengths: Tensor, targets: Tensor | None
    ) -> Output:
        """Add the rhythm head's opinion, if there is one. It learns alone, from its own loss."""
        if self.rhythm is None:
            return output
        opinion = self.rhythm(windows, lengths)
        if targets is not None:
            output.losses["rhythm"] = F.cross_entropy(opinion, targets[:, 0])
        return output._replace(opinion=opinion)

    def join_tasks(
        self,
        logits: Sequence[Tensor],
        features: Sequence[Tensor],
        targets: Tensor | None,
        weights: Mapping[str, float] | None = None,
    ) -> Output:
        """For a head per task: a class's score is the sum of its tasks' logits.

        Each task has a cross-entropy of its own, with a weight of 1 unless `weights` has another.
        """
        scores = torch.stack([z[:, self.table[:, i]] for i, z in enumerate(logits)]).sum(0)
        losses = {}
        if targets is not None:
            for task, z, y in zip(self.tasks, logits, targets.T, strict=True):
                # Summed, since a mean over no labelled window would be NaN.
                loss = F.cross_entropy(z, y, ignore_index=-1, reduction="sum")
                losses[task] = (weights or {}).get(task, 1.0) * loss / len(y)
        return Output(scores, torch.cat(list(features), 1), losses)
