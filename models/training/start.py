"""`--start-from`: begin a new run with the network of an earlier one, which is only read."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from models.cli import FlagError
from models.data.catalog import label_key
from models.data.duration import choose_window
from models.data.labels import Labels
from models.data.preprocess import needs_resampling, working_rate
from models.data.recording import Recording
from models.diagnosis.checkpoint import load_classifier
from models.diagnosis.model import Model
from models.errors import listing
from models.training.options import Options

Rows = tuple[list[int], list[int]]  # the shared labels' indices in the new and in the earlier run


@dataclass
class Start:
    run: Path
    earlier: Model

    def options(self, given: Options) -> Options:
        """The flags, with the earlier run's channels unless they ask for others."""
        if given.model != self.earlier.name:
            name = self.earlier.name
            raise FlagError(f"{self.run} holds {name}, not {given.model}; give --model {name}")
        if given.out and Path(given.out).resolve().is_relative_to(self.run.resolve()):
            raise FlagError(f"--out {given.out} lies in {self.run}, which must stay as it is")
        if given.recipe == "paper" and self.earlier.settings["standardize"]:
            raise FlagError(f"{self.run} holds the default recipe's network, not the paper's")
        # One channel is not inherited, since the new data may come from another sensor.
        several = given.data and self.earlier.preprocessing.channels > 1
        channel = given.channel or (self.earlier.channel if several else None)
        chosen = replace(given, channel=channel)
        chosen.check()
        return chosen

    def sizes(self, given: Options, recordings: list[Recording]) -> Options:
        """Keep the earlier sample rate and window if the data allows, as the weights need them."""
        form, rate = self.earlier.preprocessing, working_rate(recordings, given.resample)
        if rate and form.sample_rate and not given.resample and rate > form.sample_rate:
            given = replace(given, resample=form.sample_rate)
            rate = form.sample_rate
        window = given.window or choose_window(recordings, rate, wanted=form.window)[0]
        return replace(given, window=window)

    def settings(self, recipe: dict[str, Any], given: Options) -> dict[str, Any]:
        """The earlier network's settings, with the given flags and today's direct path."""
        flags = {k: v for k, v in given.settings.items() if v != getattr(Options, k)}
        direct = {"direct": recipe.get("direct", ())} if "direct" in self.earlier.settings else {}
        return self.earlier.settings | direct | flags

    @torch.no_grad()
    def copy_weights(self, model: Model) -> list[str]:
        """Copy every layer that fits. Output layers are matched by label. Returns notes."""
        theirs = self.earlier.network.state_dict()
        heads, fresh = self._heads(model), []
        for name, own in model.network.state_dict().items():
            head = next((head for head in heads if name.startswith(f"{head}.")), None)
            if name.startswith("direct."):
                continue
            if head and own.dim():
                source, (rows, their_rows) = heads[head]
                if rows:
                    own[rows] = theirs[source + name.removeprefix(head)][their_rows]
            elif name in theirs and theirs[name].shape == own.shape:
                own.copy_(theirs[name])
            elif own.dim() > 1:
                fresh.append(name.removesuffix(".weight"))
        known = len(_class_rows(model.labels, self.earlier.labels)[0])
        count = len(model.labels.classes)
        notes = [
            f"started from {self.run}, whose {model.name} knew {known} of these {count} classes"
        ]
        if model.preprocessing.channels > 1 and model.channel != self.earlier.channel:
            notes.append(f"it read {self.earlier.channel}, and this run reads {model.channel}")
        if fresh:
            notes.append(
                f"these layers have another size than there, and start anew: {listing(fresh, 3)}"
            )
        return notes

    def direct_weights(self, model: Model) -> np.ndarray | None:
        """The earlier direct path in the new run's classes, if both read the same features."""
        own, theirs = model.network.direct, self.earlier.network.direct
        a, b = model.preprocessing, self.earlier.preprocessing
        if own is None or theirs is None or not np.array_equal(own.names, theirs.names):
            return None
        if a.window != b.window or needs_resampling(a.sample_rate or 1, b.sample_rate or 1):
            return None
        weights: Tensor = torch.zeros(own.experts.shape)
        rows, their_rows = _class_rows(model.labels, self.earlier.labels)
        weights[:, rows] = theirs.experts[:, their_rows]
        return weights.numpy()

    def _heads(self, model: Model) -> dict[str, tuple[str, Rows]]:
        """For each output layer: its name in the earlier network, and the rows to copy."""
        own, theirs, network = model.labels, self.earlier.labels, model.network
        heads = {name: (name, _class_rows(own, theirs)) for name in network.class_heads}
        for number, task in enumerate(own.tasks):
            rows = _rows(
                [(n,) for n in own.names[task]], [(n,) for n in theirs.names.get(task, [])]
            )
            their_number = theirs.tasks.index(task) if task in theirs.tasks else number
            for name in network.task_heads + (("rhythm.head",) if task == "fault" else ()):
                heads[name.format(number)] = name.format(their_number), rows
        return heads


def open_start(options: Options) -> Start | None:
    if options.start_from is None:
        return None
    return Start(Path(options.start_from), load_classifier(options.start_from, "cpu"))


def _class_rows(own: Labels, theirs: Labels) -> Rows:
    return _rows(list(own.classes), list(theirs.classes) if own.tasks == theirs.tasks else [])


def _rows(own: list[tuple[str, ...]], theirs: list[tuple[str, ...]]) -> Rows:
    places = {tuple(map(label_key, labels)): place for place, labels in enumerate(theirs)}
    found = [places.get(tuple(map(label_key, labels))) for labels in own]
    rows = [row for row, place in enumerate(found) if place is not None]
    return rows, [place for place in found if place is not None]
