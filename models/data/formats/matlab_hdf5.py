"""MATLAB's version 7.3, which is HDF5."""

from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from models.data.formats.contents import LazyArray
from models.data.formats.matlab import MAX_ITEMS, matlab_object
from models.errors import InputError


def variables(path: Path) -> dict[str, Any]:
    """The file's variables: structs as dictionaries, cells as lists, and arrays not yet loaded."""
    visited = count()

    def load(name: str) -> np.ndarray:
        with h5py.File(path, "r") as again:
            return again[name][()].T  # MATLAB writes the axes in reverse

    def convert(node: Any) -> Any:
        is_cell = isinstance(node, h5py.Dataset) and h5py.check_ref_dtype(node.dtype)
        if next(visited) + (node.size if is_cell else 0) > MAX_ITEMS:
            raise InputError(f"declares more than the limit of {MAX_ITEMS:,} cells and fields")
        kind = _class(node)
        if isinstance(node, h5py.Group):
            own = [key for key in node if isinstance(node.get(key, getlink=True), h5py.HardLink)]
            fields = {key: convert(node[key]) for key in own if not key.startswith("#")}
            # An array of structs is stored as one list per field, and those lists have no MATLAB
            # class.
            if fields and all(isinstance(fields[k], list) and not _class(node[k]) for k in fields):
                items = zip(*fields.values(), strict=False)
                return [dict(zip(fields, item, strict=True)) for item in items] if kind else fields
            is_sparse = "MATLAB_sparse" in node.attrs
            return matlab_object(node.name.lstrip("/"), "sparse") if is_sparse else fields
        if "MATLAB_object_decode" in node.attrs:
            return matlab_object(node.name.lstrip("/"), kind)
        if kind == "logical" or "MATLAB_empty" in node.attrs or node.external or node.is_virtual:
            return None
        if kind == "char":
            return "".join(map(chr, node[()].ravel())) if node.size < 1000 else None
        if is_cell:
            return [convert(node.file[reference]) for reference in node[()].T.ravel()]
        # Read single numbers now, which is quicker than opening the file again later.
        if node.size == 1 and node.dtype.kind in "iuf":
            return np.asarray(node[()])
        dtype = np.dtype(complex) if node.dtype.names == ("real", "imag") else node.dtype
        return LazyArray(node.shape[::-1], dtype, partial(load, node.name))

    with h5py.File(path, "r") as file:
        return convert(file)


def _class(node: Any) -> str:
    kind = node.attrs.get("MATLAB_class", "")
    return kind.decode() if isinstance(kind, bytes) else kind
