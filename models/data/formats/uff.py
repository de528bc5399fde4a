"""Universal File Format, text or binary. Only time records (data set 58) are read."""

from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import pyuff

from models.data.formats.contents import Column, Contents, LazyArray, unreadable
from models.data.formats.names import seconds_in
from models.errors import InputError

_FUNCTION = 58
_GENERAL, _TIME_RESPONSE = 0, 1  # function types
_UNKNOWN, _TIME = 0, 17  # quantities of an axis
_REAL = (2, 4)  # single and double precision


def read(path: Path) -> Contents:
    file = pyuff.UFF(str(path))
    whole = cache(file.read_sets)

    def load(index: int, key: str, declared: int) -> np.ndarray:
        if len(values := whole(index)[key]) < declared:
            raise InputError(f"is cut short, at {len(values):,} of {declared:,} samples")
        return values[:declared]

    columns: list[Column] = []
    for index in np.flatnonzero(file.get_set_types() == _FUNCTION).tolist():
        record = file.read_sets(index, header_only=True)
        name, count = _text(record, "id1") or str(len(columns)), record["num_pts"]
        if record["func_type"] not in (_GENERAL, _TIME_RESPONSE) or (
            record["abscissa_spec_data_type"] not in (_UNKNOWN, _TIME)
            or record["ord_data_type"] not in _REAL
        ):
            columns.append(Column(name, np.empty(0)))  # a spectrum or the like
            continue
        if count > path.stat().st_size:
            columns.append(unreadable(name, f"{name} declares more samples than the file holds"))
            continue
        x, y = (
            LazyArray((count,), np.dtype(float), partial(load, index, k, count))
            for k in ("x", "data")
        )
        columns.append(Column(name, y, unit=_text(record, "ordinate_axis_units_lab")))
        unit = _text(record, "abscissa_axis_units_lab") or "s"
        if record["abscissa_spacing"] and (seconds := seconds_in(unit)):
            columns[-1].interval = record["abscissa_inc"] * seconds
        else:
            columns[-1].clock = Column("time", x, unit=unit)
    if not any(column.size or column.problem for column in columns):
        raise InputError("holds no whole time record (data set 58, function type 1)")
    return Contents(columns)


def _text(record: dict[str, Any], key: str) -> str | None:
    return None if (text := record[key].strip()).upper() in ("", "NONE") else text
