"""MATLAB files of every version. Structs and cells are flattened to names like `bearing.gs`."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import scipy.io

from models.data.formats.contents import Contents, columns_of

MIN_SERIES = 32  # shorter arrays are settings, such as a list of fault frequencies


def read(path: Path) -> Contents:
    if h5py.is_hdf5(path):  # version 7.3
        with h5py.File(path, "r") as file:
            return _collect(file)
    with path.open("rb") as stream:
        return _collect(scipy.io.loadmat(stream, simplify_cells=True))


def _collect(variables: Mapping[str, Any]) -> Contents:
    contents = Contents([])
    for name, array in _arrays("", variables):
        if array.size == 1:
            contents.scalars[name] = float(array.item())
        elif array.ndim in (1, 2) and array.size and max(array.shape) >= MIN_SERIES:
            contents.columns += columns_of(array, name)
    return contents


def _arrays(name: str, value: Any) -> Iterator[tuple[str, np.ndarray]]:
    """Yield every real array under `value`."""
    if isinstance(value, h5py.Dataset):
        if value.attrs.get("MATLAB_class") in (b"char", b"logical", "char", "logical"):
            return
        is_cell = h5py.check_ref_dtype(value.dtype)
        value = [value.file[ref] for ref in value[()].ravel()] if is_cell else value[()]
    if isinstance(value, Mapping):
        for key in value:
            if not key.startswith(("__", "#")):
                yield from _arrays(f"{name}.{key}" if name else key, value[key])
    elif isinstance(value, list) or getattr(value, "dtype", None) == np.dtype(object):
        for index, item in enumerate(value):
            yield from _arrays(f"{name}.{index}", item)
    elif (array := np.squeeze(value)).dtype.kind in "iuf":
        yield name, array
