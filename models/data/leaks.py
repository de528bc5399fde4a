"""Find data leaks: recordings that are the same file, or copies or excerpts of each other."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from models.data.recording import Recording
from models.data.segment import Segment
from models.errors import InputError, listing

MIN_OVERLAP = 0.1  # two recordings overlap if they share this much of the shorter one
_COPIES, _SAME_FILE, _OVERLAPPING = "copies", "one file", "overlapping in their samples"


def check_leaks(kind: str, parts: dict[str, list[Segment]]) -> list[str]:
    """Raise `InputError` if shared data could end up on both sides of the split.

    That would make the test score too high. Returns notes on repeated data that does no harm.
    """
    recordings = list({id(s.recording): s.recording for p in parts.values() for s in p}.values())
    roles: dict[int, set[str]] = {id(recording): set() for recording in recordings}
    for role, segments in parts.items():
        for segment in segments:
            roles[id(segment.recording)].add(role)
    repeats = []
    for a, b, shared in _related(recordings):
        pair = (
            f"{a.name} and {b.name} are {shared}"
            if a.name != b.name
            else f"{a.name} is listed twice"
        )
        if a.digest == b.digest and a.source.fault != b.source.fault:
            raise InputError(f"{pair}, labelled both {a.source.fault!r} and {b.source.fault!r}")
        if kind == "time":  # exact copies are cut at the same samples, so they cannot leak
            leaks = shared == _OVERLAPPING
        # The channels of one file always go to the same side.
        elif kind == "file" and a.name == b.name:
            leaks = False
        else:
            leaks = kind in ("file", "random") or roles[id(a)] != roles[id(b)]
        if leaks:
            raise InputError(
                f"{pair}, so --split {kind} would put one recording on both sides; remove one"
            )
        if shared != _SAME_FILE:
            repeats.append(pair)
    return [f"repeated data: {listing(repeats, 3)}"] if repeats else []


def _related(recordings: list[Recording]) -> Iterator[tuple[Recording, Recording, str]]:
    """Yield each pair of recordings that share data, and how they share it."""
    by_digest: dict[str, Recording] = {}
    by_path: dict[object, Recording] = {}
    for recording in recordings:
        if (first := by_digest.setdefault(recording.digest, recording)) is not recording:
            yield first, recording, _COPIES
        if (first := by_path.setdefault(recording.source.location, recording)) is not recording:
            yield first, recording, _SAME_FILE
    distinct = list(by_digest.values())
    hashes = np.concatenate([recording.excerpt_hashes for recording in distinct])
    owners = np.repeat(
        np.arange(len(distinct)), [recording.excerpt_hashes.size for recording in distinct]
    )
    order = np.argsort(hashes, kind="stable")
    shared = np.flatnonzero(hashes[order][1:] == hashes[order][:-1])
    pairs = Counter(zip(owners[order][shared], owners[order][shared + 1], strict=True))
    for (i, j), count in sorted(pairs.items()):
        a, b = distinct[i], distinct[j]
        enough = count >= MIN_OVERLAP * min(a.excerpt_hashes.size, b.excerpt_hashes.size)
        # An overlap between different faults cannot raise the test score.
        if enough and a.source.fault == b.source.fault:
            yield a, b, _OVERLAPPING
