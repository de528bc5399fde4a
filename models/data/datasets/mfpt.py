"""MFPT's bearing data. In its files, `sr` is the sample rate and `rate` the shaft speed in Hz."""

import re
from pathlib import Path

from models.data.formats.contents import Contents
from models.data.source import Source

NAME = "MFPT"
_FILE = re.compile(r"(baseline|(inner|outer)RaceFault)(_vload)?_(\d)\.mat", re.I)


def label(path: Path) -> Source | None:
    if not (match := _FILE.fullmatch(path.name)):
        return None
    condition = f"vload_{match[4]}" if match[3] else "constant"
    return Source(path, (match[2] or match[1]).lower(), condition=condition)


def describe(path: Path, contents: Contents) -> None:
    if {"bearing.sr", "bearing.rate"} <= contents.settings.keys():
        contents.rpm = 60.0 * contents.settings["bearing.rate"] or None
