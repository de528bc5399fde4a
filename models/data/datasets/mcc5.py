"""The MCC5-THU gearbox data set, recorded while the speed or the torque varies in cycles."""

import re
from pathlib import Path

from models.data.formats.contents import Contents
from models.data.source import Source

NAME = "MCC5-THU"
_FILE = re.compile(
    r"(?P<state>[a-z_]+?)(_(?P<level>[LMH]))?_(?P<condition>"
    r"speed_circulation_\d+Nm-(\d+)rpm|torque_circulation_(\d+)rpm_\d+Nm)\.csv",
    re.I,
)


def label(path: Path) -> Source | None:
    if not (match := _FILE.fullmatch(path.name)):
        return None
    fault, level = match["state"].lower(), (match["level"] or "").upper()
    return Source(path, fault, level, condition=match["condition"], part=level or fault)


def describe(path: Path, contents: Contents) -> None:
    if match := _FILE.fullmatch(path.name):
        contents.default_channel = "gearbox_vibration_x"
        contents.sample_rate = 12_800.0
        contents.rpm = float(match[5] or match[6])  # if the speed varies, this is the highest
