"""Case Western Reserve University: the normal files and the 12 kHz drive-end faults."""

import re
from pathlib import Path

from models.data.formats.contents import Contents, unreadable
from models.data.source import Source

NAME = "CWRU"

# The number of each class's file at a load of 0 hp. The next three numbers are at 1, 2 and 3 hp.
# The outer race faults are those at 6 o'clock.
_FIRST_FILE = {
    97: ("normal", ""),
    105: ("inner", "0.007"),
    118: ("ball", "0.007"),
    130: ("outer", "0.007"),
    169: ("inner", "0.014"),
    185: ("ball", "0.014"),
    197: ("outer", "0.014"),
    209: ("inner", "0.021"),
    222: ("ball", "0.021"),
    234: ("outer", "0.021"),
}
_FILES = {first + hp: (*labels, hp) for first, labels in _FIRST_FILE.items() for hp in range(4)}
_NOMINAL_RPM = (1797.0, 1772.0, 1750.0, 1730.0)
_SENSORS = ("DE", "FE", "BA")  # drive end, fan end and base
_VARIABLE = re.compile(rf"X(\d+)_({'|'.join(_SENSORS)})_time")


# Files 99 and 175 also hold another recording's variables. This maps both numbers to the right one.
_OWN_NUMBER = {frozenset((98, 99)): 99, frozenset((175, 217)): 175}


def _file_number(path: Path) -> int | None:
    """The file's number. Copies of the data set often rename 170.mat to IR014_1_170.mat."""
    match = re.search(r"(?:^|[_ -])(\d+)\.mat$", path.name, re.I)
    return int(match[1]) if match else None


def _lacks_cwru_variables(path: Path, number: int) -> bool:
    """Whether the file only happens to have a CWRU number: it has no variable like X105_DE_time."""
    from scipy.io import whosmat  # slow to import

    try:
        with path.open("rb") as file:
            return not any(name.startswith(f"X{number:03}_") for name, *_ in whosmat(file))
    except NotImplementedError:  # it is in MATLAB's version 7.3, which no CWRU file is
        return True
    except Exception:  # a damaged file is reported when it is read
        return not path.stem.isdecimal()


def sensor_name(channel: str) -> str:
    """`FE` for X105_FE_time, which finds that sensor in every file. Other names are unchanged."""
    return match[2] if (match := _VARIABLE.fullmatch(channel)) else channel


def label(path: Path) -> Source | None:
    if (number := _file_number(path)) not in _FILES or _lacks_cwru_variables(path, number):
        return None
    fault, size, hp = _FILES[number]
    # Each (fault, size) is one bearing, so holding out a size holds out whole bearings.
    return Source(path, fault, size, condition=str(hp), part=size or fault)


def describe(path: Path, contents: Contents) -> None:
    """The file is recognised by its variables' names, so it keeps its rate if it is renamed."""
    numbers = {c.name: int(m[1]) for c in contents.columns if (m := _VARIABLE.fullmatch(c.name))}
    if not numbers:
        return
    held = frozenset(numbers.values())
    number = _OWN_NUMBER.get(held) or (min(held) if len(held) == 1 else _file_number(path))
    contents.needs_rate = True
    if number not in held:
        return  # it is unclear which recording is the file's own, so the user must choose
    contents.other_columns = [c for c in contents.columns if numbers.get(c.name) != number]
    contents.columns = [c for c in contents.columns if numbers.get(c.name) == number]
    # A run that was trained on a sensor which this file lacks must not get DE in its place.
    present = {sensor_name(column.name) for column in contents.columns}
    missing = (sensor for sensor in _SENSORS if sensor not in present)
    contents.other_columns += [unreadable(name, f"has no channel {name!r}") for name in missing]
    contents.default_channel = "DE"
    contents.rpm = contents.settings.get(f"X{number:03}RPM")
    if number in _FILES:
        fault, _, hp = _FILES[number]
        contents.sample_rate = 48_000.0 if fault == "normal" else 12_000.0
        contents.rpm = contents.rpm or _NOMINAL_RPM[hp]
