"""Resampling and filtering, and the fault frequencies of a bearing."""

import numpy as np
import pytest
from scipy.signal import welch

from models.data.bearing import Bearing
from models.data.preprocess import Preprocessing, needs_resampling, plan_preprocessing
from models.data.rates import agree_within_rounding
from models.data.simulator import BEARING
from models.diagnosis.envelope import envelope_spectra
from models.errors import InputError
from tests.models.samples import RATE, recording, vibration


def test_mixed_rates_are_low_passed_to_a_common_band():
    pair = [recording(rate=rate, size=4 * rate) for rate in (12_000, 48_000)]
    plan = plan_preprocessing(pair, 1024)
    assert (plan.sample_rate, plan.lowpass) == (12_000, 4800)
    for one in pair:
        frequency, power = welch(plan.apply(one), 12_000, "blackmanharris", 1024)
        assert power[frequency > 4850].max() < 1e-9 * power[frequency < 4500].mean()


def test_recordings_of_one_rate_are_not_filtered():
    one = recording()
    assert plan_preprocessing([one, recording(rate=RATE + 0.01)], 1024).apply(one) is one.signal


@pytest.mark.parametrize("rate", [5120, 25_600, 48_828, 97_656])
def test_resampling_keeps_a_tone_and_its_offset(rate):
    one = recording(rate=rate)
    one.signal = np.float32(50 + np.sin(2 * np.pi * 1000 * np.arange(rate) / rate))
    signal = Preprocessing(1024, RATE, 4800).apply(one)
    spectrum = np.abs(np.fft.rfft(signal[:RATE])) / RATE
    assert abs(signal.size - RATE) <= 1
    np.testing.assert_allclose(spectrum[[0, 1000]], [50, 0.5], atol=2e-3)


def test_known_and_unknown_rates_do_not_mix():
    with pytest.raises(InputError, match="b0: no sample rate, but other"):
        plan_preprocessing([recording("a"), recording("b", rate=None)], 1024)
    with pytest.raises(InputError, match="--resample needs one"):
        plan_preprocessing([recording(rate=None)], 1024, resample=6000)


def test_a_file_shorter_than_a_window_after_resampling_is_refused():
    with pytest.raises(InputError, match="a0: 500 samples at 12000 Hz are shorter"):
        Preprocessing(1024, RATE).apply(recording(size=2000, rate=4 * RATE))


def test_fault_frequencies_of_a_6205_bearing():
    orders = Bearing(9, 0.3126, 1.537).frequencies(60)
    expected = {"BPFO": 3.5848, "BPFI": 5.4152, "BSF": 4.7135 / 2, "FTF": 0.3983}
    assert orders == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize(
    ("fault", "name", "multiple"), [("outer", "BPFO", 1), ("inner", "BPFI", 1), ("ball", "BSF", 2)]
)
def test_the_envelope_of_a_simulated_fault_peaks_at_its_frequency(fault, name, multiple):
    spectrum = next(envelope_spectra(vibration(fault, seconds=2), RATE, shaft=30, top=1000))
    frequency, amplitude = spectrum.frequencies, spectrum.depths
    expected = multiple * BEARING.frequencies(1800)[name]
    assert frequency[amplitude.argmax()] == pytest.approx(expected, rel=0.01)


def test_a_rounded_rate_agrees_with_the_true_one_but_would_need_resampling():
    assert agree_within_rounding(48_828, 49_000) and needs_resampling(48_828, 49_000)
    assert not agree_within_rounding(48_000, 49_000)
    assert not needs_resampling(48_828, 48_828.125)
