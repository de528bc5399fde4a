"""The split that `train` uses unless told otherwise: the hardest one that the data allows."""

from collections import defaultdict
from typing import Any

from models.data.recording import Recording
from models.data.splits import Split, split_recordings
from models.errors import InputError

MIN_FILES = 5  # per class, for a split by file: a fifth of them is then at least one file


def default_split(recordings: list[Recording], from_manifest: bool, **settings: Any) -> Split:
    """Hold out physical parts if a manifest names them, else files if there are enough.

    Otherwise split by time. The parts of a public data set are not used: there each part is one
    severity, so holding it out would leave that severity out of training. `settings` are passed to
    `split_recordings`.
    """
    files = defaultdict(set)
    for recording in recordings:
        files[recording.source.fault_and_severity].add(recording.name)
    possible = {
        "part": from_manifest and any(recording.source.part for recording in recordings),
        "file": all(len(names) >= MIN_FILES for names in files.values()),
    }
    notes = []
    for kind in (name for name, wanted in possible.items() if wanted):
        try:
            split = split_recordings(recordings, kind, **settings)
            break
        except InputError as error:
            notes.append(f"not tested on held-out {kind}s: {error}")
    else:
        split = split_recordings(recordings, None, **settings)
    split.notes += notes
    return split
