"""LabVIEW measurement files (.lvm).

They are text in segments. Each segment has a header whose lines give one value per channel.
"""

import io
import re
from dataclasses import replace
from pathlib import Path

import pandas as pd

from models.data.flags import ReadingFlags
from models.data.formats.cells import column_of
from models.data.formats.contents import Column, Contents
from models.data.formats.text import open_text, read_table
from models.errors import InputError

_SEGMENT = re.compile(r"^(Channels[\t,].*?)^(X_Value[^\n]*\n)", re.M | re.S)
_SPECIAL = re.compile(r"^\*\*\*Start_Special.*?^\*\*\*End_Special[^\n]*\n", re.M | re.S)


def read(path: Path, flags: ReadingFlags) -> Contents:
    with open_text(path, flags) as file:
        text = file.read()
    top, *parts = _SEGMENT.split(_SPECIAL.sub("", text) if "_Special*" in text else text)
    if not parts:
        return read_table(io.StringIO(text.rpartition("***End_of_Header***")[2]), flags)
    separator = "," if re.search(r"^Separator\WComma", top, re.M) else "\t"
    headers = [_by_key(header, separator) for header in parts[::3]]
    blocks = [block.rstrip(f"\n{separator}") + "\n" for block in parts[2::3]]
    table = io.StringIO(parts[1] + "".join(blocks))
    contents = read_table(table, replace(flags, separator=separator, skip_rows=None))
    clock = None
    for index, column in enumerate(contents.columns):
        stated = {key: "".join(cells[index : index + 1]) for key, cells in headers[0].items()}
        if column.name == "X_Value":
            column.name, column.unit, column.problem = "X_Value (time)", "s", None
            clock = column if column.size else None
        elif stated.get("X_Dimension", "Time") not in ("Time", ""):
            column.problem = f"{column.name} runs over {stated['X_Dimension']}, not over time"
        elif interval := stated.get("Delta_X"):
            column.unit, column.clock = stated.get("Y_Unit_Label") or None, clock
            if (count := stated.get("Samples", "")).isdecimal() and _ends_at(column, int(count)):
                column.data = column.values[: int(count)]
            # Delta_X is rounded, so it gives the rate only if there is no time column.
            if clock is None and (seconds := float(interval.replace(",", "."))) < 1:
                column.interval = seconds
                if flags.time_column != "none":
                    _check_segments(headers, blocks, seconds)
    return contents


def _by_key(header: str, separator: str) -> dict[str, list[str]]:
    rows = ([cell.strip() for cell in line.split(separator)] for line in header.splitlines())
    return {cells[0]: cells for cells in rows}


def _ends_at(column: Column, count: int) -> bool:
    """Whether the column is empty after `count` rows, as a channel with a lower rate is."""
    return count < column.size and bool(pd.isna(column.values[count:]).all())


def _check_segments(headers: list[dict[str, list[str]]], blocks: list[str], step: float) -> None:
    """Refuse a pause between segments. Without a time column, only their start times show it."""
    if len(headers) == 1:
        return
    starts = pd.Series([float(header["X0"][1].replace(",", ".")) for header in headers])
    if starts.nunique() == 1:
        stamps = pd.Series([f"{header['Date'][1]} {header['Time'][1]}" for header in headers])
        times = column_of("Time", stamps).values
        starts = pd.Series(times - times[0]).dt.total_seconds()
    for index, block in enumerate(blocks[:-1]):
        duration = block.count("\n") * step
        pause = starts[index + 1] - starts[index] - duration
        if abs(pause) > 4 * step + 0.03 * duration:
            raise InputError(
                f"gap in the recording: {pause:.3g} s between segments {index + 1} and "
                f"{index + 2}; split the file there, or give --time-column none"
            )
