"""Time columns ("clocks") in text files: their units, the sample rate they give, and gaps."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from models.errors import InputError
from tests.models.samples import load
from tests.models.text_files import COUNT, TIME, X, Y, assert_reads, save


def with_gap(times, size):
    """`times` with a jump of `size` before sample 701."""
    return times + size * (COUNT >= 700)


CLOCKS = [  # each is a header, and how many of its time units make a second
    *[
        (f"{name},a", 1)
        for name in ("time", "t", "tout", "Time (s)", "Zeit [s]", "seconds_elapsed")
    ],
    *[(f"{name},a", 1e3) for name in ("msec", "ms", "t_ms", "timeMs", "Time/ms", "Time in ms")],
    *[
        (f"{name},a", 1e6)
        for name in ("Time (µs)", "Time (μs)", "micros", "timestamp_us", "t [usec]")
    ],
    ("Elapsed Time (milliseconds),a", 1e3),
    ("timestamp(ns),a", 1e9),
    ("Time (min),a", 1 / 60),
    ("Time [h],a", 1 / 3600),
    ("Time (days),a", 1 / 86400),
    ("Time (seconds since start),a", 1),
    ("Time - Plot 0,Amplitude - Plot 0", 1),
    ("Time,Accel\nUnit: ms,Unit: g", 1e3),
    ("Time,Accel\nms,in/s", 1e3),
    ("Time,Accel\nmin,furlongs", 1 / 60),
    ("Time,Accel\n[ms],[m/s²]", 1e3),
    ("Time,Accel\n(us),", 1e6),
    ("x-axis,1\nsecond,Volt", 1),
    ('"Time\n(ms)","Acc\n(g)"', 1e3),
    ("Pump 3, drive end\nt,a\nms,g", 1e3),
]


@pytest.mark.parametrize(("header", "scale"), CLOCKS)
def test_a_clocks_unit_gives_the_rate_and_its_gap_is_found(tmp_path, header, scale):
    assert assert_reads(save(tmp_path, header, "{:.12g},{}", TIME * scale, X), 10_000).notes == []
    with pytest.raises(InputError, match=r"gap .* at sample 701"):
        load(save(tmp_path, header, "{:.12g},{}", with_gap(TIME, 0.01) * scale, X))


@pytest.mark.parametrize("encoding", ["cp1252", "mac_roman", "cp437"])
@pytest.mark.parametrize("name", ["Time (µs)", "time_µs"])
def test_microseconds_in_another_encoding(tmp_path, name, encoding):
    path = save(tmp_path, f"{name},a", "{},{}", COUNT * 100, X, encoding=encoding)
    with pytest.raises(InputError, match="--encoding"):
        load(path)
    assert_reads(path, 10_000, encoding=encoding)
    assert_reads(path, 10_000, time_unit="us")


def test_utf_16_needs_its_flag(tmp_path):
    path = save(tmp_path, "Time (µs)\ta", "{}\t{}", COUNT * 100, X, encoding="utf-16")
    with pytest.raises(InputError, match="--encoding utf-16"):
        load(path)
    assert_reads(path, 10_000, encoding="utf-16")


@pytest.mark.parametrize(
    ("times", "form", "named"),
    [
        (46389.4 + TIME / 86400, ".10f", "Excel"),
        (739000.5 + TIME / 86400, ".10f", "MATLAB"),
        (1.7e12 + TIME * 1e3, ".1f", "Unix milliseconds"),
        (1_700_000_000_000_000_000 + COUNT * 100_000, "d", "Unix nanoseconds"),
    ],
)
def test_dates_as_numbers(tmp_path, times, form, named):
    loaded = assert_reads(save(tmp_path, "Time,a", f"{{:{form}}},{{}}", times, X), 10_000)
    assert named in loaded.notes[0]


@pytest.mark.parametrize(
    ("name", "step"), [("Time (ticks)", 1e-4), ("time_cycles", 1e-4), ("time", 0.1), ("time", 1e-9)]
)
def test_an_unknown_unit_is_not_taken_for_seconds(tmp_path, name, step):
    path = save(tmp_path, f"{name},a", "{:.9g},{}", COUNT * step, X)
    assert "--time-unit" in assert_reads(path, None).notes[0]
    assert_reads(path, pytest.approx(1e3 / step), time_unit="ms")
    assert_reads(path, 777, sample_rate=777)
    with pytest.raises(InputError, match=r"not sampled at the run's 777 Hz.*--time-unit"):
        load(path, assumed_rate=777)


STAMPS = [
    "%Y-%m-%dT%H:%M:%S.%fZ",
    "%Y-%m-%d %H:%M:%S.%f+02:00",
    "%m/%d/%Y %I:%M:%S.%f %p",
    "%I:%M:%S.%f %p",
    "%d-%b-%Y %H:%M:%S.%f",
    "%b %d %Y %H:%M:%S.%f",
    "%Y/%m/%d %H:%M:%S:%f",
    "%M:%S.%f",
    "%d/%m/%Y %H:%M:%S.%f",
    "%Y%m%dT%H%M%S.%f",
    "%Y-%m-%d_%H-%M-%S.%f",
    "%a %b %d %H:%M:%S.%f %Y",
    "[%H:%M:%S.%f]",
    "0 days %H:%M:%S.%f",
]


@pytest.mark.parametrize("form", STAMPS)
@pytest.mark.parametrize("start", ["09:15:30", "12:59:59.95", "23:59:59.95"])
def test_timestamps(tmp_path, form, start):
    def stamps(seconds):
        moments = pd.Timestamp(f"2026-05-02 {start}") + pd.to_timedelta(seconds, "s").round("us")
        return moments.strftime(form).str.replace(r"^0(\d:\d\d:)", r"\1", regex=True)

    assert_reads(save(tmp_path, "T,a", "{},{}", stamps(TIME), X), 10_000)
    with pytest.raises(InputError, match=r"gap .* 5\.0001 s at sample 701"):
        load(save(tmp_path, "When,a", "{},{}", stamps(with_gap(TIME, 5)), X))


@settings(max_examples=60, derandomize=True, deadline=None)
@given(
    rate=st.sampled_from([1000, 5120, 8000, 12_000, 12_800, 25_600, 48_000]),
    start=st.sampled_from([0, 0.98, 9.98, 42]),
    form=st.sampled_from(["g", ".3f", ".4f", ".6f", ".7e"]),
)
def test_rounded_times_are_accepted_and_a_gap_in_them_is_found(tmp_path_factory, rate, start, form):
    folder, times, row = tmp_path_factory.getbasetemp(), start + COUNT / rate, f"{{:{form}}},{{}}"
    assert_reads(save(folder, "time,a", row, times, X), pytest.approx(rate, rel=2e-3))
    with pytest.raises(InputError, match="gap"):
        load(save(folder, "time,a", row, with_gap(times, 0.02), X))


@pytest.mark.parametrize("lost", [[500], [1], [500, 501], [100, 500, 900]])
def test_a_few_dropped_samples_are_noted(tmp_path, lost):
    times = np.delete(np.arange(X.size + len(lost)), lost) / 400
    loaded = assert_reads(save(tmp_path, "Time (s),a", "{},{}", times, X), 400)
    assert f"skips {len(lost)} sample" in loaded.notes[0]


def test_jitter_and_batched_timestamps_are_accepted_but_a_change_of_rate_is_not(tmp_path):
    jitter = (COUNT + np.random.default_rng(0).uniform(-0.45, 0.45, X.size)) / 200
    for times in (jitter, COUNT // 20 / 10):
        assert_reads(save(tmp_path, "Time (s),a", "{},{}", times, X), 200)
    losses = np.sort(np.random.default_rng(0).choice(1400, X.size, replace=False))
    for steps in (COUNT + np.maximum(COUNT - 600, 0), losses):
        path = save(tmp_path, "Time (s),a", "{},{}", steps / 200, X)
        with pytest.raises(InputError, match="--time-column none"):
            load(path)
    assert_reads(path, 200, time_column="none", sample_rate=200)


@pytest.mark.parametrize("header", ["", "hour,minute,second,microsecond,h,v"])
@pytest.mark.parametrize("start", [33159.98, 35999.98, 86399.98, 100.1])
def test_a_time_spread_over_columns(tmp_path, header, start):
    def femto(times):
        parts = times // 3600 % 24, times // 60 % 60, times // 1 % 60, times % 1 * 1e6
        return save(tmp_path, header, "{:.0f},{:.0f},{:.0f},{:.5g},{},{}", *parts, X, Y)

    path = femto(start + COUNT / 25_600)
    assert_reads(path, 25_600, channel="4")
    with pytest.raises(InputError, match=r"--channel: (4, 5|h \(4\), v \(5\))$"):
        load(path)
    with pytest.raises(InputError, match="gap"):
        load(femto(with_gap(start + COUNT / 25_600, 1)), channel="4")


def test_timestamps_with_a_separate_column_of_milliseconds(tmp_path):
    stamps = [f"2024/01/02 03:04:{5 + i // 1000:02}" for i in COUNT]
    path = save(tmp_path, "No,Date&Time,ms,CH1", "{},{},{},{}", COUNT, stamps, COUNT % 1000, X)
    assert_reads(path, 1000)


def test_a_counter_may_overflow(tmp_path):
    micros = (2**32 - 50_000 + 100 * COUNT) % 2**32
    assert_reads(save(tmp_path, "micros,a", "{},{}", micros, X), 10_000)


def test_each_channel_with_its_own_clock(tmp_path):
    path = save(tmp_path, "Time,a,Time,b", "{},{},{},{}", TIME, X, TIME * 2, Y)
    assert_reads(path, 10_000, channel="a")
    assert_reads(path, 5000, Y, channel="b")


@pytest.mark.parametrize("temperature", [35 + Y / 10, np.round(35 + COUNT / 5000, 2)])
def test_a_column_named_t_may_be_a_temperature(tmp_path, temperature):
    assert_reads(save(tmp_path, "time,a,T", "{},{},{}", TIME, X, temperature), 10_000, channel="a")
    assert_reads(save(tmp_path, "a,T", "{},{}", X, temperature), None, channel="a")
    assert_reads(save(tmp_path, "T,a", "{},{}", temperature, X), None, channel="a")
    assert_reads(save(tmp_path, "T,a", "{},{}", TIME, X), 10_000)


@pytest.mark.parametrize(("name", "step"), [("Position", 1e-3), ("T", 1e-3), ("time", 1e-6)])
def test_assuming_seconds_gives_a_note(tmp_path, name, step):
    path = save(tmp_path, f"{name},a", "{:.9g},{}", COUNT * step, X)
    assert "--time-unit" in assert_reads(path, round(1 / step)).notes[0]


@pytest.mark.parametrize(("name", "rate"), [("Time", 1), ("Time", 20), ("Date", 1000)])
def test_day_numbers_are_not_seconds(tmp_path, name, rate):
    assert_reads(save(tmp_path, f"{name},a", "{:.11f},{}", 46000.4 + COUNT / rate / 86400, X), rate)


def test_a_clock_that_stops_is_refused(tmp_path):
    with pytest.raises(InputError, match="--time-column none"):
        load(save(tmp_path, "time,a", "{},{}", np.minimum(TIME, 0.07), X))


def test_a_signal_named_like_a_clock_is_a_signal(tmp_path):
    assert_reads(save(tmp_path, "x_time", "{}", X), None)
    with pytest.raises(InputError, match=r"--channel: first \(1\), second \(2\)$"):
        load(save(tmp_path, "time,first,second", "{},{},{}", TIME, X, Y))


def test_a_garbled_timestamp_is_named(tmp_path):
    stamps = pd.date_range("2024-01-02", periods=X.size, freq="1ms").astype(str).tolist()
    assert_reads(save(tmp_path, "time,a", "{},{}", stamps, X, end="End of data"), 1000)
    stamps[500] = "2024-01-0"
    with pytest.raises(InputError, match="row 501 of column time"):
        load(save(tmp_path, "time,a", "{},{}", stamps, X))


@pytest.mark.parametrize("name", ["Time[s]x1e-3", "time (x10^-3 s)", "t_s*1000", "Time x 0.001 s"])
def test_a_clock_with_a_factor_in_its_name_is_not_seconds(tmp_path, name):
    path = save(tmp_path, f"{name},a", "{},{}", TIME * 1e3, X)
    assert "--time-unit" in assert_reads(path, None).notes[0]
    assert_reads(path, 10_000, time_unit="ms")
