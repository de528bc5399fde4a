"""Convert named variables, as in .mat and .npz files, to columns and settings."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from models.data.flags import ReadingFlags
from models.data.formats.cells import column_of
from models.data.formats.contents import (
    Array,
    Column,
    Contents,
    Windows,
    columns_of,
    long_axes,
    values_of,
)
from models.data.formats.names import seconds_in
from models.data.formats.rows import label_column, row_labels
from models.data.formats.settings import read_settings
from models.data.formats.time_columns import mentions_time
from models.data.sizes import MIN_WINDOW
from models.errors import InputError

MIN_SERIES = 32  # shorter arrays are settings, such as a list of fault frequencies
_STANDARD_GRAVITY = 9.80665


def contents_of(variables: Mapping[str, Any], flags: ReadingFlags) -> Contents:
    """A variable is an array, text or a column, or a mapping or list of those, at any depth.

    Nested variables get dotted names, such as `run.x`.
    """
    contents = Contents([], windows=_windows(variables, flags))
    if contents.windows is None:
        contents.columns = list(_columns("", variables, contents.settings))
        # Dewesoft pairs Data1_AI_1 with Data1_time_AI_1.
        named = {column.name: column for column in contents.columns}
        for name, clock in named.items():
            if "_time_" in name and (owner := named.get(name.replace("_time_", "_", 1))):
                owner.clock, clock.unit = clock, "s"
    else:
        scalars = {name: value for name, value in _fields(variables) if _is_scalar(value)}
        list(_columns("", scalars, contents.settings))
    return contents


def _is_scalar(value: Any) -> bool:
    return isinstance(value, str) or (isinstance(value, Array) and value.size == 1)


def _merge_scalars(value: Any) -> Any:
    """Turn a long list of scalars into an array, and one of structs into a struct of arrays.

    Any other value is returned unchanged.
    """
    if not isinstance(value, list) or len(value) < MIN_SERIES:
        return value
    if all(map(_is_scalar, value)):
        return np.array([v if isinstance(v, str) else values_of(v).item() for v in value])
    alike = all(isinstance(v, Mapping) and v.keys() == value[0].keys() for v in value)
    if alike and all(_is_scalar(field) for field in value[0].values()):
        return {key: [item[key] for item in value] for key in value[0]}
    return value


def _fields(struct: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in struct.items():
        if isinstance(value, Mapping):
            yield from _fields(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def _columns(name: str, value: Any, settings: dict[str, float]) -> Iterator[Column]:
    """Yield the series under `value`, and put its single numbers in `settings`."""
    if isinstance(value := _merge_scalars(value), Column):
        yield value
    elif isinstance(value, Mapping):
        yield from _struct(name, value, settings)
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from _columns(f"{name}.{index}", item, settings)
    elif isinstance(value, str):
        parent, dot, key = name.rpartition(".")
        stated = read_settings(f"{key}: {value[:2000]}".splitlines())
        settings |= {parent + dot + setting: number for setting, number in stated.items()}
    elif not isinstance(value, Array) or not value.size:
        return
    elif max(value.shape, default=0) >= MIN_SERIES:
        if value.dtype.kind in "iufcmM":
            yield from columns_of(value, name)
        elif value.dtype.kind in "US" and mentions_time(Column(name, value)):
            yield column_of(name, pd.Series(values_of(value).ravel().astype(str)))
    # A short array may repeat one setting for each channel.
    elif value.dtype.kind in "iuf" and value.size < MIN_SERIES:
        distinct = np.unique(values_of(value))
        settings[name] = float(distinct[0]) if distinct.size == 1 else np.nan
    elif value.dtype.kind == "m" and value.size == 1:
        settings[f"{name} s"] = float(values_of(value).flat[0] / np.timedelta64(1, "s"))


def _struct(name: str, fields: Mapping[str, Any], settings: dict[str, float]) -> list[Column]:
    """The columns of a struct, with the name and units that its text fields give them."""
    parts = {
        key: list(_columns(f"{name}.{key}" if name else key, value, settings))
        for key, value in fields.items()
    }
    columns = [column for part in parts.values() for column in part]
    text = {k.casefold(): v.strip() for k, v in fields.items() if isinstance(v, str)}
    title, is_item = text.get("name") or text.get("label"), name.rpartition(".")[2].isdecimal()
    if len(columns) == 1 and name and title and ("Data" in fields or is_item):
        columns[0].name, columns[0].path = title, columns[0].path or columns[0].name
    if unit := text.get("time_unit") or text.get("timeunit") or text.get("time_units"):
        for column in parts.get("time", []) + parts.get("Time", []) + parts.get("t", []):
            column.unit = unit
    if unit := text.get("unit") or text.get("units"):
        series = [c for c in columns if c.name.rpartition(".")[2].casefold() not in ("t", "time")]
        for column in series if len(series) == 1 else []:
            column.unit = unit
    if "X" in fields and "Y" in fields:
        _link_rasters(fields, parts)
    if "x_values" in fields and "y_values" in fields:
        _describe_simcenter(fields, parts["y_values"])
    return columns


def _link_rasters(fields: Mapping[str, Any], parts: dict[str, list[Column]]) -> None:
    """Give each signal its clock in dSPACE's layout, which the Paderborn data set uses.

    The signals are in Y and the clocks in X, and they are paired by their `Raster` field.
    """

    def by_raster(key: str) -> list[tuple[str, Column]]:
        items = fields[key] if isinstance(fields[key], list) else [fields[key]]
        items = [item for item in items if isinstance(item, Mapping) and "Raster" in item]
        items = [item for item in items if item["Data"].size >= MIN_SERIES]
        return list(zip((str(item["Raster"]) for item in items), parts[key], strict=False))

    clocks = dict(by_raster("X"))
    for raster, clock in clocks.items():
        clock.name, clock.unit = f"time {raster}", clock.unit or "s"
    for raster, column in by_raster("Y"):
        column.clock = clocks.get(raster)
        column.unit = column.unit or ("rpm" if column.name == "speed" else None)


def _describe_simcenter(fields: Mapping[str, Any], columns: list[Column]) -> None:
    """Set the names, units and sampling interval of signals exported by Simcenter Testlab.

    Testlab stores values in SI units, together with a display unit and the factor to convert to it.
    So a signal labelled "g" is usually stored in m/s².
    """

    def at(*keys: str) -> Any:
        value: Any = fields
        for key in keys:
            value = value.get(key) if isinstance(value, Mapping) else None
        return values_of(value).item() if getattr(value, "size", 0) == 1 else value

    unit, axis = at("y_values", "quantity", "label"), at("x_values", "quantity", "label")
    if (factor := at("y_values", "quantity", "unit_transformation", "factor")) not in (None, 1):
        unit = "m/s^2" if unit == "g" and abs(factor * _STANDARD_GRAVITY - 1) < 0.01 else None
    seconds = seconds_in(axis) if isinstance(axis, str) else 1.0
    names = at("function_record", "name")
    names = [names] if isinstance(names, str) else names
    for index, column in enumerate(columns):
        column.unit = unit if isinstance(unit, str) else None
        if isinstance(names, list) and len(set(names)) == len(columns):
            column.name = str(names[index])
        if isinstance(increment := at("x_values", "increment"), float) and seconds:
            column.interval = increment * seconds
        if axis == "Hz":
            column.problem = f"{column.name} is a spectrum, not a recording over time"


def _windows(variables: Mapping[str, Any], flags: ReadingFlags) -> Windows | None:
    """The file's matrix as windows, if the flags say so or a vector has a label for each window."""
    arrays = {
        name: np.array(value) if isinstance(value, list) else value
        for name, value in _fields(variables)
        if isinstance(value, Array)
        or (isinstance(value, list) and all(isinstance(item, str) for item in value))
    }
    matrices = [a for a in arrays.values() if len(long_axes(a)) == 2 and max(a.shape) >= MIN_WINDOW]
    if len(matrices) != 1 or flags.rows == "samples":
        if flags.rows == "windows" and matrices:
            raise InputError("holds several matrices; save each table of windows in its own file")
        return None
    shape = long_axes(matrices[0])

    def rows(axis: int = 0) -> np.ndarray:
        return np.moveaxis(values_of(matrices[0]).reshape(shape), axis, 0)

    def vectors(axis: int) -> list[Column]:
        return [Column(name, array) for name, array in arrays.items() if array.size == shape[axis]]

    # Try rows, then columns, as MATLAB users often store one window per column. If every column has
    # a different label, those are channel names and not classes.
    for axis in (0, 1):
        if shape[1 - axis] >= MIN_WINDOW and (beside := vectors(axis)):
            fault = label_column(beside, flags)
            if fault and (axis == 0 or len(set(fault.values)) < fault.size):
                return Windows(rows(axis), row_labels(beside, fault))
    if shape[1] < MIN_WINDOW:
        return None
    if flags.label_column:  # the labels are one of the matrix's columns
        fault = label_column([Column(str(i), x) for i, x in enumerate(rows(1))], flags)
        assert fault is not None
        return Windows(np.delete(rows(), int(fault.name), axis=1), row_labels([], fault))
    return Windows(rows(), row_labels(vectors(0), None)) if flags.rows == "windows" else None
