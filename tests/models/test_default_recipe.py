"""The default recipes: the choice of window, the rhythm head, and how outputs are combined."""

import numpy as np
import pytest
import torch
from scipy.signal import lfilter
from scipy.special import softmax

from models.data.duration import check_window, choose_window
from models.data.preprocess import Preprocessing
from models.data.splits import split_recordings
from models.diagnosis.calibration import (
    GUESS_RATES,
    NETWORK_WEIGHTS,
    fit_weights,
    join_direct,
    join_opinions,
)
from models.errors import InputError
from models.frontends.envelope import EnvelopeSpectrum
from models.frontends.spectrogram import Spectrogram
from models.networks.rhythm import Rhythm
from tests.models.samples import inputs, recording

FAULTS = np.array([0, 1, 1, 2, 2])  # the fault of each of five classes
FORM = Preprocessing(4096, 12_000)


def at(rate, samples, fault="a", rpm=None):
    """A recording at this sample rate."""
    found = recording(fault, samples, rate=rate)
    found.rpm = rpm
    return found


@pytest.mark.parametrize(
    ("rate", "rpm", "window"),
    [
        (12_000, None, 4096),
        (12_000, 1800, 4096),
        (12_000, 120, 16_384),
        (50_000, None, 16_384),
        (200_000, None, 32_768),
        (1000, None, 1024),
        (None, None, 4096),
    ],
)
def test_the_window_lasts_about_a_third_of_a_second(rate, rpm, window):
    assert choose_window([at(rate, 200_000, rpm=rpm)], rate) == (window, [])


def test_a_window_of_less_than_a_turn_is_noted():
    window, (note,) = choose_window([at(50_000, 200_000, rpm=60)], 50_000)
    assert window == 32_768 and "at 60 rpm; --resample 10923" in note


def test_short_recordings_limit_the_window_and_are_named():
    long, short = at(12_000, 50_000), at(12_000, 3000)
    window, (note,) = choose_window([long, long, short], 12_000)
    assert window == 2048 and short.name in note
    assert choose_window([long, long, at(12_000, 12_000, "b")], 12_000)[0] == 2048
    assert choose_window([long, long, at(12_000, 5000)], 12_000) == (4096, [])
    assert choose_window([long, at(48_000, 48_000, "b")], 12_000)[0] == 2048
    assert choose_window([at(12_000, 1100)] * 3, 12_000)[0] == 1024


@pytest.mark.parametrize(
    ("size", "files", "window"),
    [(200, 20, 192), (1000, 5, 960), (128, 3, 128), (1000, 1, 192), (1000, 2, 480)],
)
def test_the_window_fits_files_of_less_than_1024_samples(size, files, window):
    found = [recording(f, size, seed, rate=200) for f in "ab" for seed in range(files)]
    assert choose_window(found, 200)[0] == window
    split = split_recordings(found, None, window=window)
    assert {segment.recording.source.fault for segment in split.test} == {"a", "b"}


@pytest.mark.parametrize(("size", "remedy"), [(200, "--window of 200 or"), (90, "less than 128")])
def test_a_window_that_does_not_fit_names_the_file_and_the_flag(size, remedy):
    with pytest.raises(InputError, match=f"b0: {size} samples.*{remedy}"):
        check_window([recording("a"), recording("b", size)], None, 1024)


@pytest.mark.parametrize("sizes", [[24_000], [24_000, 4100], [24_000] * 3])
def test_the_window_is_short_enough_for_every_class_to_be_in_every_fold(sizes):
    found = [recording(f, size, seed) for f in "ab" for seed, size in enumerate(sizes)]
    window = choose_window(found, 12_000, folds=10)[0]
    assert window >= (4096 if len(sizes) == 3 else 1024)
    for fold in range(10):
        split = split_recordings(found, None, window=window, fold=(fold, 10))
        assert {segment.recording.source.fault for segment in split.test} == {"a", "b"}


@pytest.mark.parametrize(("size", "files", "window"), [(4800, 10, 4096), (4800, 3, 1024)])
def test_many_files_that_cannot_be_cut_keep_a_long_window(size, files, window):
    found = [recording(fault, size, seed) for fault in "ab" for seed in range(files)]
    assert choose_window(found, 12_000)[0] == window
    assert split_recordings(found, None, window=window).kind == "file"


def envelope_lines(windows, taper=True):
    return EnvelopeSpectrum(FORM, taper).lines(inputs(windows).standardized().windows)


def test_the_taper_keeps_a_windows_edges_from_counting_as_impacts():
    torch.manual_seed(0)
    phases = 6 * torch.rand(16, 1)
    tones = torch.sin(0.05 * torch.arange(4096) + phases) + 0.01 * torch.randn(16, 4096)
    # An impact once per window would raise the even bins above the odd ones.
    ripple = [
        (lines := envelope_lines(tones, taper))[:, 10:100:2].mean() / lines[:, 11:100:2].mean()
        for taper in (False, True)
    ]
    assert ripple[0] > 1.5 and ripple[1] == pytest.approx(1, abs=0.15)


def impacts(period, angle, seed=0):
    """One window: an impact every `period` samples, ringing at `angle` radians per sample."""
    rng = np.random.default_rng(seed)
    force = 0.02 * rng.standard_normal(4096) + (np.arange(4096) % period == 0)
    return torch.tensor(lfilter([1], [1, -1.8 * np.cos(angle), 0.81], force)).float()[None]


@pytest.mark.parametrize("angle", [0.5, 1.5, 2.5])
def test_the_envelope_shows_the_impacts_at_any_resonance(angle):
    lines = envelope_lines(impacts(64, angle))[0]
    assert lines[:200].argmax() == 2 * 4096 // 64
    torch.testing.assert_close(
        envelope_lines(1e4 * impacts(64, angle) + 7)[0], lines, atol=0.05, rtol=0
    )


def test_the_rhythm_head_averages_only_the_windows_of_one_path():
    head = Rhythm(FORM, 3, taper=True, dropout=0.25).eval()
    windows = torch.cat([impacts(period, 1.0) for period in (50, 70, 90)])
    together = head(inputs(windows, [2, 1]))
    torch.testing.assert_close(together[0], together[1])
    torch.testing.assert_close(together[2:], head(inputs(windows[2:])))
    assert not torch.allclose(together[:1], head(inputs(windows[:1])))


def test_time_stretching_changes_the_rate_of_impacts_and_not_their_resonance(monkeypatch):
    monkeypatch.setattr("models.frontends.spectrogram.FLATTENED", 0.0)
    torch.manual_seed(0)
    front = Spectrogram(FORM, 256)
    windows = impacts(256, 1.0).expand(40, -1)
    frames = front(inputs(windows / windows.std())).exp()
    assert frames.mean(1).argmax(1).unique().numel() == 1
    loud = frames.sum(2) > frames.sum(2).mean(1, keepdim=True)
    beats = (loud & ~loud.roll(1, 1)).sum(1)  # 16 without stretching
    assert 7 <= beats.min() < 10 and 26 < beats.max() <= 33
    steady = front.eval()(inputs(windows))
    assert torch.equal(steady[0], steady[1])


def test_some_training_windows_lose_their_mean_spectrum():
    torch.manual_seed(0)
    front = Spectrogram(Preprocessing(512, None), 32)
    windows = torch.randn(200, 512)
    assert 30 < (front(inputs(windows)).mean(1).abs().amax(1) < 1e-4).sum() < 70
    assert front.eval()(inputs(windows)).mean(1).abs().amax(1).min() > 0.1


@pytest.mark.parametrize("seed", range(5))
def test_an_opinion_changes_the_fault_and_never_the_severity(seed):
    rng = np.random.default_rng(seed)
    scores, opinion = 30 * rng.standard_normal((50, 5)), 3 * rng.standard_normal((50, 3))
    joined = join_opinions(scores, opinion, FAULTS, 0.3)
    np.testing.assert_allclose(joined[:, 1] - joined[:, 2], scores[:, 1] - scores[:, 2], atol=1e-9)
    untouched = join_opinions(scores, np.zeros((50, 3)), FAULTS, 1e-300)
    np.testing.assert_allclose(softmax(untouched, 1), softmax(scores, 1), atol=1e-9)


def test_only_a_clear_opinion_overrules_a_confident_network():
    scores = np.tile([0.0, 90, 0, 0, 5], (2, 1))
    opinion = np.array([[0.0, 0, 1], [0, 0, 4]])
    assert join_opinions(scores, opinion, FAULTS, 0.3).argmax(1).tolist() == [1, 4]


@pytest.mark.parametrize(
    ("network", "direct", "opinion", "expected"),
    [
        ([9, 0], [1, 0], [1, 0], (NETWORK_WEIGHTS[0], GUESS_RATES[0])),  # all three are right
        ([0, 9], [0.4, 0], [0, 0], (0, GUESS_RATES[0])),  # the network misleads
        ([90, 0], [0, 0], [0, 3.5], (NETWORK_WEIGHTS[0], 0.03)),  # the opinion misleads
        ([3, 0], [0, 0], [0, 1], (0.5, GUESS_RATES[0])),  # only the network knows
    ],
)
def test_calibration_gives_less_weight_to_the_output_that_is_wrong(
    network, direct, opinion, expected
):
    def join(weight, guess_rate):
        scores = join_direct(np.array([network]), np.array([direct]), weight)
        return join_opinions(scores, np.array([opinion]), np.arange(2), guess_rate)

    assert fit_weights(join, allowed=np.array([[True, False]])) == expected
