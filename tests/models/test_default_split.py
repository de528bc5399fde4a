"""Which data the default split tests on."""

import json
from dataclasses import replace

import pytest
from scipy.io import wavfile

from models.data.default_split import default_split
from models.networks.mtagcn import MTAGCN
from models.training.options import Options, stored_options
from models.training.prepare import prepare
from tests.models.samples import RATE, recording, vibration


def split(recordings, from_manifest=True):
    return default_split(recordings, from_manifest, window=100, context=1, seed=0)


def rig(files, parts=0):
    """Recordings of two classes. `files` gives each one's count, spread over `parts` bearings."""
    return [
        recording(fault, 1000, seed, part=f"bearing {seed % parts}" if parts else "")
        for fault, count in zip("ab", files, strict=True)
        for seed in range(count)
    ]


@pytest.mark.parametrize(
    ("files", "parts", "from_manifest", "kind"),
    [
        ((4, 4), 0, True, "time"),
        ((9, 4), 0, True, "time"),
        ((5, 5), 0, False, "file"),
        ((2, 2), 2, True, "part"),
        ((6, 6), 3, True, "part"),
        ((4, 4), 2, False, "time"),
        ((5, 5), 1, True, "file"),
    ],
)
def test_the_default_is_the_hardest_split_that_the_data_allows(files, parts, from_manifest, kind):
    result = split(rig(files, parts), from_manifest)
    assert result.kind == kind
    assert {segment.recording.source.fault for segment in result.test} == {"a", "b"}


def test_a_split_that_would_leak_is_skipped_with_a_note():
    recordings = rig((5, 5))
    recordings[1] = replace(recordings[1], signal=recordings[0].signal)
    result = split(recordings)
    assert result.kind == "time" and "not tested on held-out files" in result.notes[-1]


def test_a_run_of_format_1_resumes_on_the_split_it_began_with(tmp_path):
    for fault in ("healthy", "outer"):
        (tmp_path / "data" / fault).mkdir(parents=True)
        for seed in range(5):
            signal = vibration(fault, seed=[seed, len(fault)])
            wavfile.write(tmp_path / "data" / fault / f"{seed}.wav", RATE, signal)
    stored = {"format_version": 1, "data": str(tmp_path / "data"), "split": None, "window": 256}
    (tmp_path / "options.json").write_text(json.dumps(stored))
    recipe = MTAGCN.recipes["default"]
    assert prepare(stored_options(tmp_path), recipe).split.kind == "time"
    assert prepare(Options(stored["data"], window=256), recipe).split.kind == "file"
