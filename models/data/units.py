"""The units of vibration signals, and converting between them."""

import re
import unicodedata
from typing import NamedTuple

from models.data.recording import Recording


class Unit(NamedTuple):
    derivative: int  # 0 for a displacement, 1 for a velocity, 2 for an acceleration
    millimetres: float  # its size in mm, mm/s or mm/s²


_LENGTHS = {"m": 1e3, "cm": 10.0, "mm": 1.0, "um": 1e-3, "μm": 1e-3, "in": 25.4, "mil": 0.0254}
_PER_TIME = {"": 0, "/s": 1, "/sec": 1, "s-1": 1, "/s2": 2, "/sec2": 2, "/s/s": 2, "s-2": 2}
_GRAVITY = 9806.65
_UNITS = {
    length + time: Unit(derivative, size)
    for length, size in _LENGTHS.items()
    for time, derivative in _PER_TIME.items()
} | {"g": Unit(2, _GRAVITY), "mg": Unit(2, _GRAVITY / 1000), "ips": Unit(1, 25.4)}


def _key(name: str) -> str:
    """Normalise a unit's spelling, so that m/s², M/S^2 and [m/s**2] are equal."""
    plain = unicodedata.normalize("NFKC", name).lower().replace("\N{MINUS SIGN}", "-")
    return re.sub(r"[\s^*·()\[\]]", "", plain)


def parse_unit(name: str | None) -> Unit | None:
    """None unless it is a unit of acceleration, velocity or displacement."""
    return _UNITS.get(_key(name)) if name else None


def conversion(own: str | None, wanted: str | None) -> float | None:
    """The factor that converts values in the unit `own` to the unit `wanted`.

    It is 1 if either unit is not stated, and None if the two cannot be converted.
    """
    if not own or not wanted or _key(own) == _key(wanted):
        return 1.0
    first, second = parse_unit(own), parse_unit(wanted)
    if first and second and first.derivative == second.derivative:
        return first.millimetres / second.millimetres
    return None


def to_one_unit(recordings: list[Recording]) -> list[str]:
    """Convert training recordings to the first unit that one states. Returns notes."""
    wanted = next((recording.unit for recording in recordings if recording.unit), None)
    notes = {}
    for recording in recordings:
        if (factor := conversion(own := recording.unit, wanted)) is None:
            notes[own] = f"some recordings are in {own} and others in {wanted}; levels will differ"
        elif own:
            recording.unit = wanted
            if factor != 1:
                recording.replace_signal(recording.signal * factor)
                notes[own] = f"converted the recordings in {own} to {wanted}"
    return list(notes.values())
