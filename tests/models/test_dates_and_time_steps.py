"""A separate column of dates, and a column of time differences."""

import numpy as np
import pandas as pd
import pytest

from models.errors import InputError
from tests.models.samples import load, noise

X = noise(1200)
COUNT = np.arange(X.size)
DATE_FORMS = ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%y", "%d-%b-%Y", "%Y%m%d", "Excel"]


def moments(start, days_lost=0):
    """Timestamps at 1 kHz, with a pause of whole days before sample 701."""
    milliseconds = COUNT + days_lost * 86_400_000 * (COUNT >= 700)
    return pd.Timestamp(start) + pd.to_timedelta(milliseconds, "ms")


def save(folder, **columns):
    pd.DataFrame(columns | {"a": X}).to_csv(folder / "a.csv", index=False)
    return folder / "a.csv"


def time_columns(times, layout):
    if layout == "text":
        return {"Time": times.strftime("%H:%M:%S.%f")}
    parts = times.hour, times.minute, times.second, times.microsecond
    return dict(zip(("hour", "minute", "second", "microsecond"), parts, strict=True))


@pytest.mark.parametrize("form", DATE_FORMS)
@pytest.mark.parametrize("layout", ["text", "numbers"])
def test_the_date_may_change_only_at_midnight(tmp_path, form, layout):
    def dated(times):
        day_numbers = (times - pd.Timestamp("1899-12-30")).days
        dates = day_numbers if form == "Excel" else times.strftime(form)
        return save(tmp_path, Date=dates, **time_columns(times, layout))

    for start in ("2026-05-02 12:00", "2026-05-02 23:59:59.5", "2026-12-31 23:59:59.5"):
        loaded = load(dated(moments(start)))
        assert (loaded.channel, loaded.sample_rate, loaded.notes) == ("a", 1000, [])
    for start, days in [("12:00", 1), ("12:00", 31), ("12:00", -1), ("23:59:59.3", 1)]:
        path = dated(moments(f"2026-05-02 {start}", days))
        with pytest.raises(InputError, match=r"gap .* column Date goes from .* at sample 701"):
            load(path)
    assert load(path, channel="a", time_column="none").signal.size == X.size


@pytest.mark.parametrize("suffix", ["xlsx", "parquet"])
def test_dates_in_typed_tables(tmp_path, suffix):
    pytest.importorskip("openpyxl" if suffix == "xlsx" else "pyarrow")

    def dated(times):
        frame = pd.DataFrame({"Date": times.normalize(), "Time": times.time, "a": X})
        write = frame.to_excel if suffix == "xlsx" else frame.to_parquet
        write(tmp_path / f"a.{suffix}", index=False)
        return tmp_path / f"a.{suffix}"

    assert load(dated(moments("2026-05-02 23:59:59.5"))).sample_rate == 1000
    with pytest.raises(InputError, match="goes from 2026-05-02 to 2026-05-03 at sample 701"):
        load(dated(moments("2026-05-02 12:00", 1)))


def test_without_a_time_of_day_the_next_day_is_noted_and_a_later_one_refused(tmp_path):
    def dated(days):
        return save(tmp_path, Date=moments("2026-05-02", days).date, time=COUNT / 1000)

    assert "at sample 701; took that for midnight" in load(dated(1)).notes[0]
    with pytest.raises(InputError, match="gap"):
        load(dated(2))


@pytest.mark.parametrize(
    ("name", "step"),
    [
        ("dt", 1e-3),
        ("dt_ms", 1),
        ("delta_t", 1e-3),
        ("Δt (µs)", 1000),
        ("deltaTime [ms]", 1),
        ("Time diff (s)", 1e-3),
        ("time_step_us", 1000),
        ("Interval (ms)", 1),
        ("Time since previous (ms)", 1),
    ],
)
@pytest.mark.parametrize("first", [0, np.nan, 50])
def test_time_differences_give_the_rate_and_show_gaps(tmp_path, name, step, first):
    steps = np.r_[first, np.ones(X.size - 1)] * step
    jitter = 1 + np.diff(np.random.default_rng(0).uniform(-0.1, 0.1, X.size + 1))
    for values in (steps, steps * jitter):
        loaded = load(save(tmp_path, **{name: values}))
        assert (loaded.channel, loaded.sample_rate, loaded.notes) == ("a", 1000, [])
    steps[700] *= 50
    with pytest.raises(InputError, match=r"gap .* at sample 701"):
        load(save(tmp_path, **{name: steps}))


def test_time_differences_that_are_rounded_or_have_no_unit(tmp_path):
    assert load(save(tmp_path, dt=0.000977)).sample_rate == 1024
    assert load(save(tmp_path, time=COUNT / 25_600, dt=0.00004)).sample_rate == 25_600
    path = save(tmp_path, dt=2)
    assert load(path).sample_rate is None and "--time-unit" in load(path).notes[0]
    assert load(path, time_unit="ms").sample_rate == 500
    assert load(path, time_column="none").channel == "a"


def test_a_temperature_difference_is_not_a_clock(tmp_path):
    assert load(save(tmp_path, dT=0.005), channel="a").sample_rate is None


def test_a_vector_of_differences_may_be_one_shorter_than_the_signal(tmp_path):
    np.savez(tmp_path / "a.npz", a=X, dt=np.diff(COUNT / 8000))
    assert load(tmp_path / "a.npz").sample_rate == 8000
