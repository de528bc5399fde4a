"""Learn each class's reference data, and the limits on how far a recording may differ from it.

A class's limits come from its own recordings alone, by cross-validation: some are held out and
checked against the rest, which shows how much the class varies. The result is clipped to the range
that `resemblance.CHECKS` gives for each check.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from models.data.preprocess import Preprocessing
from models.data.segment import Segment
from models.diagnosis.lasting import lasting_value
from models.diagnosis.profiles import LEVEL, fine_spectra, profiles, whole_windows
from models.diagnosis.resemblance import CHECKS, FOLDS, Reference, Resemblance, held_out

MAX_PROFILES = 4096  # stored per class
SPECTRA, WINDOWS_PER_SPECTRUM = 64, 16
# A limit is HEADROOM times this quantile of the values measured on held-out windows.
HELD_OUT_SHARE, HEADROOM = 0.9, 2.0
# A fault's lowest limits (except on the level) are this much wider, since naming a fault wrongly
# does less harm than calling it healthy. If no class is known to be healthy, only classes with
# fewer than MIN_GROUPS parts, conditions or files are widened, as those show too little of their
# variation.
FAULT_WIDENING, MIN_GROUPS = 1.5, 3
# More headroom when physical parts are held out: a new part differs more than a new speed.
PART_HEADROOM = 3.0
# The lowest limit of the "band" check in a healthy machine's baseline, which need not allow for
# unseen speeds.
BASELINE_BAND_DB = 6.0
LEAST, GREATEST = np.array(list(CHECKS.values())).T
LOUDER = list(CHECKS).index("louder")
_LEVEL_CHECKS = [name.startswith(("louder", "quieter")) for name in CHECKS]


def fit_resemblance(
    segments: Sequence[Segment], preprocessing: Preprocessing, healthy: Sequence[str]
) -> Resemblance:
    """Fit each fault's reference for a classifier, allowing for unseen parts and conditions."""
    classes = defaultdict(list)
    for segment in segments:
        classes[segment.recording.source.fault].append(segment)
    references = {}
    for fault, members in classes.items():
        known, owners = _sample(members, preprocessing)
        groups = _groups(members)[owners]
        needed = held_out(
            known, groups if np.ptp(groups) else np.arange(len(known)), HELD_OUT_SHARE
        )
        least = LEAST
        if fault not in healthy and (healthy or groups.max() + 1 < MIN_GROUPS):
            least = np.where(_LEVEL_CHECKS, LEAST, np.minimum(FAULT_WIDENING * LEAST, GREATEST))
        headroom = PART_HEADROOM if _has_several(members, "part") else HEADROOM
        references[fault] = Reference(
            known,
            np.clip(headroom * needed, least, GREATEST),
            _spectrum(members, preprocessing.window),
        )
    return Resemblance(references)


def fit_baseline(segments: Sequence[Segment], preprocessing: Preprocessing) -> Reference:
    """Fit a baseline to one machine's healthy recordings, which must be in order of time.

    The limits cover two kinds of variation. One is over time, measured by holding out consecutive
    stretches. The other is between working conditions: a speed between two recorded speeds is at
    most half as far from the nearer one as they are from each other, so half of the difference
    between held-out recordings is allowed.
    """
    known, owners = _sample(segments, preprocessing)
    between = held_out(known, _groups(segments)[owners], HELD_OUT_SHARE) / 2
    between[:, LOUDER] = 0  # a speed in between is not louder than the loudest one recorded
    needed = np.maximum(held_out(known, np.arange(len(known)), HELD_OUT_SHARE), between)
    least = np.where([name == "band" for name in CHECKS], BASELINE_BAND_DB, LEAST)
    limits = np.clip(HEADROOM * needed, least, GREATEST)
    # Tighten the limit on the level, as far as its lower bound allows, so that twice the median RMS
    # raises an alarm.
    levels = known[..., LEVEL]
    doubled = np.median(levels, axis=0) + GREATEST[LOUDER] - levels.max(axis=0)
    limits[:, LOUDER] = doubled.clip(LEAST[LOUDER], limits[:, LOUDER])
    return Reference(known, limits, _spectrum(segments, preprocessing.window))


def unlike_the_rest(
    segments: Sequence[Segment], preprocessing: Preprocessing, reference: Reference
) -> list[Segment]:
    """The baseline's segments that would raise an alarm if they were left out of it.

    A faulty recording in a baseline would make that fault count as healthy from then on. But a
    speed that was recorded only once stands out in the same way, so these are only reported, and
    the user decides.
    """
    known, owners = _sample(segments, preprocessing)
    chosen, places = np.unique(owners, return_inverse=True)
    if chosen.size < FOLDS:
        return []
    found = []
    for fold in range(FOLDS):
        rest = Resemblance({"": replace(reference, known=known[places % FOLDS != fold])})
        for owner in chosen[fold::FOLDS]:
            comparison = rest.compare(known[owners == owner], "", True, preprocessing)
            if lasting_value(comparison.deviation) > 1:
                found.append(owner)
    return [segments[owner] for owner in sorted(found)]


def _sample(
    segments: Sequence[Segment], preprocessing: Preprocessing
) -> tuple[np.ndarray, np.ndarray]:
    """The profiles of windows spread evenly over the segments, and each window's segment index."""
    chosen = range(0, len(segments), -(-len(segments) // MAX_PROFILES))
    total = sum((segments[i].stop - segments[i].start) // preprocessing.window for i in chosen)
    found = [profiles(segments[i].signal, preprocessing, -(-total // MAX_PROFILES)) for i in chosen]
    return np.concatenate(found), np.repeat(chosen, [len(rows) for rows in found])


def _spectrum(segments: Sequence[Segment], window: int) -> np.ndarray:
    """For reports: [3, channels, points] of frequencies, and low and high spectrum levels in dB.

    The levels are the 5% and 95% quantiles of the segments' mean spectra, widened by 1 dB.
    """
    means = []
    for segment in segments[:: -(-len(segments) // SPECTRA)]:
        windows = whole_windows(segment.signal, window)
        frequencies, densities = fine_spectra(windows[:: -(-len(windows) // WINDOWS_PER_SPECTRUM)])
        means.append(10 * np.log10(densities.mean(axis=0)))
    low, high = np.quantile(means, [0.05, 0.95], axis=0) + np.array([-1, 1])[:, None, None]
    return np.stack(np.broadcast_arrays(frequencies, low, high)).astype(np.float32)


def _has_several(segments: Sequence[Segment], field: str) -> bool:
    """Whether `field` ("part" or "condition") has several values within a single severity."""
    sources = [segment.recording.source for segment in segments]
    return len({(s.severity, getattr(s, field)) for s in sources}) > len(
        {s.severity for s in sources}
    )


def _groups(segments: Sequence[Segment]) -> np.ndarray:
    """Number the groups to hold out: parts, or else conditions, or else single recordings."""
    field = next((name for name in ("part", "condition") if _has_several(segments, name)), None)
    names = [getattr(s.recording.source, field) if field else s.recording.digest for s in segments]
    numbers = {name: number for number, name in enumerate(dict.fromkeys(names))}
    return np.array([numbers[name] for name in names])
