"""Binary formats, the choice of channel, and the checks on a signal."""

import h5py
import numpy as np
import pandas as pd
import pytest
from scipy.io import savemat, wavfile

from models.data import formats
from models.data.recording import load_recording
from models.data.source import Source
from models.errors import InputError
from tests.models.samples import load, noise

X, Y = noise(3000, 1), noise(3000, 2)
TIME = np.arange(X.size) / 8000


def table(folder, float_format=None, **columns):
    pd.DataFrame(columns).to_csv(folder / "a.csv", index=False, float_format=float_format)
    return folder / "a.csv"


def assert_reads(path, expected, rate=None, **keywords):
    loaded = load(path, **keywords)
    np.testing.assert_allclose(loaded.signal, expected, atol=1e-6)
    assert loaded.sample_rate == rate


def test_an_mfpt_struct_gives_the_sample_rate_and_the_shaft_speed(tmp_path):
    savemat(tmp_path / "a.mat", {"bearing": {"gs": X, "sr": 48828, "rate": 25, "load": "0"}})
    assert_reads(tmp_path / "a.mat", X, 48828)
    assert load(tmp_path / "a.mat").rpm == 1500


def test_matlab_7_3(tmp_path):
    with h5py.File(tmp_path / "a.MAT", "w", userblock_size=512) as file:
        file["run/x"], file["run/y"], file["run/Fs"] = X[None], Y[None], [[8000.0]]
        file["run/comment"] = np.arange(3000, dtype=np.uint16) % 90
        file["run/comment"].attrs["MATLAB_class"] = np.bytes_("char")
    assert_reads(tmp_path / "a.MAT", Y, 8000, channel="y")
    with pytest.raises(InputError, match=r"--channel: run.x \(0\), run.y \(1\)$"):
        load(tmp_path / "a.MAT")


@pytest.mark.parametrize("transpose", [False, True])
def test_time_runs_along_a_matrixs_longer_axis(tmp_path, transpose):
    matrix = np.stack([TIME, X, Y], axis=int(transpose))
    np.save(tmp_path / "a.npy", matrix)
    savemat(tmp_path / "a.mat", {"data": matrix})
    for name in ("a.npy", "a.mat"):
        assert_reads(tmp_path / name, Y, 8000, channel="2")


@pytest.mark.parametrize(("dtype", "zero", "scale"), [("i2", 0, 2**15), ("u1", 128, 128)])
def test_wav_is_scaled_to_full_scale(tmp_path, dtype, zero, scale):
    counts = np.round(X * scale / 5)
    wavfile.write(tmp_path / "a.wav", 44100, (counts + zero).astype(dtype))
    assert_reads(tmp_path / "a.wav", counts / scale, 44100)


@pytest.mark.parametrize("suffix", [".mat", ".npy", ".wav"])
@pytest.mark.parametrize("kept", [5, 1000])
def test_a_truncated_file_is_named(tmp_path, suffix, kept):
    savemat(tmp_path / "a.mat", {"x": X})
    np.save(tmp_path / "a.npy", X)
    wavfile.write(tmp_path / "a.wav", 8000, X)
    path = tmp_path / f"a{suffix}"
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(InputError, match=f"a{suffix}: cannot be read"):
        load(path)


@pytest.mark.parametrize(
    ("array", "cause"),
    [
        (np.array([{}], dtype=object), "allow_pickle"),
        (X.astype(complex), "real"),
        (X.reshape(10, 10, 30), "shape"),
        (np.empty(0), "no vibration signal"),
        (TIME, "no vibration signal"),
        (np.zeros(3000), "constant at 0"),
        (np.r_[X, np.nan, Y], "first at sample 3001"),
        (np.r_[X, 9.9e37], "overload"),
        (np.r_[X, np.zeros(1024), Y], "constant for 1024 samples from sample 3001"),
    ],
)
def test_an_unusable_signal_is_refused_with_the_cause(tmp_path, array, cause):
    np.save(tmp_path / "a.npy", array)
    with pytest.raises(InputError, match=f"a.npy: .*{cause}"):
        load(tmp_path / "a.npy")


def test_a_file_over_the_limit_is_refused_unread(tmp_path):
    np.save(tmp_path / "a.npy", X)
    with pytest.raises(InputError, match="the limit is"):
        formats.check_file(tmp_path / "a.npy", limit=1000)


@pytest.mark.parametrize("channel", [None, "0", "time", "z"])
def test_the_only_signal_is_always_used(tmp_path, channel):
    assert_reads(table(tmp_path, time=TIME, x=X), X, 8000, channel=channel)


@pytest.mark.parametrize(
    ("channel", "cause"), [(None, "several"), ("0", "time or index"), ("z", "no channel 'z'")]
)
def test_several_channels_are_listed(tmp_path, channel, cause):
    with pytest.raises(InputError, match=rf"{cause}.*--channel: x \(1\), y \(2\)$"):
        load(table(tmp_path, s=TIME, x=X, y=Y), channel=channel)


def test_a_dead_channel_is_not_swapped_for_a_live_one(tmp_path):
    with pytest.raises(InputError, match="channel x is constant"):
        load(table(tmp_path, x=0 * X, y=Y), channel="x")


@pytest.mark.parametrize("digits", ["%.3f", "%.4f", "%.5f", "%g"])
def test_a_rounded_clock_has_no_gaps(tmp_path, digits):
    assert load(table(tmp_path, digits, time=TIME, x=X)).sample_rate == 8000


@pytest.mark.parametrize("name", ["time", "k"])
@pytest.mark.parametrize("jump", [5 / 8000, 3.0, -0.1])
def test_a_time_column_that_jumps_or_steps_back_is_refused(tmp_path, name, jump):
    time = TIME + jump * (np.arange(X.size) >= 2000)
    with pytest.raises(InputError, match=r"gap .* at sample 2001"):
        load(table(tmp_path, **{name: time}, x=X))


def test_an_unnamed_time_column_is_found_in_any_position(tmp_path):
    np.save(tmp_path / "a.npy", np.c_[X, TIME])
    assert_reads(tmp_path / "a.npy", X, 8000)
    np.save(tmp_path / "a.npy", np.c_[X, TIME + (TIME > 0.1)])
    with pytest.raises(InputError, match="gap in the recording"):
        load(tmp_path / "a.npy")


def test_a_stated_rate_must_agree_with_the_clock(tmp_path):
    with pytest.raises(InputError, match="48000 Hz, but column time runs at 8000 Hz"):
        load(table(tmp_path, time=TIME, x=X, fs=48000))


def test_reading_another_channel_than_the_one_asked_for_is_noted(tmp_path):
    path = table(tmp_path, **{"Accel. T": X, "Temp. (°C)": Y})
    assert load(path, channel="z").notes == ["read its only signal, Accel. T, in place of 'z'"]
    assert load(path, channel="accel").notes == []


def test_a_files_own_rate_is_never_overruled_silently(tmp_path):
    path = table(tmp_path, time=TIME, x=X)
    loaded = load(path, sample_rate=12000)
    assert loaded.sample_rate == 8000 and "--force-sample-rate overrules" in loaded.notes[0]
    for loaded in (
        load(path, force_sample_rate=12000),
        load_recording(Source(path, sample_rate=12000)),
    ):
        assert loaded.sample_rate == 12000
        assert loaded.notes == ["column time runs at 8000 Hz; read at 12000 Hz as told"]
    loaded = load(path, assumed_rate=12000)
    assert (loaded.sample_rate, loaded.notes) == (8000, [])


def test_several_channels(tmp_path):
    path = table(tmp_path, **{"time": TIME, "x": X, "y": Y, "a,b": -X})
    for flags in ({"channel": "y,x"}, {"channel": "2, 1"}, {"trained_channel": "y,x"}):
        assert_reads(path, [Y, X], 8000, **flags)
        assert load(path, **flags).channel == "y,x"
    assert_reads(path, -X, 8000, channel="a,b")
    for channel, cause in {"x,z": "no channel 'z'", "x,1": "twice", "0,1": "time or index"}.items():
        with pytest.raises(InputError, match=cause):
            load(path, channel=channel)
    with pytest.raises(InputError, match="no channel 'y'"):
        load(table(tmp_path, x=X), channel="x,y")
    savemat(tmp_path / "a.mat", {"x": X, "y": Y[:100]})
    with pytest.raises(InputError, match="different lengths: 3000, 100"):
        load(tmp_path / "a.mat", channel="x,y")
