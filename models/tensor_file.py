"""Tensors with a versioned JSON header, in one safetensors file. Reading one runs no code."""

import hashlib
import json
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from models.errors import InputError
from models.storage import parse_versioned, versioned, write_atomically

HEADER_KEY = "fastgraph"
CHECKSUM_KEY = "sha256"


def write_tensors(path: Path, header: dict[str, Any], tensors: dict[str, Tensor]) -> None:
    plain = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    with_checksum = header | {CHECKSUM_KEY: _checksum(header, plain)}
    write_atomically(path, save(plain, {HEADER_KEY: versioned(with_checksum)}))


def read_tensors(path: Path) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """Return the header and the tensors.

    Raises `InputError` if the file does not match its checksum, or holds NaN or infinity.
    """
    try:
        with safe_open(path, "pt") as file:
            header = parse_versioned((file.metadata() or {}).get(HEADER_KEY, ""), path)
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
    except SafetensorError as error:
        raise InputError(f"{path}: damaged, or not written by fastgraph ({error})") from error
    checksum = header.pop(CHECKSUM_KEY, None)  # format 1 has none
    if checksum is not None and checksum != _checksum(header, tensors):
        raise InputError(f"{path}: damaged: it has changed since it was written")
    if broken := [name for name, tensor in tensors.items() if not tensor.isfinite().all()]:
        raise InputError(f"{path}: damaged: {broken[0]} holds numbers that are not finite")
    return header, tensors


def _checksum(header: dict[str, Any], tensors: dict[str, Tensor]) -> str:
    digest = hashlib.sha256(json.dumps(header).encode())
    for name, tensor in sorted(tensors.items()):
        digest.update(name.encode())
        digest.update(tensor.reshape(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()


def under(prefix: str, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """The tensors whose names start with `prefix`, with that prefix removed from their names."""
    return {name.removeprefix(prefix): t for name, t in tensors.items() if name.startswith(prefix)}
