"""Learn a healthy machine's baseline: its normal range, outside which a file is called unknown."""

from pathlib import Path
from typing import Any

from models.cli import FlagError, flag
from models.data.duration import resampled_length, wanted_window
from models.data.labels import Labels, check_faults, is_healthy_word
from models.data.order import time_order
from models.data.preprocess import plan_preprocessing, working_rate
from models.data.recording import Recording
from models.data.segment import whole
from models.data.sizes import MIN_WINDOW
from models.data.source import label_key
from models.data.units import to_one_unit
from models.diagnosis.baseline import Baseline
from models.diagnosis.checkpoint import save_model
from models.diagnosis.limits import fit_baseline, unlike_the_rest
from models.diagnosis.reading import trained_channel, trained_unit
from models.diagnosis.resemblance import CHECKS, Resemblance
from models.errors import InputError, listing
from models.reports.baseline_page import baseline_page
from models.storage import METRICS, REPORT, write_atomically, write_json
from models.training.folder import claim_folder
from models.training.options import NETWORK_FLAGS, Options
from models.training.reading import Data

WANTED_WINDOWS, MIN_WINDOWS = 8, 3  # so that some can be held out to set the limits
_FOR_NETWORKS = {"model", "recipe", "epochs", "split", "test_on", "stride", *NETWORK_FLAGS}


def has_one_class(data: Data, options: Options) -> bool:
    classes = {source.fault_and_severity for source in data.sources}
    return len(classes) == 1 and not options.predict_condition


def train_baseline(options: Options, data: Data) -> tuple[dict[str, Any], Path]:
    """Write the run, and return what its `metrics.json` holds, and its folder."""
    layout, recordings, notes = data.for_run(options)
    recordings = [recordings[i] for i in time_order([r.source for r in recordings])]
    label = recordings[0].source.fault
    check_faults([label])
    if others := [name for name in options.healthy if label_key(name) != label_key(label)]:
        raise FlagError(f"--healthy {listing(others)}: the only class is {label}")
    if not (options.healthy or is_healthy_word(label)):
        notes.append(f"the only class, '{label}', is taken to be the healthy one")
    if given := sorted(filter(options.is_given, _FOR_NETWORKS)):
        notes.append(f"one class needs no network, so these go unused: {listing(map(flag, given))}")
    notes += to_one_unit(recordings)

    window = options.window or _choose_window(recordings, options.resample)
    preprocessing = plan_preprocessing(recordings, window, options.resample, options.sample_rate)
    for recording in recordings:
        recording.replace_signal(preprocessing.apply(recording))
    segments = [whole(recording) for recording in recordings]
    windows = sum(segment.stop // window for segment in segments)
    if windows < MIN_WINDOWS:
        raise InputError(
            f"{options.data}: a baseline needs {MIN_WINDOWS} windows of {window} samples, "
            f"and this has {windows}; add recordings"
        )
    reference = fit_baseline(segments, preprocessing)
    if odd := [s.recording.name for s in unlike_the_rest(segments, preprocessing, reference)]:
        notes.append(
            f"unlike the other recordings: {listing(odd, 5)}. Anything similar will be called "
            f"{label}, so unless that is another speed or load, train again without them"
        )
    baseline = Baseline(
        Labels(("fault",), ((label,),), healthy=(label,)),
        preprocessing,
        Resemblance({label: reference}),
        trained_channel(recordings, options.channel),
        synthetic=options.data is None,
        trained_on=sorted({recording.digest for recording in recordings}),
        unit=trained_unit(recordings),
    )
    rate = preprocessing.sample_rate
    record = {
        "model": "baseline",
        "complete": True,
        "label": label,
        "limits": [dict(zip(CHECKS, row, strict=True)) for row in reference.limits.tolist()],
        "data": {
            "layout": layout,
            "window": window,
            "windows": windows,
            "sample_rate": rate,
            "lowpass": preprocessing.lowpass,
            "seconds": windows * window / rate if rate else None,
            "files": [{"file": r.name, "channel": r.channel} for r in recordings],
            "notes": notes,
        },
        "fingerprint": data.fingerprint,
    }
    with claim_folder(options, "baseline") as run:
        save_model(baseline, run)
        write_atomically(run / REPORT, baseline_page(record, baseline).encode())
        write_json(run / METRICS, record)
    return record, run


def _choose_window(recordings: list[Recording], resample: float | None) -> int:
    """The usual window, halved until it fits every recording and gives WANTED_WINDOWS in all."""
    rate = working_rate(recordings, resample)
    lengths = [resampled_length(recording, rate) for recording in recordings]
    window = wanted_window(recordings, rate)
    while window > MIN_WINDOW and (
        window > min(lengths) or sum(length // window for length in lengths) < WANTED_WINDOWS
    ):
        window //= 2
    return window
