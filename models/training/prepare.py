"""From the flags to data that is ready to train on: files, recordings, split, labels."""

import hashlib
import json
from dataclasses import dataclass
from typing import Any

from models.data.default_split import default_split
from models.data.duration import check_window, choose_window
from models.data.labels import Labels, learn_labels, natural_order
from models.data.preprocess import Preprocessing, plan_preprocessing, working_rate
from models.data.recording import Recording
from models.data.splits import Split, split_recordings
from models.data.units import to_one_unit
from models.data.windows import count_windows
from models.diagnosis.reading import refuse_reordered_columns
from models.errors import listing
from models.networks import network_class
from models.networks.recipe import Recipe
from models.training.options import Options
from models.training.reading import Data, read_data


@dataclass
class Prepared:
    layout: str
    recordings: list[Recording]  # preprocessed
    preprocessing: Preprocessing
    split: Split
    labels: Labels
    stride: int
    notes: list[str]

    @property
    def fingerprint(self) -> str:
        """A hash of the samples, the labels and the split. It does not depend on file paths."""
        parts = [
            [
                (s.recording.digest, s.start, s.stop, self.labels.of(s.recording.source))
                for s in part
            ]
            for part in self.split.parts.values()
        ]
        return hashlib.sha256(
            json.dumps([self.preprocessing.sample_rate, parts]).encode()
        ).hexdigest()

    def summary(self) -> dict[str, Any]:
        """What was read, as `metrics.json` keeps it."""
        window, rate = self.preprocessing.window, self.preprocessing.sample_rate
        windows: dict[str, dict[str, int]] = {}
        roles: dict[int, dict[str, None]] = {id(r): {} for r in self.recordings}
        for role, segments in self.split.parts.items():
            for segment in segments:
                name = " / ".join(
                    label or "?" for label in self.labels.of(segment.recording.source)
                )
                counts = windows.setdefault(name, dict.fromkeys(self.split.parts, 0))
                stride = self.stride if role == "train" else window
                counts[role] += count_windows(segment.signal.shape[-1], window, stride)
                roles[id(segment.recording)][role] = None
        files = [
            {
                "file": r.name,
                "fault": r.source.fault,
                "severity": r.source.severity,
                "channel": r.channel,
                "sample_rate": r.sample_rate,
                "samples": r.signal.shape[-1],
                "seconds": r.signal.shape[-1] / rate if rate else None,
                "turns_per_window": window / rate * r.rpm / 60 if rate and r.rpm else None,
                "used_for": list(roles[id(r)]),
            }
            for r in self.recordings
        ]
        return {
            "layout": self.layout,
            "window": window,
            "stride": self.stride,
            "sample_rate": rate,
            "lowpass": self.preprocessing.lowpass,
            "healthy": self.labels.healthy,
            "files": files,
            "windows": {name: windows[name] for name in sorted(windows, key=natural_order)},
            "notes": self.notes,
        }


def _note_other_channels(recordings: list[Recording]) -> list[str]:
    """For several channels: a note that lists the files whose names for them differ."""
    first = recordings[0]
    others = [r for r in recordings if r.channel != first.channel] if first.signal.ndim > 1 else []
    names = [f"{r.name} ({r.channel})" for r in others]
    return (
        [f"other channels than {first.channel} were read from {listing(names, 3)}"] if names else []
    )


def prepare(options: Options, recipe: Recipe, data: Data | None = None) -> Prepared:
    """`data` is what `read_data` gave, if it has been read already."""
    layout, recordings, notes = (data or read_data(options)).for_run(options)
    refuse_reordered_columns(recordings, options.channel)
    notes += to_one_unit(recordings) + _note_other_channels(recordings)
    window = options.window or recipe.window
    rate = working_rate(recordings, options.resample)
    if window is None:
        window, limits = choose_window(recordings, rate, *options.fold[1:])
        notes += limits
    check_window(recordings, rate, window)
    preprocessing = plan_preprocessing(recordings, window, options.resample, options.sample_rate)
    for recording in recordings:
        recording.replace_signal(preprocessing.apply(recording))
    splitting: dict[str, Any] = {
        "window": window,
        "context": network_class(options.model).context,
        "seed": options.seed,
        "trained_before": options.trained_before,
    }
    kind = options.split or recipe.split
    if kind or options.fold or not options.hold_out_by_default:
        split = split_recordings(
            recordings, kind, test_on=options.test_on, fold=options.fold, **splitting
        )
    else:
        split = default_split(recordings, layout == "manifest", **splitting)
    sources = [segment.recording.source for segment in split.train]
    tasks = {
        "fault": True,
        "severity": split.scores_severity and any(source.severity for source in sources),
        "condition": options.predict_condition,
    }
    labels = learn_labels(sources, tuple(filter(tasks.get, tasks)), options.healthy)
    stride = options.stride or round(window * (1 - recipe.overlap))
    notes += split.notes + labels.notes([recording.source for recording in recordings])
    return Prepared(layout, recordings, preprocessing, split, labels, stride, notes)
