"""NumPy's .npy and .npz files: vectors, matrices and record arrays. Pickles are never loaded."""

import zipfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from models.data.flags import ReadingFlags
from models.data.formats.contents import MAX_COLUMNS, Contents, LazyArray, columns_of, unreadable
from models.data.formats.variables import MIN_SERIES, contents_of
from models.errors import InputError


def read(path: Path, flags: ReadingFlags) -> Contents:
    with path.open("rb") as file:
        is_archive = file.read(2) == b"PK"
    if is_archive:
        with zipfile.ZipFile(path) as archive:
            members = [m for m in archive.infolist() if m.filename.endswith(".npy")]
        if len(members) > MAX_COLUMNS:
            raise InputError(f"holds {len(members):,} arrays; the limit is {MAX_COLUMNS:,}")
        arrays = {m.filename[:-4]: _array(partial(_open, path, m), m.file_size) for m in members}
        return contents_of({name: _variable(name, a) for name, a in arrays.items()}, flags)
    array = _array(lambda: path.open("rb"), path.stat().st_size)
    if array.dtype.names:
        return contents_of(_variable("", array), flags)
    if array.dtype.hasobject:
        raise InputError("holds Python objects, which need allow_pickle; save plain numbers")
    contents = contents_of({"": array}, flags)
    return contents if contents.windows else Contents(columns_of(array))


@contextmanager
def _open(path: Path, member: zipfile.ZipInfo) -> Iterator[IO[bytes]]:
    with zipfile.ZipFile(path) as archive, archive.open(member) as file:
        yield file


def _array(opened: Callable[[], AbstractContextManager[IO[bytes]]], size: int) -> LazyArray:
    """Read an array's header, and check it against the `size` of its file in bytes."""
    with opened() as file:
        old = npy.read_magic(file) == (1, 0)
        shape, _, dtype = (npy.read_array_header_1_0 if old else npy.read_array_header_2_0)(file)

    def load() -> np.ndarray:
        with opened() as file:
            return npy.read_array(file, allow_pickle=False)

    array = LazyArray(shape, dtype, load)
    if not dtype.hasobject and (declared := array.size * dtype.itemsize) > size:
        raise InputError(f"cannot be read: it declares {declared:,} bytes, but holds {size:,}")
    return array


def _variable(name: str, array: LazyArray) -> Any:
    if array.dtype.hasobject:
        problem = f"{name} holds Python objects, which need allow_pickle; save plain numbers"
        return unreadable(name, problem) if array.size >= MIN_SERIES else None
    if array.dtype.names:
        return {field: array.values[field] for field in array.dtype.names}
    return str(array.values.item()) if array.dtype.kind == "U" and array.size == 1 else array
