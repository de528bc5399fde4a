"""National Instruments' TDMS files. With several groups, channels are named `group.channel`."""

import logging
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from nptdms import TdmsFile
from nptdms.log import log_manager

from models.data.formats.contents import Column, Contents, LazyArray
from models.data.formats.names import seconds_in
from models.data.formats.settings import read_settings
from models.errors import InputError


def read(path: Path) -> Contents:
    def load(group: str, channel: str) -> np.ndarray:
        with TdmsFile.open(path) as again:
            return again[group][channel][:]

    # The library's warnings do not name the file, so a note below replaces them.
    log_manager.set_level(logging.ERROR)
    file = TdmsFile.read_metadata(path)
    if file.file_status.incomplete_final_segment and not any(map(len, _channels(file))):
        raise InputError("cannot be read: it is cut short")
    contents = Contents([], _numbers("", file.properties))
    if file.file_status.incomplete_final_segment:
        contents.notes.append("its last segment is cut short; read the samples that are there")
    several = len({channel.group_name for channel in _channels(file)}) > 1
    for channel in _channels(file):
        group, stated = channel.group_name, channel.properties
        prefix = f"{group}." if several else ""
        data = LazyArray((len(channel),), channel.dtype, partial(load, group, channel.name))
        column = Column(prefix + channel.name, data, unit=stated.get("unit_string") or None)
        seconds = seconds_in(axis := stated.get("wf_xunit_string") or "s")
        if seconds is None:
            column.problem = f"{column.name} runs over {axis}, not over time"
        # An increment of 1 s is a placeholder for an unknown rate.
        elif 0 < (interval := stated.get("wf_increment", 0) * seconds) < 1:
            column.interval = interval
        contents.columns.append(column)
        contents.settings |= _numbers(prefix, file[group].properties)
        contents.settings |= _numbers(f"{column.name}.", stated)
    return contents


def _channels(file: TdmsFile) -> list[Any]:
    return [channel for group in file.groups() for channel in group.channels()]


def _numbers(prefix: str, properties: dict[str, Any]) -> dict[str, float]:
    found = read_settings(f"{k}\t{v}" for k, v in properties.items() if isinstance(v, str))
    found |= {k: float(v) for k, v in properties.items() if isinstance(v, int | float)}
    return {prefix + name: value for name, value in found.items()}
