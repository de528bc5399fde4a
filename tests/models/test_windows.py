"""Labels, windows and augmentation."""

import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from models.data.augment import Augmentation, add_noise
from models.data.labels import learn_labels
from models.data.segment import Segment, joined
from models.data.source import Source
from models.data.windows import Batch, Sampler, in_order
from models.errors import InputError
from tests.models.samples import recording

TASKS = ("fault", "severity")


def sources(*pairs):
    return [Source(Path("x"), *pair) for pair in pairs]


def ramps(sizes):
    """Signals in which a sample's value is 10,000 times its signal's index plus its position."""
    return [np.arange(size, dtype=np.float32) + 10_000 * i for i, size in enumerate(sizes)]


def test_a_blank_severity_is_none_unless_the_fault_has_severities():
    rows = sources(("Normal", ""), ("inner", "10"), ("inner", "9"), ("inner", ""))
    labels = learn_labels(rows, TASKS)
    assert labels.classes == (("Normal", "none"), ("inner", "9"), ("inner", "10"))
    assert labels.healthy == ("Normal",)
    allowed = labels.allowed(labels.encode([labels.of(row) for row in rows]))
    assert allowed.astype(int).tolist() == [[1, 0, 0], [0, 0, 1], [0, 1, 0], [0, 1, 1]]


def test_the_healthy_label_can_be_named():
    rows = sources(("neuf",), ("abnormal",))
    assert learn_labels(rows, ("fault",)).healthy == ()
    assert learn_labels(rows, ("fault",), ["NEUF"]).healthy == ("neuf",)
    with pytest.raises(InputError, match="--healthy new"):
        learn_labels(rows, ("fault",), ["new"])
    with pytest.raises(InputError, match="needs 2 to"):
        learn_labels(rows[:1], ("fault",))


shapes = given(
    sizes=st.lists(st.integers(16, 400), min_size=1, max_size=4),
    context=st.sampled_from([1, 10]),
    size=st.integers(1, 40),
)


@settings(max_examples=60)
@shapes
def test_in_order_gives_every_window_once(sizes, context, size):
    signals = ramps(sizes)
    batches = list(in_order(signals, 16, context, size))
    expected = np.concatenate([signal[: signal.size // 16 * 16] for signal in signals])
    np.testing.assert_array_equal(np.concatenate([b.windows.ravel() for b in batches]), expected)
    paths = [min(context, n // 16 - i) for n in sizes for i in range(0, n // 16, context)]
    assert np.concatenate([b.lengths for b in batches]).tolist() == paths


@settings(max_examples=60)
@shapes
def test_drawn_paths_are_consecutive_and_inside_one_signal(sizes, context, size):
    sampler = Sampler(ramps(sizes), np.arange(len(sizes))[:, None], 16, 5)
    for vary in (False, True):
        batch = sampler.draw(size, context, vary, np.random.default_rng(size))
        assert batch.windows.shape == (size, 16) and batch.lengths.max() <= context
        np.testing.assert_array_equal(batch.windows[:, -1] // 10_000, batch.owners)
        for path in np.split(batch.windows, np.cumsum(batch.lengths)[:-1]):
            assert (np.diff(path.ravel()) == 1).all()
            assert vary or path[0, 0] % 5 == 0


def test_classes_are_balanced_and_paths_have_every_length():
    sampler = Sampler(ramps([400, 9000, 3000]), np.array([[0], [1], [1]]), 16, 8)
    batch = sampler.draw(40_000, 10, True, np.random.default_rng(0))
    np.testing.assert_allclose(np.bincount(batch.owners) / 40_000, [0.5, 0.375, 0.125], atol=0.02)
    assert set(batch.lengths) == set(range(1, 11))


@pytest.mark.parametrize("context", [1, 10])
def test_a_fixed_set_of_windows_overlaps_only_if_a_class_has_too_little_data(context):
    sampler = Sampler(ramps([8000, 1600, 400]), np.array([[0], [0], [1]]), 16, 16)
    sampler.keep(100, context)
    batch = sampler.draw(6000, context, False, np.random.default_rng(0))
    firsts = np.unique(batch.windows[np.cumsum(batch.lengths) - batch.lengths, 0])
    plenty, short = firsts[firsts < 20_000], firsts[firsts >= 20_000]
    assert len(plenty) == 100 // context and np.diff(plenty).min() >= 16 * context
    assert (plenty >= 10_000).mean() == pytest.approx(1 / 6, abs=0.05)
    assert 90 // context <= len(short) <= 100 // context and np.diff(short).min() < 16 * context
    assert np.isin(np.arange(400) + 20_000, batch.windows).all()
    assert (batch.owners == 2).mean() == pytest.approx(0.5, abs=0.06)


def test_only_touching_segments_of_one_recording_are_joined():
    a, b = recording("a"), recording("b")
    pieces = [(a, 0, 10), (a, 10, 20), (a, 20, 25), (a, 30, 40), (b, 40, 50)]
    found = [(s.recording is a, s.start, s.stop) for s in joined([Segment(*p) for p in pieces])]
    assert found == [(True, 0, 25), (True, 30, 40), (False, 40, 50)]


def test_windows_are_never_all_copied():
    signals = [np.ones(2_000_000, dtype=np.float32)]
    tracemalloc.start()
    Sampler(signals, np.zeros((1, 1)), 1024, 1).draw(32, 1, True, np.random.default_rng(0))
    count = sum(len(batch.windows) for batch in in_order(signals, 1024, 10, 32))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert count == 1953 and peak < signals[0].nbytes / 10


@pytest.mark.parametrize("band", [0.4, 0.5])
def test_noise_has_the_stated_ratio_and_band(band):
    clean = np.float32(7 + np.sin(np.arange(1024)) * np.array([[0.01], [300]]))
    added = add_noise(clean, -4, band, np.random.default_rng(0)) - clean
    np.testing.assert_allclose(10 * np.log10(clean.var(1) / added.var(1)), -4, atol=0.01)
    spectrum = np.abs(np.fft.rfft(added[1]))
    assert (spectrum[420:].mean() < 1e-4 * spectrum.mean()) == (band == 0.4)


def test_augmentation_filters_all_windows_of_a_path_alike():
    windows = np.tile(np.float32(np.sin(np.arange(128.0) ** 2)), (4, 1))
    batch = Batch(windows, np.array([3, 1]), np.zeros(4, int))
    out = Augmentation(noisy_share=0)(batch, 0.5, np.random.default_rng(0))
    assert out.dtype == np.float32
    np.testing.assert_allclose(out[0], out[2], atol=1e-6)
    assert not np.allclose(out[0], out[3], atol=0.01)
