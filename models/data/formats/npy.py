"""NumPy arrays: a vector, a matrix, or a record array."""

from pathlib import Path

import numpy as np

from models.data.formats.contents import Contents, columns_of


def read(path: Path) -> Contents:
    with path.open("rb") as file:
        array = np.lib.format.read_array(file, allow_pickle=False)
    if array.dtype.names is None:
        return Contents(columns_of(array))
    names = [name for name in array.dtype.names if array[name].dtype.kind in "iuf"]
    return Contents([column for name in names for column in columns_of(array[name], name)])
