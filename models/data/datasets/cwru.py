"""Case Western Reserve University: the normal files and the 12 kHz drive-end faults."""

import re
from pathlib import Path

from scipy.io import whosmat

from models.data.formats.contents import Contents
from models.data.source import Source

NAME = "CWRU"

# The file at 0 hp; the next three numbers are 1, 2 and 3 hp. Outer faults are at 6 o'clock.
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
_VARIABLE = re.compile(r"X(\d+)_(DE|FE|BA)_time")


def _file_number(path: Path) -> int | None:
    return int(path.stem) if path.stem.isdecimal() and path.suffix.lower() == ".mat" else None


def _is_someone_elses(path: Path) -> bool:
    """Anyone may number their files, so the variables' names decide."""
    try:
        with path.open("rb") as file:
            return not any(_VARIABLE.fullmatch(name) for name, *_ in whosmat(file))
    except Exception as error:  # a damaged file is reported when it is read
        return isinstance(error, NotImplementedError)  # version 7.3, which CWRU's files predate


def label(path: Path) -> Source | None:
    if (number := _file_number(path)) not in _FILES or _is_someone_elses(path):
        return None
    fault, size, hp = _FILES[number]
    # Each (fault, size) is one bearing, so holding out a size holds out whole bearings.
    return Source(path, fault, size, condition=str(hp), part=size or fault)


def describe(path: Path, contents: Contents) -> None:
    """Go by the variables' names, so that a renamed file keeps its rate."""
    numbers = {c.name: int(m[1]) for c in contents.columns if (m := _VARIABLE.fullmatch(c.name))}
    if not numbers:
        return
    number = _file_number(path)
    if number is None or number not in numbers.values():
        number = max(numbers.values())  # 99.mat also holds the variables of 98.mat
    contents.columns = [c for c in contents.columns if numbers.get(c.name) == number]
    contents.default_channel = "DE"
    contents.rpm = contents.scalars.get(f"X{number:03}RPM")
    contents.needs_rate = True
    if number in _FILES:
        fault, _, hp = _FILES[number]
        contents.sample_rate = 48_000.0 if fault == "normal" else 12_000.0
        contents.rpm = contents.rpm or _NOMINAL_RPM[hp]
