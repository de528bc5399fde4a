"""Synthetic recordings: shaft tones and noise, plus the signs of a fault.

A bearing fault adds impacts that excite a resonance. A rotor fault raises some of the shaft tones.
"""

from itertools import product
from pathlib import Path

import numpy as np
from scipy.signal import lfilter

from models.data.bearing import Bearing
from models.data.recording import Recording
from models.data.source import Source

SAMPLE_RATE = 12_000.0
BEARING = Bearing(balls=9, ball_diameter=7.94, pitch_diameter=39.04)
# Per fault: its frequency, what modulates the impacts, and the resonance they excite, in Hz.
_FAULTS = {
    "outer": ("BPFO", None, 3400.0),
    "inner": ("BPFI", "shaft", 2700.0),
    "ball": ("BSF", "FTF", 2000.0),
}
_IMPACT = {"mild": 3.0, "severe": 9.0}  # in units of the noise's RMS
# What a rotor's fault adds to the first three shaft orders, whose amplitudes are 1, 1/2 and 1/3.
ROTOR_FAULTS = {"unbalance": (1.0, 0.0, 0.0), "misalignment": (0.2, 1.0, 0.4)}
_ROTOR_FORCE = {"mild": 1.0, "severe": 3.0}  # at 1800 rpm; it grows with the square of the speed
_SPEEDS = (1730.0, 1770.0, 1800.0)
_SLIP = 0.01  # the relative standard deviation of the time between impacts


def simulate(
    fault: str, severity: str, rpm: float, seconds: float, rng: np.random.Generator
) -> np.ndarray:
    """One signal at SAMPLE_RATE. `fault` is healthy, outer, inner, ball or one of ROTOR_FAULTS."""
    time = np.arange(round(seconds * SAMPLE_RATE)) / SAMPLE_RATE
    signal = rng.standard_normal(time.size)
    for order, added in enumerate(ROTOR_FAULTS.get(fault, (0.0, 0.0, 0.0)), 1):
        tone = np.sin(2 * np.pi * (order * rpm / 60 * time + rng.random()))
        signal += tone / order
        if added:
            signal += added * _ROTOR_FORCE[severity] * (rpm / 1800) ** 2 * tone
    if fault != "healthy" and fault not in ROTOR_FAULTS:
        frequencies = BEARING.frequencies(rpm) | {"shaft": rpm / 60}
        name, modulator, resonance = _FAULTS[fault]
        rate = frequencies[name] * (2 if fault == "ball" else 1)  # a ball strikes both races
        periods = 1 + _SLIP * rng.standard_normal(int(1.1 * seconds * rate) + 2)
        moments = (np.cumsum(periods) - rng.random()) / rate
        moments = moments[(moments >= 0) & (moments < time[-1])]
        force = _IMPACT[severity] * (1 + 0.1 * rng.standard_normal(moments.size))
        if modulator:  # the fault moves through the load zone
            force *= 1 + 0.4 * np.cos(2 * np.pi * frequencies[modulator] * moments)
        impacts = np.zeros(time.size)
        impacts[np.round(moments * SAMPLE_RATE).astype(int)] = force
        angle, decay = 2 * np.pi * resonance / SAMPLE_RATE, np.exp(-600 / SAMPLE_RATE)
        signal += lfilter([0, np.sin(angle)], [1, -2 * decay * np.cos(angle), decay**2], impacts)
    return (0.05 * signal).astype(np.float32)


def simulated_recordings(
    seed: int, seconds: float = 4.0, rotor_faults: bool = True
) -> list[Recording]:
    """A healthy machine and each fault in two severities, each at three speeds."""
    rng = np.random.default_rng(seed)
    recordings = []
    faults = [*_FAULTS, *(ROTOR_FAULTS if rotor_faults else ())]
    for (fault, severity), rpm in product([("healthy", ""), *product(faults, _IMPACT)], _SPEEDS):
        name = "-".join(filter(None, ("synthetic", fault, severity, f"{rpm:g}")))
        source = Source(Path(name), fault, severity, f"{rpm:g}", part=severity or fault)
        signal = simulate(fault, severity, rpm, seconds, rng)
        recordings.append(Recording(source, signal, SAMPLE_RATE, rpm))
    return recordings
