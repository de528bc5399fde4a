"""The training loop. An epoch depends only on the state before it, the seed and its number."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from models import cli
from models.data.segment import Segment, joined, speeds
from models.data.windows import Sampler
from models.diagnosis.metrics import measure, truth_of
from models.diagnosis.model import Model
from models.errors import InputError
from models.frontends.base import Inputs, as_inputs
from models.networks.recipe import Recipe
from models.tensor_file import under
from models.training.prepare import Prepared
from models.training.replay import Gradients
from models.training.team import Team

MIN_STEPS = 16  # per epoch, so that BatchNorm's running statistics settle on little data too
MIN_EPOCHS, MAX_EPOCHS = 3, 100
WARM_UP = 0.05  # the share of all steps in which the learning rate rises


class Trainer:
    def __init__(
        self,
        model: Model,
        data: Prepared,
        recipe: Recipe,
        epochs: int | None,
        seed: int,
        team: Team,
    ) -> None:
        self.model, self.data, self.recipe, self.seed, self.team = model, data, recipe, seed, team
        per_class = recipe.windows_per_class
        segments = joined(data.split.train) if per_class else data.split.train
        self.targets = self._targets(segments)
        signals, self.rpm = [segment.signal for segment in segments], speeds(segments)
        self.sampler = Sampler(signals, self.targets, data.preprocessing.window, data.stride)
        if per_class:
            self.sampler.keep(per_class, model.network.context)
        windows = per_class * self.sampler.class_count if per_class else self.sampler.counts.sum()
        self.steps = max(math.ceil(windows / recipe.batch), 1 if per_class else MIN_STEPS)
        affordable = round(recipe.budget / (self.steps * recipe.batch))
        self.epochs = epochs or recipe.epochs or min(max(affordable, MIN_EPOCHS), MAX_EPOCHS)
        self.network = team.wrap(model.network.to(team.device))
        replay = model.network.replayable and team.device.type == "cuda" and team.size == 1
        self.gradients = Gradients(self.network, replay, note=partial(cli.say, "note"))
        self.optimizer = _optimizer(model.network, recipe)

    def _targets(self, segments: list[Segment]) -> np.ndarray:
        return self.model.labels.targets(segment.recording.source for segment in segments)

    def train_epoch(self, epoch: int, go_on: Callable[[], bool]) -> dict[str, float] | None:
        """Train one epoch, and return the mean of each loss.

        `go_on` is called after every step. If it returns False, the result is None.
        """
        rng = np.random.default_rng([self.seed, epoch, self.team.rank])
        torch.manual_seed(int(rng.integers(2**62)))
        self.network.train()
        total = torch.zeros((), device=self.team.device)
        for step in range(self.steps):
            done = ((epoch - 1) * self.steps + step + 0.5) / (self.epochs * self.steps)
            self.model.network.progress = done
            for group in self.optimizer.param_groups:
                group["lr"] = self._learning_rate(done)
            losses = self.gradients(*self._draw(rng))
            self.optimizer.step()
            total = total + torch.stack(list(losses.values()))
            if not go_on():
                return None
        means = self.team.mean(total / self.steps)
        if not means.isfinite().all():
            raise InputError(
                f"the loss overflowed in epoch {epoch}; rescale the signals or weights"
            )
        return dict(zip(losses, means.tolist(), strict=True))

    def _draw(self, rng: np.random.Generator) -> tuple[Inputs, Tensor]:
        augment = self.recipe.augmentation
        size = max(2, math.ceil(self.recipe.batch / self.team.size))
        batch = self.sampler.draw(size, self.model.network.context, augment is not None, rng)
        preprocessing, device = self.data.preprocessing, self.team.device
        if augment:
            batch.windows = augment(batch, preprocessing.band, rng)
        targets = torch.from_numpy(self.targets[batch.owners]).to(device)
        return as_inputs(batch, preprocessing.sample_rate, self.rpm, device), targets

    def _learning_rate(self, done: float) -> float:
        if not self.recipe.anneal:
            return self.recipe.learning_rate
        return self.recipe.learning_rate * min(done / WARM_UP, (1 + math.cos(math.pi * done)) / 2)

    def validate(self) -> dict[str, float]:
        """Calibrate the model on the validation part, and score it there."""
        model, segments = self.model, self.data.split.validation
        allowed = model.labels.allowed(self._targets(segments))
        scored, loss = model.calibrate(segments, allowed)
        truth = truth_of(model.labels, segments, scored)
        joint = measure(model.labels, truth, model.probabilities(scored.scores))["joint"]
        return {"accuracy": joint["accuracy"], "recall": joint["recall"], "loss": loss}

    def state(self) -> dict[str, Tensor]:
        tensors = self.model.network.state_dict(prefix="network.")
        for name, parameter in self.model.network.named_parameters():
            for key, value in self.optimizer.state.get(parameter, {}).items():
                tensors[f"optimizer.{name}.{key}"] = value
        return tensors

    def restore(self, tensors: dict[str, Tensor]) -> None:
        network = self.model.network
        network.load_state_dict(under("network.", tensors))
        names = [name for name, _ in network.named_parameters()]
        state = {index: under(f"optimizer.{name}.", tensors) for index, name in enumerate(names)}
        self.optimizer.load_state_dict(self.optimizer.state_dict() | {"state": state})


def _optimizer(network: torch.nn.Module, recipe: Recipe) -> torch.optim.Optimizer:
    settings: dict[str, Any] = {
        "lr": recipe.learning_rate,
        "weight_decay": recipe.weight_decay,
        "fused": True,
    }
    if recipe.optimizer == "sgd":
        return torch.optim.SGD(network.parameters(), momentum=0.9, **settings)
    return torch.optim.AdamW(network.parameters(), **settings)


def best_epoch(history: list[dict[str, Any]]) -> dict[str, Any]:
    """The epoch with the highest macro recall on validation data. In a tie, the latest wins.

    Accuracy on clean validation data soon reaches 100%, but later epochs still make the network
    more robust to noise and to other conditions. The validation loss would not show that either.
    """
    return max(reversed(history), key=lambda row: row["validation"]["recall"])
