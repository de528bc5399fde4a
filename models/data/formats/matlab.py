"""MATLAB files of every version. A numeric variable is loaded only if it is used."""

import io
import math
import re
import struct
import warnings
import zlib
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np
import scipy.io
import scipy.sparse

from models.data.flags import ReadingFlags
from models.data.formats.contents import Contents, LazyArray, check_size, too_large, unreadable
from models.data.formats.variables import contents_of
from models.errors import InputError

_HEADER, _CHUNK, _LARGE = 128, 2**20, 2**23  # bytes
_COMPRESSED, _OBJECT, _TEXT, _COMPLEX = 15, 17, b"\x04", 0x800  # codes of the version 5 format
_NUMERIC = re.compile(r"double|single|u?int\d+")
_SERIES_CLASSES = ("table", "timetable", "timeseries", "Dataset", "SimulationOutput", "sparse")
MAX_ITEMS = 100_000  # in one cell or struct array


def read(path: Path, flags: ReadingFlags) -> Contents:
    with path.open("rb") as file:
        header = file.read(_HEADER + 388)
        if b"\x89HDF" in (header[:4], header[512:]):  # version 7.3
            from models.data.formats.matlab_hdf5 import variables

            return contents_of(variables(path), flags)
        if scipy.io.matlab.matfile_version(file)[0] == 0:  # version 4 has only plain matrices
            check_size(sum(math.prod(v[1]) * 8 for v in scipy.io.whosmat(file)), "declares")
            return contents_of(_to_python(_loadmat(file)), flags)
        stored = list(_variables(path, file, header[:_HEADER]))
    # SciPy can load a struct or cell only as a whole. Skip the large ones if --channel names a
    # plain variable.
    is_plain = any(isinstance(v, LazyArray) and name == flags.channel for name, v, _ in stored)
    needed = [
        (name, v) for name, v, size in stored if not (is_plain and callable(v) and size > _LARGE)
    ]
    return contents_of({name: v() if callable(v) else v for name, v in needed}, flags)


def _variables(path: Path, file: IO[bytes], header: bytes) -> Iterator[tuple[str, Any, int]]:
    """Yield each variable's name, its value or a function that loads it, and its size in bytes.

    A version 5 file is a header followed by the variables, one after another. So SciPy can load a
    single variable if it is given the header plus that variable's bytes.
    """
    order, start, end = "<" if header.endswith(b"IM") else ">", _HEADER, path.stat().st_size

    def load(start: int, size: int, name: str, check: bool = False) -> Any:
        with path.open("rb") as again:
            again.seek(start)
            if check and (problem := _size_problem(again, order)):
                return unreadable(name, f"{name} {problem}")
            again.seek(start)
            return _to_python(_loadmat(io.BytesIO(header + again.read(size))).get(name), name)

    while start + 8 <= end:
        file.seek(start)
        opening = file.read(2048)
        code, size = struct.unpack(f"{order}II", opening[:8])
        if start + (size := size + 8) > end:
            raise InputError(
                f"cannot be read: it is cut short, at {end:,} of {start + size:,} bytes"
            )
        opening = opening[:size]
        if code == _COMPRESSED:
            opening = zlib.decompressobj().decompress(opening[8:], 2048)
        unpacked, attributes = struct.unpack(f"{order}4xI8xI", opening[:20])
        # SciPy cannot list objects, so take the name and class from the bytes.
        if attributes & 0xFF == _OBJECT:
            name, _, kind = (t.decode() for t in re.findall(rb"[A-Za-z][\w.]*", opening[24:])[:3])
            yield name, matlab_object(name, kind), 0
        else:
            name, shape, kind = scipy.io.whosmat(io.BytesIO(header + opening))[0]
            if _NUMERIC.fullmatch(kind) and not name.startswith("__"):
                dtype = np.dtype(complex if attributes & _COMPLEX else kind)
                yield name, LazyArray(shape, dtype, partial(load, start, size, name)), unpacked
            elif kind == "sparse":
                yield name, matlab_object(name, kind), 0
            elif kind in ("struct", "cell", "char"):
                yield name, partial(load, start, size, name, check=True), unpacked
        start += size


def _size_problem(file: IO[bytes], order: str) -> str | None:
    """An error message if the variable at the file's position declares too much data; else None.

    SciPy allocates memory for a nested cell, struct or text before it reads it, so a small damaged
    file could exhaust memory. This scans the bytes for nested arrays first. Each begins with the
    same two tags: one before its class, and one before its shape.
    """
    code, size = struct.unpack(f"{order}II", file.read(8))
    tags = [re.escape(struct.pack(order + "I" * len(v), *v)) for v in ((6, 8), (5,))]
    kind = rb"([\x01-\x04]).{7}" if order == "<" else rb".{3}([\x01-\x04]).{4}"
    nested = re.compile(tags[0] + kind + tags[1] + rb"(?=(.{4})(.{0,64}))", re.S)
    inflate, total, tail = zlib.decompressobj(), 0, b""
    while packed := inflate.unconsumed_tail or file.read(min(size, _CHUNK)):
        size -= 0 if inflate.unconsumed_tail else len(packed)
        chunk = inflate.decompress(packed, _CHUNK) if code == _COMPRESSED else packed
        if problem := too_large(total := total + len(chunk), "unpacks to more than"):
            return problem
        for matlab_class, length, rest in nested.findall(tail + chunk):
            axes = min(struct.unpack(f"{order}I", length)[0], len(rest)) // 4
            items = math.prod(struct.unpack_from(f"{order}{axes}I", rest))
            if items > (limit := _LARGE if matlab_class == _TEXT else MAX_ITEMS):
                return f"declares {items:,} cells, structs or letters; the limit is {limit:,}"
        tail = chunk[-100:]
    return None


def _loadmat(file: IO[bytes]) -> dict[str, Any]:
    with warnings.catch_warnings():
        warnings.simplefilter("error")  # SciPy only warns of a variable that it cannot read
        found = scipy.io.loadmat(file, squeeze_me=True, struct_as_record=False)
    return {name: value for name, value in found.items() if not name.startswith("__")}


def _to_python(value: Any, name: str = "") -> Any:
    """Structs become dictionaries and cells become lists, at any depth."""
    if isinstance(value, scipy.io.matlab.MatlabOpaque):
        kinds = re.findall(r"\w+", str(value))
        return matlab_object(name, next((k for k in kinds if k in _SERIES_CLASSES), ""))
    if scipy.sparse.issparse(value):
        return matlab_object(name, "sparse")
    if isinstance(value, scipy.io.matlab.mat_struct):
        value = {field: getattr(value, field) for field in value._fieldnames}
    if isinstance(value, dict):
        return {key: _to_python(item, f"{name}.{key}") for key, item in value.items()}
    if isinstance(value, str):
        return value
    array = np.asarray(value)
    if array.dtype.kind in "OU":
        return [_to_python(item, name) for item in array.ravel()] if array.ndim else None
    return array


def matlab_object(name: str, kind: str) -> Any:
    """A placeholder for a MATLAB object, which only MATLAB can read.

    If its class may hold a signal, it is an unreadable channel. Otherwise it is None, and ignored.
    """
    if kind.rpartition(".")[2] not in _SERIES_CLASSES:
        return None
    return unreadable(name, f"{name} is of MATLAB's class {kind}; save its data as plain arrays")
