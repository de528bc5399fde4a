"""Read `--data`, once for any number of runs."""

import hashlib
import json
from copy import copy
from dataclasses import dataclass
from pathlib import Path

from models.data.catalog import Catalog, find_sources
from models.data.recording import Recording, collect_notes, load_recording
from models.data.selection import select
from models.data.simulator import simulated_recordings
from models.data.source import Source
from models.training.options import Options


@dataclass
class Data:
    catalog: Catalog
    recordings: list[Recording]  # the selected ones, before any preprocessing

    @property
    def sources(self) -> list[Source]:
        return [recording.source for recording in self.recordings]

    @property
    def fingerprint(self) -> str:
        """A hash of the samples, rates and labels. It does not depend on file paths."""
        rows = [
            (r.digest, r.sample_rate, r.rpm, s.fault, s.severity, s.condition, s.part)
            for r, s in zip(self.recordings, self.sources, strict=True)
        ]
        return hashlib.sha256(json.dumps(rows).encode()).hexdigest()

    def for_run(self, options: Options) -> tuple[str, list[Recording], list[str]]:
        """The layout, copies of the recordings that a run uses, and notes for its report."""
        catalog = self.catalog
        sources, notes = select(catalog.sources, options.conditions, options.faults, options.paired)
        kept = set(sources)
        recordings = [copy(r) for r in self.recordings if r.source in kept]
        return catalog.layout, recordings, catalog.notes + notes + collect_notes(recordings)


def read_data(options: Options) -> Data:
    """Load the recordings of the selected conditions and faults. Other files are not opened."""

    def selected(catalog: Catalog) -> list[Source]:
        return select(catalog.sources, options.conditions, options.faults, paired=False)[0]

    if options.data is None:
        recordings = simulated_recordings(seed=0, rotor_faults=options.simulate_rotor_faults)
        simulated = {recording.source: recording for recording in recordings}
        catalog = Catalog("synthetic", list(simulated), [])
        return Data(catalog, [simulated[source] for source in selected(catalog)])
    catalog = find_sources(Path(options.data), options)
    recordings = [load_recording(source, options) for source in selected(catalog)]
    return Data(catalog, recordings)
