"""`--start-from`: begin a new run with the network of an earlier one, which is only read."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from models.cli import FlagError
from models.data.duration import choose_window
from models.data.labels import Labels
from models.data.preprocess import Preprocessing, needs_resampling, working_rate
from models.data.recording import Recording
from models.data.source import label_key
from models.diagnosis.checkpoint import load_classifier
from models.diagnosis.model import Model
from models.errors import listing
from models.training.options import Options

Rows = tuple[list[int], list[int]]  # the shared labels' indices in the new and in the earlier run


@dataclass
class Start:
    """The run that a new one starts from: its path, and its model."""

    run: Path
    earlier: Model

    def options(self, given: Options) -> Options:
        """Check the flags against the earlier run, and add its channels unless they name others."""
        if given.out and Path(given.out).resolve().is_relative_to(self.run.resolve()):
            raise FlagError(f"--out {given.out} lies in {self.run}, which must stay as it is")
        if given.recipe == "paper" and self.earlier.settings["standardize"]:
            raise FlagError(f"{self.run} holds the default recipe's network, not the paper's")
        if given.nodes == "bands" and not self.earlier.settings["frames"]:
            raise FlagError(f"--nodes bands needs a spectrogram, which {self.run} does not have")
        # A single channel is not inherited, since the new data may come from another sensor.
        several = given.data and self.earlier.preprocessing.channels > 1
        channel = given.channel or (self.earlier.channel if several else None)
        chosen = replace(given, channel=channel)
        chosen.check()
        return chosen

    def options_for(self, given: Options, recordings: list[Recording]) -> Options:
        """Add the options that depend on the new data.

        The sample rate and the window stay the earlier run's if the data allows, since the weights
        were learnt with them. The recordings that it was trained on are listed, so that the split
        can keep them out of the test.
        """
        earlier, rate = self.earlier.preprocessing, working_rate(recordings, given.resample)
        if rate and earlier.sample_rate and not given.resample and rate > earlier.sample_rate:
            given = replace(given, resample=earlier.sample_rate)
            rate = earlier.sample_rate
        window = given.window or choose_window(recordings, rate, wanted=earlier.window)[0]
        seen = {recording.digest for recording in recordings} & set(self.earlier.trained_on)
        return replace(given, window=window, trained_before=tuple(sorted(seen)))

    def settings(self, recipe: dict[str, Any], given: Options) -> dict[str, Any]:
        """The earlier network's settings, with the given flags and today's direct path."""
        direct = {"direct": recipe.get("direct", ())} if "direct" in self.earlier.settings else {}
        return self.earlier.settings | direct | given.settings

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
        notes = self._differences(model)
        if fresh:
            notes.append(
                "these layers are new or have changed size, and are learnt from scratch: "
                + listing(fresh, 3)
            )
        return notes

    def _differences(self, model: Model) -> list[str]:
        """Notes on how the new run's classes, channels and sample rate differ from the earlier."""
        earlier, own = self.earlier, model.labels
        known, count, what = _class_rows(own, earlier.labels)[0], len(own.classes), "classes"
        if own.tasks != earlier.labels.tasks:  # as when only one of the runs has severities
            known = _task_rows(own, earlier.labels, "fault")[0]
            count, what = len(own.names["fault"]), "faults"
        notes = [
            f"started from {self.run}, whose {model.name} knew {len(known)} of these {count} {what}"
        ]
        before, now = earlier.preprocessing, model.preprocessing
        if max(before.channels, now.channels) > 1 and model.channel != earlier.channel:
            names = [run.channel or "one channel" for run in (earlier, model)]
            notes.append(f"{self.run} read {names[0]}, and this run reads {names[1]}")
        if _rates_differ(before, now):
            rates = [
                f"{rate:g} Hz" if rate else "an unknown sample rate"
                for rate in (before.sample_rate, now.sample_rate)
            ]
            notes.append(
                f"{self.run} works at {rates[0]}, and this run at {rates[1]}, so what it learnt "
                "about frequencies may not carry over"
            )
        return notes

    def direct_weights(self, model: Model) -> np.ndarray | None:
        """The earlier direct path's weights, with a row for each class of the new run.

        A new class gets zeros. The result is None unless both paths read the same features.
        """
        own, theirs = model.network.direct, self.earlier.network.direct
        a, b = model.preprocessing, self.earlier.preprocessing
        if own is None or theirs is None or not np.array_equal(own.names, theirs.names):
            return None
        if a.window != b.window or _rates_differ(a, b):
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
            rows = _task_rows(own, theirs, task)
            their_number = theirs.tasks.index(task) if task in theirs.tasks else number
            for name in network.task_heads + (("rhythm.head",) if task == "fault" else ()):
                heads[name.format(number)] = name.format(their_number), rows
        return heads


def open_start(options: Options) -> Start | None:
    if options.start_from is None:
        return None
    return Start(Path(options.start_from), load_classifier(options.start_from, "cpu"))


def _rates_differ(a: Preprocessing, b: Preprocessing) -> bool:
    return needs_resampling(a.sample_rate or 1, b.sample_rate or 1)


def _task_rows(own: Labels, theirs: Labels, task: str) -> Rows:
    return _rows([(n,) for n in own.names[task]], [(n,) for n in theirs.names.get(task, [])])


def _class_rows(own: Labels, theirs: Labels) -> Rows:
    return _rows(list(own.classes), list(theirs.classes) if own.tasks == theirs.tasks else [])


def _rows(own: list[tuple[str, ...]], theirs: list[tuple[str, ...]]) -> Rows:
    places = {tuple(map(label_key, labels)): place for place, labels in enumerate(theirs)}
    found = [places.get(tuple(map(label_key, labels))) for labels in own]
    rows = [row for row, place in enumerate(found) if place is not None]
    return rows, [place for place in found if place is not None]
