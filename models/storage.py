"""The names of the files in a run's folder, atomic writes, and versioned JSON."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from models.errors import InputError

FORMAT_VERSION = 2
OPTIONS = "options.json"
MODEL = "model.safetensors"
STATE = "resume.safetensors"
METRICS = "metrics.json"
REPORT = "report.html"
LOCK = ".lock"
PARTIAL = ".partial"


@contextmanager
def atomic_file(path: Path) -> Iterator[BinaryIO]:
    """Open a temporary file for writing, and rename it to `path` once it is complete.

    If the process is killed or the disk fills up, `path` keeps its previous content.
    """
    partial = path.with_name(f".{path.name}{PARTIAL}")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except BrokenPipeError:  # from printing to a closed standard output, not from this file
        raise
    except OSError as error:
        raise InputError(f"{path}: cannot be written: {error.strerror}") from error
    finally:
        partial.unlink(missing_ok=True)


def write_atomically(path: Path, content: bytes) -> None:
    with atomic_file(path) as file:
        file.write(content)


def versioned(content: dict[str, Any], indent: int | None = None) -> str:
    """`content` as JSON text, with the current `format_version` added."""
    return json.dumps({"format_version": FORMAT_VERSION, **content}, indent=indent, allow_nan=False)


def parse_versioned(text: str | bytes, path: Path) -> dict[str, Any]:
    """Parse what `versioned` wrote, refusing newer versions. `path` is used in error messages."""
    try:
        content = json.loads(text)
        version = int(content.pop("format_version"))
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{path}: damaged, or not written by fastgraph") from error
    if version > FORMAT_VERSION:
        raise InputError(
            f"{path}: has format version {version}, and this release reads up to "
            f"{FORMAT_VERSION}; upgrade fastgraph"
        )
    return content


def write_json(path: Path, content: dict[str, Any]) -> None:
    write_atomically(path, f"{versioned(content, indent=1)}\n".encode())


def read_json(path: Path) -> dict[str, Any]:
    return parse_versioned(path.read_bytes(), path)
