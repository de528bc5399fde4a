"""Identify a bearing's fault from its dimensions alone, by the lines in the envelope spectrum.

A fault causes impacts at a frequency that follows from the geometry. In the envelope spectrum they
show as a family of lines: that frequency and its harmonics. The shaft, gears and the mains make
such families too. So a family is accepted only if it is strong, has no such explanation, and no
other fault fits nearly as well. Finding no family does not mean that the bearing is healthy.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from models.data.bearing import Bearing
from models.data.labels import UNKNOWN
from models.data.recording import Recording
from models.diagnosis.envelope import EnvelopeSpectrum, envelope_spectra
from models.diagnosis.profiles import USABLE
from models.errors import InputError

MIN_TURNS = 10  # fewer shaft turns cannot resolve a line from its neighbours
# A family's score is the mean height of its first harmonic and the two highest of the others.
HARMONICS = 4
SPEED_ERROR = 0.07  # how far the true speed may be from a nominal one
SLIP = 0.025  # how far a fault's rate may be from the geometry's, at the true speed
# The penalty in ranking for a family that is a full SPEED_ERROR from its nominal frequency.
OFFSET_COST_DB = 3.0
# Healthy machines have faint families too. A family is strong if it reaches both values of one of
# these pairs: (height above the background in dB, modulation depth).
STRONG = ((15.0, 0.6), (20.0, 0.25))
STRONG_CAGE_DB = 18.0  # a ball fault also shows the cage's lines, but weakly
# Below this score, a fault on the inner race or a ball must show its sidebands.
WITHOUT_SIDEBANDS_DB = 22.0
MIN_PEAKEDNESS = 2.2  # noise has 2 and impacts have more, while beating tones have less
LINE_DB = 6.0  # the least height above the background that counts as a line
MARGIN_DB = 2.0  # how far one candidate must exceed another to be preferred
DOMINANCE_DB = 5.0  # how far a family must stand above competing lines
SIDEBANDS_DB = 8.0  # sidebands that are more than this below their family are ignored
# A frequency within this many orders of a shaft harmonic counts as that harmonic.
SYNCHRONOUS_ORDERS = 0.02
MAINS_HUM_HZ, MAINS_ERROR = (100.0, 120.0), 0.002

# For each fault: its characteristic frequency, the multiple of it at which impacts occur (a ball
# strikes both races in each spin), and the frequency that modulates them.
FAULTS = {
    "outer": ("BPFO", 1, "shaft"),
    "inner": ("BPFI", 1, "shaft"),
    "ball": ("BSF", 2, "FTF"),
    "cage": ("FTF", 1, None),
}


class Line(NamedTuple):
    name: str  # such as "2 x BPFI - shaft"
    hz: float
    db: float  # above the background


@dataclass
class Evidence:
    fault: str  # a key of FAULTS, or "unknown"
    reason: str
    lines: list[Line]  # the lines that support the verdict
    scores: dict[str, float]  # each fault's mean line height, in dB
    spectrum: EnvelopeSpectrum  # the spectrum in which the lines were found

    def to_json(self) -> dict[str, Any]:
        lines = [line._asdict() for line in self.lines]
        found = {"fault": self.fault, "reason": self.reason, "lines": lines, "scores": self.scores}
        return found | {"band": self.spectrum.band}


@dataclass
class _Family:
    """The series of harmonics that best fits one fault in one envelope spectrum."""

    fault: str
    spectrum: EnvelopeSpectrum
    hz: float  # the frequency of the first harmonic
    offset: float  # its relative difference from the nominal frequency
    score: float  # the mean height of its lines, in dB
    is_strong: bool

    @property
    def rank(self) -> float:
        """The score, less a penalty for being far from the nominal frequency."""
        return self.score - OFFSET_COST_DB * (self.offset / SPEED_ERROR) ** 2


def find_evidence(recording: Recording, bearing: Bearing) -> Evidence:
    """Search the recording's first channel for each fault's harmonics, and name the best fit.

    Raises `InputError` if the speed or sample rate is unknown, or the recording is too short or too
    slowly sampled to show the lines.
    """
    rate, nominal = _frequencies(recording, bearing)
    expected = {fault: nominal[name] * times for fault, (name, times, _) in FAULTS.items()}
    top = min(rate / 2, (HARMONICS + 0.5) * max(expected.values()))
    spectra = list(envelope_spectra(recording.first_channel, rate, nominal["shaft"], top))
    found = {fault: [_search(fault, hz, s) for s in spectra] for fault, hz in expected.items()}
    families = {
        fault: max(per_band, key=lambda family: (family.is_strong, family.rank))
        for fault, per_band in found.items()
    }
    scores = {fault: family.score for fault, family in families.items()}
    strong = sorted((f for f in families.values() if f.is_strong), key=lambda f: -f.rank)
    rejections = {
        family.fault: _reason_to_reject(family, found[family.fault], nominal) for family in strong
    }
    accepted = [family for family in strong if not rejections[family.fault]]
    # The sidebands of any fault may coincide with the cage's harmonics, so the cage is named only
    # if no other fault is.
    accepted = [family for family in accepted if family.fault != "cage"] or accepted
    # If a much stronger family was rejected, the weaker ones are probably just its sidebands.
    accepted = [f for f in accepted if f.rank > strong[0].rank - DOMINANCE_DB]

    if len(accepted) > 1 and accepted[0].rank - accepted[1].rank < MARGIN_DB:
        reason = f"its lines fit both {accepted[0].fault} and {accepted[1].fault}"
    elif accepted:
        best = accepted[0]
        name, times, _ = FAULTS[best.fault]
        reason = (
            f"harmonics of {best.hz:.1f} Hz stand {best.score:.0f} dB above the background, "
            f"{best.offset:+.1%} from {_times(times, name)}"
        )
        return Evidence(best.fault, reason, _lines(best, nominal), scores, best.spectrum)
    elif strong:
        reason = f"it has harmonics of {strong[0].hz:.1f} Hz, but {rejections[strong[0].fault]}"
    else:
        reason = "no fault's lines stand clearly above the background, which does not mean healthy"
    return Evidence(UNKNOWN, reason, [], scores, strong[0].spectrum if strong else spectra[0])


def _frequencies(recording: Recording, bearing: Bearing) -> tuple[float, dict[str, float]]:
    """The sample rate, and the bearing's and the shaft's frequencies at the stated speed."""
    name, rate, rpm = recording.name, recording.sample_rate, recording.rpm
    if not rpm:
        raise InputError(f"{name}: states no shaft speed, which the bearing needs; give --rpm")
    if not rate:
        raise InputError(f"{name}: states no sample rate; give --sample-rate")
    seconds = recording.signal.shape[-1] / rate
    if seconds * rpm / 60 < MIN_TURNS:
        raise InputError(
            f"{name}: {seconds:.2g} s is too short to resolve the bearing's lines; at {rpm:g} rpm "
            f"that takes {MIN_TURNS * 60 / rpm:.2g} s, or {MIN_TURNS} turns"
        )
    nominal = bearing.frequencies(rpm) | {"shaft": rpm / 60}
    needed = 8 * max(nominal["BPFI"], 2 * nominal["BSF"]) / USABLE
    if rate < needed:
        raise InputError(
            f"{name}: {rate:g} Hz is too slow to show the bearing's harmonics; at {rpm:g} rpm "
            f"that takes {needed:.0f} Hz"
        )
    return rate, nominal


def _around(hz: float, error: float) -> np.ndarray:
    """Frequencies within a relative `error` of `hz`, closer together than any line is wide."""
    return hz * np.linspace(1 - error, 1 + error, 401)


def _search(fault: str, hz: float, spectrum: EnvelopeSpectrum) -> _Family:
    """Find the frequency near the nominal `hz` whose harmonics are highest in this spectrum."""
    tried = _around(hz, SPEED_ERROR)
    points = spectrum.index(tried[:, None] * np.arange(1, HARMONICS + 1))
    heights = spectrum.heights[points]
    counted = np.c_[heights[:, 0], np.sort(heights[:, 1:])[:, -2:]]
    best = int(counted.sum(axis=1).argmax())
    score = float(counted[best].mean())
    depth = spectrum.depths[points[best, 0]]
    is_strong = (
        any(score >= least_db and depth >= least_depth for least_db, least_depth in STRONG)
        and (fault != "cage" or score >= STRONG_CAGE_DB)
        and counted[best].min() >= LINE_DB
        and spectrum.peakedness >= MIN_PEAKEDNESS
    )
    return _Family(fault, spectrum, float(tried[best]), tried[best] / hz - 1, score, is_strong)


def _reason_to_reject(
    family: _Family, per_band: list[_Family], nominal: dict[str, float]
) -> str | None:
    """Why a strong family probably does not come from its fault, or None to accept it.

    `per_band` holds that fault's best family in each of the envelope spectra.
    """
    multiples = family.hz / np.outer(MAINS_HUM_HZ, [1, 2])
    if (np.abs(multiples - 1) < MAINS_ERROR).any():
        return "that is a multiple of the mains frequency"
    if family.fault == "cage":
        return None
    shaft, shaft_db = _sidebands(family, nominal["shaft"])
    cage_db = _sidebands(family, nominal["FTF"])[1]
    has_sidebands = shaft_db >= max(LINE_DB, family.score - SIDEBANDS_DB, cage_db)
    if has_sidebands and abs((1 + family.offset) * nominal["shaft"] / shaft - 1) > SLIP:
        return f"they fit no fault at the {60 * shaft:.0f} rpm that their sidebands show"
    if family.fault == "ball" and shaft_db >= max(LINE_DB, cage_db + MARGIN_DB):
        return "they have the shaft's sidebands, and a ball's would be the cage's"
    if family.fault == "inner" and cage_db >= max(LINE_DB, shaft_db + MARGIN_DB):
        return "they have the cage's sidebands, and an inner race's would be the shaft's"

    modulator = {"inner": "shaft", "ball": "FTF"}.get(family.fault)
    if (
        modulator
        and family.score < WITHOUT_SIDEBANDS_DB
        and _sidebands(family, nominal[modulator], 1)[1] < LINE_DB
    ):
        return "they lack the sidebands of a fault that moves through the load: a gear's mesh?"

    # Reject a family that is only every n-th harmonic of a lower frequency, such as the shaft's.
    # One exception: if a fault's frequency is close to a shaft harmonic, its sidebands look like
    # the other shaft harmonics. It is then told apart by not being an exact multiple of their
    # spacing.
    order = family.hz / shaft
    exempt = {round(order)} if abs(order - round(order)) > SYNCHRONOUS_ORDERS else set()
    # A ball may strike one race harder, which adds lines at half the frequency.
    exempt |= {2} if family.fault == "ball" else set()
    same = [
        other for other in per_band if other.is_strong and abs(other.offset - family.offset) < 0.005
    ]
    for divisor in range(2, int(family.hz / nominal["FTF"] / (1 - SPEED_ERROR)) + 1):
        if divisor not in exempt and all(_is_part_of(other, divisor) for other in same):
            return f"they are only some of those of {family.hz / divisor:.1f} Hz: a shaft or gear?"
    return None


def _is_part_of(family: _Family, divisor: int) -> bool:
    """Whether the other harmonics of `family.hz / divisor` are about as high as the family's."""
    between = np.array([n for n in range(1, 3 * divisor) if n % divisor])
    heights = family.spectrum.heights[family.spectrum.index(between * family.hz / divisor)]
    return bool(np.median(heights) > family.score - DOMINANCE_DB)


def _sidebands(family: _Family, hz: float, pairs: int = 2) -> tuple[float, float]:
    """The spacing near `hz` at which the family's sidebands are highest, and their mean height."""
    tried = _around(hz, SPEED_ERROR + SLIP)
    carriers = family.hz * np.arange(1, 4)
    places = carriers[:, None] + tried[:, None, None] * np.r_[-pairs:0, 1 : pairs + 1]
    heights = family.spectrum.heights[family.spectrum.index(places)].mean(axis=(1, 2))
    return float(tried[heights.argmax()]), float(heights.max())


def _times(multiple: int, name: str) -> str:
    return name if multiple == 1 else f"{multiple} x {name}"


def _lines(family: _Family, nominal: dict[str, float]) -> list[Line]:
    """The family's harmonics and sidebands that stand above the background, with their names."""
    name, times, modulator = FAULTS[family.fault]
    spacing, height = _sidebands(family, nominal[modulator], 1) if modulator else (0, 0)
    places = {}
    for harmonic in range(1, HARMONICS + 1):
        label, hz = _times(harmonic * times, name), harmonic * family.hz
        places[label] = hz
        if height >= LINE_DB and harmonic <= 2:
            places |= {
                f"{label} - {modulator}": hz - spacing,
                f"{label} + {modulator}": hz + spacing,
            }
    heights = family.spectrum.heights[family.spectrum.index(np.array(list(places.values())))]
    lines = map(Line, places, places.values(), heights.tolist())
    return sorted((line for line in lines if line.db >= LINE_DB), key=lambda line: line.hz)
