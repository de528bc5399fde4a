"""What the trainer, and everything after it, expects of a network."""

from typing import ClassVar, NamedTuple

import torch
from torch import Tensor, nn

from models.data.labels import Labels
from models.networks.recipe import Recipe


class Output(NamedTuple):
    scores: Tensor  # [windows, classes]: their softmax is each class's probability
    features: Tensor  # [windows, any]: the last hidden layer
    losses: dict[str, Tensor]  # weighted terms of the loss; empty without targets


class Network(nn.Module):
    """Built as `Network(labels, window, **settings)`, and called with

    - `windows` [windows, samples];
    - `lengths` [paths], which groups consecutive windows into paths of at most `context`;
    - `targets` [windows, tasks] in training, with -1 where a label is missing.

    Runs store the settings and the `state_dict`, so neither may change its meaning. A new
    setting's default must give the behaviour from before it existed.
    """

    context: ClassVar[int] = 1
    recipes: ClassVar[dict[str, Recipe]]
    table: Tensor  # [classes, tasks]

    def __init__(self, labels: Labels, standardize: bool) -> None:
        super().__init__()
        self.standardize = standardize
        self.register_buffer("table", torch.tensor(labels.table), persistent=False)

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
