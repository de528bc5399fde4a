"""Parquet tables, with either one sample or one window per row.

A window may be spread over many columns, or be a list in a single column.
"""

import json
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from models.data.flags import ReadingFlags
from models.data.formats.cells import column_of
from models.data.formats.contents import (
    Column,
    Contents,
    LazyArray,
    Windows,
    check_size,
    unreadable,
)
from models.data.formats.rows import label_column, row_labels
from models.data.formats.settings import read_settings
from models.data.sizes import MIN_WINDOW
from models.errors import InputError, listing


def read(path: Path, flags: ReadingFlags) -> Contents:
    def cells(name: str) -> pa.ChunkedArray:
        with pq.ParquetFile(path) as again:
            return again.read([name], use_threads=False)[0]

    with pq.ParquetFile(path) as file:
        schema, about = file.schema_arrow, file.metadata
        groups = map(about.row_group, range(about.num_row_groups))
        chunks = [group.column(i) for group in groups for i in range(group.num_columns)]
        check_size(
            sum(max(8 * c.num_values, c.total_uncompressed_size) for c in chunks), "declares"
        )
        # A table this wide probably holds windows, and then every column is needed.
        whole = file.read() if len(schema) >= MIN_WINDOW else None
    contents, lists = Contents([], _settings(schema.metadata or {})), []
    for index, field in enumerate(schema):
        name = str(index) if field.name.startswith("__index_level") else field.name
        numeric = pa.types.is_integer(field.type) or pa.types.is_floating(field.type)
        if pa.types.is_struct(field.type):
            problem = f"column {name} holds structs; save each of their fields as a column"
            contents.columns.append(unreadable(name, problem))
        elif pa.types.is_nested(field.type):
            lists.append(name)
        elif numeric and whole is None:
            load = partial(lambda key: cells(key).to_numpy(), field.name)
            contents.columns.append(
                Column(name, LazyArray((about.num_rows,), np.dtype(float), load))
            )
        else:
            series = (cells(field.name) if whole is None else whole[field.name]).to_pandas()
            contents.columns.append(column_of(name, series))
    # A single row: each list is a channel, and each number is a setting.
    if lists and about.num_rows == 1 and flags.rows != "windows":
        numbers = (column for column in contents.columns if column.kind in "iuf")
        contents.settings |= {column.name: float(column.values[0]) for column in numbers}
        contents.columns = [
            Column(name, np.asarray(cells(name)[0].values, float)) for name in lists
        ]
    elif lists:
        chosen = lists if len(lists) == 1 else [name for name in lists if name == flags.channel]
        if not chosen:
            raise InputError(f"has several channels; choose one with --channel: {listing(lists)}")
        labels = row_labels(contents.columns, label_column(contents.columns, flags))
        rows = [np.asarray(row, float).reshape(-1) for row in cells(chosen[0]).to_numpy()]
        contents.windows = Windows(rows, labels)
    return contents


def _settings(metadata: dict[bytes, bytes]) -> dict[str, float]:
    """The table's own key-value pairs, and those of pandas' `DataFrame.attrs`."""
    pairs = {k.decode(errors="replace"): v.decode(errors="replace") for k, v in metadata.items()}
    pairs |= json.loads(pairs.pop("PANDAS_ATTRS", "{}"))
    return read_settings(f"{k}\t{v}" for k, v in pairs.items() if len(str(v)) < 40)
