"""What every file format is read into."""

from dataclasses import dataclass, field

import numpy as np

from models.errors import InputError

MAX_COLUMNS = 1024
RATE_NAME = r"(fs|sr|sampl(e|ing)[ _]?(rate|freq|frequency))"


@dataclass
class Column:
    """A series of numbers. Its `flaw` is an error only if this column is the one chosen."""

    name: str
    values: np.ndarray
    flaw: str | None = None


@dataclass
class Contents:
    """A file's columns, and what the file or its data set says about them."""

    columns: list[Column]
    scalars: dict[str, float] = field(default_factory=dict)
    sample_rate: float | None = None
    rpm: float | None = None
    default_channel: str | None = None
    needs_rate: bool = False  # files of this kind come at several rates, so none may be assumed
    notes: list[str] = field(default_factory=list)


def columns_of(array: np.ndarray, name: str = "") -> list[Column]:
    """Split a real vector or matrix into columns; time runs along its longer axis."""
    array = np.atleast_1d(np.squeeze(array))
    if array.dtype.kind not in "iuf" or array.ndim > 2:
        raise InputError(
            f"holds {array.dtype} of shape {array.shape}; expected a real vector or matrix"
        )
    if array.ndim == 1:
        return [Column(name or "0", array)]
    if min(array.shape) > MAX_COLUMNS:
        raise InputError(f"has {min(array.shape)} channels; the limit is {MAX_COLUMNS}")
    rows = array.T if array.shape[0] > array.shape[1] else array
    return [Column(f"{name}:{i}" if name else str(i), row) for i, row in enumerate(rows)]
