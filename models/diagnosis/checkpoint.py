"""`RUN/model.safetensors`. Every later release must read what this one writes."""

from dataclasses import asdict
from pathlib import Path

import torch

from models.data.labels import Labels
from models.data.preprocess import Preprocessing
from models.diagnosis.familiarity import Familiarity
from models.diagnosis.model import Model, choose_device
from models.errors import InputError
from models.networks import NETWORKS
from models.storage import MODEL
from models.tensor_file import read_tensors, under, write_tensors


def save_model(model: Model, run: Path) -> None:
    header = {
        "network": {"name": model.name, "settings": model.settings},
        "labels": asdict(model.labels),
        "preprocessing": asdict(model.preprocessing),
        "familiarity": {"tolerance_db": model.familiarity.tolerance_db},
        "channel": model.channel,
        "synthetic": model.synthetic,
        "trained_on": model.trained_on,
        "temperature": model.temperature,
        "epoch": model.epoch,
        "doubt": model.doubt,
    }
    tensors = model.network.state_dict(prefix="network.")
    tensors["familiarity.known"] = torch.from_numpy(model.familiarity.known)
    write_tensors(run / MODEL, header, tensors)


def load_model(run: str | Path, device: str | None = None) -> Model:
    """Open a run's folder, or its model file. The default device is a GPU if there is one."""
    path = Path(run) / MODEL if Path(run).is_dir() else Path(run)
    if not path.is_file():
        raise InputError(f"{run}: not a trained run; expected a folder with {MODEL}")
    header, tensors = read_tensors(path)
    try:
        name, labels = header["network"]["name"], header["labels"]
        if name not in NETWORKS:
            raise InputError(f"this release has no network {name!r}; upgrade fastgraph")
        with torch.random.fork_rng(devices=[]):  # building a network draws its first weights
            model = Model(
                name,
                header["network"]["settings"],
                Labels(
                    tuple(labels["tasks"]),
                    tuple(map(tuple, labels["classes"])),
                    tuple(labels["healthy"]),
                ),
                Preprocessing(**header["preprocessing"]),
                Familiarity(tensors["familiarity.known"].numpy(), **header["familiarity"]),
                header["channel"],
                header["synthetic"],
                header["trained_on"],
                header["temperature"],
                header["epoch"],
                header.get("doubt", 0.0),
            )
        model.network.load_state_dict(under("network.", tensors))
    except (KeyError, TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"{path}: damaged, or from a newer release: {error}") from error
    model.network.to(choose_device(device))
    return model
