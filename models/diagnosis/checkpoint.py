"""Save and load `RUN/model.safetensors`, whose format docs/run-format.md describes.

Every later release must be able to read what this one writes.
"""

import math
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from models.data.labels import Labels
from models.data.preprocess import Preprocessing
from models.diagnosis.baseline import Baseline
from models.diagnosis.familiarity import Familiarity
from models.diagnosis.model import Model, choose_device
from models.diagnosis.resemblance import Reference, Resemblance
from models.errors import InputError
from models.networks import NETWORKS
from models.storage import MODEL
from models.tensor_file import read_tensors, under, write_tensors

MAX_WEIGHT = 1e6  # trained weights stay far below this, while corrupted bytes usually exceed it
_REFERENCE = [field.name for field in fields(Reference)]


def save_model(model: Model | Baseline, run: Path) -> None:
    header: dict[str, Any] = {
        "network": None,
        "labels": asdict(model.labels),
        "preprocessing": asdict(model.preprocessing),
        "channel": model.channel,
        "unit": model.unit,
        "synthetic": model.synthetic,
        "trained_on": model.trained_on,
    }
    tensors: dict[str, Tensor] = {}
    if isinstance(model, Model):
        header |= {
            "network": {"name": model.name, "settings": model.settings},
            "temperature": model.temperature,
            "epoch": model.epoch,
            "doubt": model.guess_rate,
            "network_weight": model.network_weight,
            "opinion_weight": model.opinion_weight,
        }
        tensors = model.network.state_dict(prefix="network.")
    if isinstance(model.familiarity, Familiarity):
        header["familiarity"] = {"tolerance_db": model.familiarity.tolerance_db}
        tensors["familiarity.known"] = torch.from_numpy(model.familiarity.known)
    else:
        for number, fault in enumerate(model.labels.names["fault"]):
            reference = model.familiarity.references[fault]
            for name in _REFERENCE:
                tensors[f"resemblance.{number}.{name}"] = torch.from_numpy(getattr(reference, name))
    write_tensors(run / MODEL, header, tensors)


def load_model(run: str | Path, device: str | None = None) -> Model | Baseline:
    """Open a run's folder, or its model file. The default device is a GPU if there is one.

    A run that was trained on one class gives a `Baseline`. Raises `InputError` if it is damaged.
    """
    path = Path(run) / MODEL if Path(run).is_dir() else Path(run)
    if not path.is_file():
        raise InputError(f"{run}: not a trained run; expected a folder with {MODEL}")
    header, tensors = read_tensors(path)
    try:
        model = _build(header, tensors)
    except (KeyError, TypeError, ValueError, RuntimeError, IndexError, AttributeError) as error:
        raise InputError(f"{path}: damaged, or from a newer release: {error}") from error
    if isinstance(model, Model):
        model.network.to(choose_device(device))
    return model


def load_classifier(run: str | Path, device: str | None = None) -> Model:
    """Like `load_model`, but raises `InputError` for a `Baseline`, which has no network."""
    if not isinstance(model := load_model(run, device), Model):
        raise InputError(f"{run}: is a healthy machine's baseline, and has no network")
    return model


def _build(header: dict[str, Any], tensors: dict[str, Tensor]) -> Model | Baseline:
    stored = header["labels"]
    labels = Labels(
        tuple(stored["tasks"]), tuple(map(tuple, stored["classes"])), tuple(stored["healthy"])
    )
    shared = {
        "labels": labels,
        "preprocessing": Preprocessing(**header["preprocessing"]),
        "familiarity": _familiarity(header, tensors, labels),
        "channel": header["channel"],
        "unit": header.get("unit"),
        "synthetic": header["synthetic"],
        "trained_on": header["trained_on"],
    }
    if header["network"] is None:
        return Baseline(**shared)
    if (name := header["network"]["name"]) not in NETWORKS:
        raise InputError(f"this release has no network {name!r}; upgrade fastgraph")
    # Keep the random initial weights from changing the caller's random state.
    with torch.random.fork_rng(devices=[]):
        model = Model(
            name,
            header["network"]["settings"],
            temperature=header["temperature"],
            epoch=header["epoch"],
            guess_rate=header.get("doubt", 0.0),
            network_weight=header.get("network_weight", 1.0),
            opinion_weight=header.get("opinion_weight", 1.0),
            **shared,
        )
    model.network.load_state_dict(under("network.", tensors))
    # Format 1 has no checksum, so damage can be detected only by values that are out of range.
    if not (0 < model.temperature < math.inf and 0 <= model.guess_rate <= 1):
        raise ValueError("its calibration is out of range")
    # A direct path, which format 1 lacks, is left out: its fitted weights can be of any size.
    trained = (weights for weights in model.network.parameters() if weights.requires_grad)
    if any((weights.abs() > MAX_WEIGHT).any() for weights in trained):
        raise ValueError("its weights are out of range")
    return model


def _familiarity(
    header: dict[str, Any], tensors: dict[str, Tensor], labels: Labels
) -> Resemblance | Familiarity:
    if "familiarity" in header:
        if not 0 < (tolerance := header["familiarity"]["tolerance_db"]) < math.inf:
            raise ValueError("its tolerance is out of range")
        return Familiarity(tensors["familiarity.known"].numpy(), tolerance)
    return Resemblance(
        {
            fault: Reference(*(tensors[f"resemblance.{i}.{k}"].numpy() for k in _REFERENCE))
            for i, fault in enumerate(labels.names["fault"])
        }
    )
