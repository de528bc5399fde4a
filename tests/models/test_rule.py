"""A class is named only if the recording resembles its training data."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.io import wavfile
from scipy.signal import lfilter

from models.data.labels import Labels
from models.data.preprocess import Preprocessing
from models.data.recording import Recording
from models.data.segment import whole
from models.data.source import Source
from models.data.units import conversion, to_one_unit
from models.diagnosis import diagnose, load_model
from models.diagnosis.lasting import lasting_value, lasting_windows
from models.diagnosis.limits import fit_resemblance
from models.diagnosis.model import Model
from models.diagnosis.profiles import LEVEL, profiles
from models.diagnosis.reading import mismatches, trained_channel
from models.diagnosis.resemblance import CHECKS, Resemblance
from models.diagnosis.verdict import judge
from models.errors import InputError
from models.reports.wording import verdict_details
from tests.models.samples import HEALTHY, INNER, RATE, command, noise, vibration

WINDOW = 2048
PLAN = Preprocessing(WINDOW, RATE)
FAULTS = ("healthy", "inner", "outer")


def signal_of(fault, windows=20, seed=9):
    return vibration(fault, seconds=windows * WINDOW / RATE, seed=[seed, *fault.encode()])


def recorded(signal, fault="", **labels):
    return Recording(Source(Path("a"), fault, **labels), np.float32(signal), RATE)


@pytest.fixture(scope="module")
def model():
    """A model with real limits. Its network is untrained, so the tests supply its answers."""
    segments = [whole(recorded(signal_of(f, seed=seed), f)) for f in FAULTS for seed in range(3)]
    labels = Labels(("fault",), tuple((fault,) for fault in FAULTS), ("healthy",))
    return Model("mtcnn", {}, labels, PLAN, fit_resemblance(segments, PLAN, labels.healthy))


def verdict_on(model, signal, answers):
    """The verdict if the network gives `answers`: one fault for all windows, or one per window."""
    answers = [answers] * (signal.size // WINDOW) if isinstance(answers, str) else answers
    probabilities = 0.01 + 0.97 * np.eye(3)[[FAULTS.index(answer) for answer in answers]]
    return judge(model, recorded(signal), probabilities=probabilities)


def tone(signal, hertz, times_rms):
    """`signal` plus a tone whose RMS is `times_rms` times the signal's."""
    wave = np.sin(2 * np.pi * hertz / RATE * np.arange(signal.size))
    return signal + np.sqrt(2) * times_rms * signal.std() * wave


def knocked(signal, every, size):
    """`signal` with a spike of `size` times its RMS once in `every` samples."""
    signal = signal.copy()
    signal[every // 2 :: every] += size * signal.std()
    return signal


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("windows", [1, 2, 200])
def test_what_resembles_its_class_is_named(model, fault, windows):
    verdict = verdict_on(model, signal_of(fault, windows), fault)
    assert (verdict.fault, verdict.guess, verdict.warnings) == (fault, fault, [])
    assert (verdict.deviation > 1) == (fault != "healthy")
    assert verdict.onset == (None if fault == "healthy" else 0)


@pytest.mark.parametrize(
    ("change", "what"),
    [
        (lambda x: 2 * x, "level"),
        (lambda x: 400 * x, "level"),
        (lambda x: x / 10, "level"),
        (lambda x: tone(x, 30, 10), "low_orders"),
        (lambda x: tone(x, 2500, 0.6), "spectrum"),
        (lambda x: lfilter([0.7], [1, 0.7], x), "spectrum"),
        (lambda x: knocked(x, 400, 8), "impulsiveness"),
        (lambda x: knocked(x, 2000, 15), "impulsiveness"),
        (lambda x: x.std() * noise(x.size), "spectrum"),
        (lambda x: signal_of("ball"), "spectrum"),
    ],
)
def test_a_changed_signal_is_unknown_even_if_the_network_says_healthy(model, change, what):
    verdict = verdict_on(model, change(signal_of("healthy")), "healthy")
    assert (verdict.fault, verdict.guess, verdict.confidence) == ("unknown", "healthy", 1 / 3)
    assert what in {change.what for change in verdict.changes}
    assert verdict.unfamiliar and verdict.deviation > 1


@pytest.mark.parametrize(("times_rms", "passes"), [(0.02, True), (0.2, False)])
def test_a_low_frequency_tone_counts_only_above_a_minimum_share_of_the_power(times_rms, passes):
    def ringing(seed):  # noise with almost no power at low frequencies
        return np.diff(noise(20 * WINDOW + 2, seed), 2)

    resemblance = fit_resemblance([whole(recorded(ringing(0), "ok"))], PLAN, ["ok"])
    own = profiles(tone(ringing(1), 10, times_rms), PLAN)
    assert (lasting_value(resemblance.compare(own, "ok", True, PLAN).deviation) <= 1) == passes


def test_a_known_fault_may_be_louder_but_not_otherwise_different(model):
    inner = signal_of("inner")
    assert verdict_on(model, 100 * inner, "inner").fault == "inner"
    for other in (inner / 100, noise(inner.size), signal_of("ball")):
        assert verdict_on(model, other, "inner").fault == "unknown"


def test_a_fault_is_not_named_on_a_recording_that_looks_healthy(model):
    """It is not called healthy either, because its level is within that fault's range."""
    references = model.familiarity.references
    known = references["inner"].known.copy()
    known[0, :, LEVEL] = references["healthy"].known[0, :, LEVEL]
    lenient = replace(references["inner"], known=known, limits=10 * references["inner"].limits)
    model = replace(model, familiarity=Resemblance(references | {"inner": lenient}))
    verdict = verdict_on(model, signal_of("healthy"), "inner")
    assert verdict.fault == "unknown" and "more like the healthy data" in verdict.warnings[0]


@pytest.fixture(scope="module")
def loud_faults(model):
    """A model whose faults were recorded at three times their usual level."""
    segments = [
        whole(recorded(signal_of(f, 60, seed) * (1 if f == "healthy" else 3), f))
        for f in FAULTS
        for seed in range(3)
    ]
    return replace(model, familiarity=fit_resemblance(segments, PLAN, ["healthy"]))


@pytest.mark.parametrize("windows", [1, 2, 50])
def test_a_fault_is_overruled_if_level_and_spectrum_both_rule_it_out(loud_faults, windows):
    verdict = verdict_on(loud_faults, signal_of("healthy", windows), "inner")
    row = verdict.to_json()
    assert (row["fault"], row["guess"], row["unfamiliar"]) == ("healthy", "inner", False)
    assert (row["onset"], row["confidence"], row["changes"]) == (None, 1 / 3, [])
    assert "the network finds inner" in row["warnings"][0]
    assert "guess is inner" in verdict_details(row)


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("start", [0, 16])
def test_an_early_fault_within_the_limits_is_not_overruled(loud_faults, seed, start):
    signal = signal_of("healthy", seed=10 + seed)
    early = vibration("inner", "mild", signal.size / RATE, seed)
    early = early + 0.02 * noise(signal.size, 20 + seed)
    signal[start * WINDOW :] = 0.9 * early[start * WINDOW :]
    verdict = verdict_on(loud_faults, signal, "inner")
    assert verdict.deviation < 1 and verdict.fault == "unknown"


def test_with_no_healthy_class_every_class_has_the_strict_rule(model):
    unsure = replace(model, labels=replace(model.labels, healthy=()))
    inner = signal_of("inner")
    assert verdict_on(unsure, inner, "inner").fault == "inner"
    assert verdict_on(unsure, 10 * inner, "inner").fault == "unknown"
    late = verdict_on(unsure, np.r_[inner, signal_of("ball", 4)], "inner")
    assert (late.fault, late.onset) == ("unknown", pytest.approx(20 * WINDOW / RATE))


@pytest.mark.parametrize(("before", "after"), [(14, 0), (100, 50), (0, 30)])
@pytest.mark.parametrize(
    ("fault", "answer", "named"), [("inner", "inner", "inner"), ("ball", "healthy", "unknown")]
)
def test_a_fault_in_part_of_a_file_is_reported_with_its_start(
    model, before, after, fault, answer, named
):
    signal = signal_of("healthy", before + 4 + after)
    signal[before * WINDOW : (before + 4) * WINDOW] = signal_of(fault, 4)
    verdict = verdict_on(model, signal, ["healthy"] * before + [answer] * 4 + ["healthy"] * after)
    assert (verdict.fault, verdict.onset) == (named, pytest.approx(before * WINDOW / RATE))


def test_a_burst_of_one_windows_length_is_no_alarm_even_if_it_spans_two(model):
    signal = signal_of("healthy")
    signal[5 * WINDOW + 999 : 6 * WINDOW + 999] = 10 * signal_of("inner", 1)
    answers = ["healthy"] * 5 + ["inner"] * 2 + ["healthy"] * 13
    assert verdict_on(model, signal, answers).fault == "healthy"


def test_windows_that_look_healthy_raise_no_alarm_if_the_network_calls_them_faulty(model):
    answers = ["healthy"] * 14 + ["inner"] * 6
    assert verdict_on(model, signal_of("healthy"), answers).fault == "healthy"


def test_the_samples_past_the_last_window_count_too(model):
    signal = np.r_[signal_of("healthy", 1), 10 * signal_of("inner", 1)[:500]]
    assert verdict_on(model, signal, "healthy").fault == "unknown"


@settings(max_examples=100)
@given(st.lists(st.floats(0, 1.6), min_size=1, max_size=40))
def test_the_deviation_exceeds_1_exactly_if_there_is_a_lasting_change(values):
    values = np.array(values)
    lasting = lasting_windows(values > 1)
    assert lasting.any() == (lasting_value(values) > 1) and (values[lasting] > 1).all()
    if (values > 1).sum() == 1 and values.size > 2:
        assert not lasting.any()


@settings(max_examples=25, deadline=None)
@given(st.integers(128, 3000), st.floats(-150, 200), st.floats(-50, 50))
def test_a_profile_follows_the_gain_and_ignores_an_offset(window, gain_db, offset):
    plan, signal = Preprocessing(window, None), noise(2 * window + 17)
    plain, changed = (
        profiles(np.float32(x), plan)[:, 0]
        for x in (signal, (signal + offset) * 10 ** (gain_db / 20))
    )
    follows = np.r_[1, 0, 0, np.ones(plain.shape[1] - 3)]
    np.testing.assert_allclose(changed, plain + gain_db * follows, atol=0.01)


def test_limits_grow_with_the_variation_between_parts_up_to_their_upper_bound():
    def limits(gains):
        segments = [
            whole(recorded(gain * signal_of("healthy", seed=seed), "ok", part=str(seed)))
            for seed, gain in enumerate(gains)
        ]
        return fit_resemblance(segments, PLAN, ["ok"]).references["ok"].limits[0, 0]

    least, greatest = CHECKS["louder"]
    assert least == limits([1, 1, 1]) < limits([1, 1, 1.2]) < limits([1, 1, 10]) == greatest


def test_a_change_in_any_one_of_several_channels_is_found():
    def channels(seed):
        return np.stack([signal_of("healthy", seed=seed + index) for index in range(3)])

    segment = whole(recorded(channels(0), "ok"))
    resemblance, signal = fit_resemblance([segment], PLAN, ["ok"]), channels(10)
    assert resemblance.compare(profiles(signal, PLAN), "ok", True, PLAN).deviation.max() < 1
    signal[1] *= 3
    comparison = resemblance.compare(profiles(signal, PLAN), "ok", True, PLAN)
    (change,) = comparison.changes(comparison.deviation > 1)
    assert (change.what, change.channel) == ("level", 1)


def test_a_stated_gain_is_undone_and_evaluate_counts_the_same_verdicts(run, tmp_path, capsys):
    rows = {"loud": ("healthy", HEALTHY, 10), "ok": ("healthy", HEALTHY, 1)}
    rows |= {"inner": ("inner", INNER, 1), "missed": ("healthy", INNER, 1)}
    lines = ["file,fault"]
    for seed, (name, (fault, label, gain)) in enumerate(rows.items()):
        wavfile.write(tmp_path / f"{name}.wav", RATE, gain * vibration(fault, seed=seed))
        lines.append(f"{name}.wav,{label}")
    (tmp_path / "manifest.csv").write_text("\n".join(lines), "utf-8")

    def answer(*arguments):
        capsys.readouterr()
        assert command(*arguments, "--json") == 0
        return json.loads(capsys.readouterr().out)

    found = answer("predict", run, tmp_path)
    assert [row["fault"] for row in found] == ["unknown", HEALTHY, INNER, HEALTHY]
    loud = found[0]
    assert (loud["guess"], loud["severity"], loud["unfamiliar"]) == (HEALTHY, None, True)
    assert answer("predict", run, tmp_path / "loud.wav", "--scale", 0.1)[0]["fault"] == HEALTHY
    scores = answer("evaluate", run, "--data", tmp_path)["fault"]
    half = {"rate": 0.5, "count": 1, "files": 2}
    assert scores["verdicts"]["false_alarms"] == scores["verdicts"]["missed_faults"] == half
    # The network ignores the level, so by itself it raises no false alarm.
    assert scores["false_alarms"]["rate"] < 0.1


def test_a_network_that_outputs_nan_gives_an_error_and_no_verdict(run, rig):
    model = load_model(run, "cpu")
    with torch.no_grad():
        for weights in model.network.parameters():
            weights.fill_(torch.nan)
    with pytest.raises(InputError, match="not finite"):
        diagnose(model, rig.parent / "healthy0.wav")


def test_units_are_converted_or_reported_as_incompatible(model):
    assert conversion("g", "M/S²") == conversion("G", "m/s^2") == pytest.approx(9.80665)
    assert conversion("in/s", "mm/s") == 25.4 and conversion(None, "g") == conversion("V", "v") == 1
    assert conversion("V", "g") is None and conversion("mm/s", "g") is None
    mixed = [replace(recorded(noise()), unit=unit) for unit in ("m/s^2", "g")]
    assert to_one_unit(mixed) == ["converted the recordings in g to m/s^2"]
    np.testing.assert_allclose(mixed[1].signal, 9.80665 * mixed[0].signal, rtol=1e-6)
    assert "give --scale" in mismatches(replace(model, unit="V"), mixed[0])[0]


def test_a_run_remembers_a_name_that_all_its_files_share():
    def named(*names):
        return [replace(recorded(noise()), channel=name) for name in names]

    assert trained_channel(named("Data", "Data"), None) == "Data"
    assert trained_channel(named("X097_DE_time", "X105_DE_time"), "DE") == "DE"
    assert trained_channel(named("a", "b"), None) is trained_channel(named("0"), None) is None
