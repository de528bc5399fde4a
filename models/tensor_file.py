"""Tensors with a versioned JSON header, in one safetensors file. Reading one runs no code."""

from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from models.errors import InputError
from models.storage import parse_versioned, versioned, write_atomically

HEADER_KEY = "fastgraph"


def write_tensors(path: Path, header: dict[str, Any], tensors: dict[str, Tensor]) -> None:
    plain = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    write_atomically(path, save(plain, {HEADER_KEY: versioned(header)}))


def read_tensors(path: Path) -> tuple[dict[str, Any], dict[str, Tensor]]:
    try:
        with safe_open(path, "pt") as file:
            header = parse_versioned((file.metadata() or {}).get(HEADER_KEY, ""), path)
            return header, {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
    except SafetensorError as error:
        raise InputError(f"{path}: damaged, or not written by fastgraph ({error})") from error


def under(prefix: str, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """The tensors whose names start with `prefix`, without it."""
    return {name.removeprefix(prefix): t for name, t in tensors.items() if name.startswith(prefix)}
