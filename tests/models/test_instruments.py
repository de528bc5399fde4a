"""Text files in the layouts of oscilloscopes, loggers and LabVIEW, and the reading flags."""

import numpy as np
import pandas as pd
import pytest

from models.errors import InputError
from tests.models.samples import load
from tests.models.text_files import COUNT, TIME, X, Y, assert_reads, save


@pytest.mark.parametrize(
    "top",
    [
        "Sample Interval,1.0e-04\na",
        "dt = 0.1 ms\na",
        "Sampling period (us): 100\na",
        "Sampling Period,100us\na",
        "# fs=10000, rpm=1500\na",
        "Sample Rate: 10 000 Hz\na",
        "SampleRate(Hz),10000\na",
        "Abtastrate: 10 kHz\na",
        "Sampling rate,10kS/s\na",
        "Sample rate: 10'000 Hz\na",
        "Sample rate: 10,000 samples/second\na",
        "Max sample rate: 51200\nSample rate: 10000\na",
        "Sample rate b: 500\nSample rate a: 10000\na",
        '{"fs": 10000, "range": 16}\na',
        "ODR: 10k\na",
        "XIncrement,1e-4\na",
        "Scan Rate: 1e4 Hz\nDate: 2024-01-02\na",
        "CH1,Start,Increment,\nVolt,-1.0e-02,1.0e-04",
    ],
)
def test_a_stated_rate_or_increment(tmp_path, top):
    assert_reads(save(tmp_path, top, "{}," if "Incr" in top else "{}", X), 10_000)


@pytest.mark.parametrize(
    "top",
    [
        "Sample rate = 10*10^3 Hz",
        "Sample rate: 2 x 5000 Hz",
        "Sample rate: 25.6",
        "Sample rate: 600000 samples/min",
        "Sample rate: 10000\nSample rate: 5000",
        "Sample rate\t10000\t5000",
        "dt = 1/10000",
    ],
)
def test_an_ambiguous_rate_is_not_used(tmp_path, top):
    assert "--sample-rate" in assert_reads(save(tmp_path, f"{top}\na", "{}", X), None).notes[0]


@pytest.mark.parametrize("sensors", [np.array(list("xyz")), np.arange(3)])
def test_rows_that_alternate_between_sensors_are_refused(tmp_path, sensors):
    path = save(tmp_path, "time,sensor,a", "{},{},{}", COUNT // 3 / 1e3, sensors[COUNT % 3], X)
    with pytest.raises(InputError, match="take turns"):
        load(path, channel="a")
    assert_reads(path, 3000, channel="a", rows="samples")


@pytest.mark.parametrize(
    ("top", "row"),
    [("time,DE,b", "{},1.#QNAN,{}"), ("time,DE,b", "{0},x={1},{1}"), ("", "{},No Data,{}")],
)
def test_a_column_with_no_valid_cell_is_still_a_channel(tmp_path, top, row):
    with pytest.raises(InputError, match="several channels"):
        load(save(tmp_path, top, row, TIME, X))


@pytest.mark.parametrize(("top", "row"), [("time,DE,b", "{},Defekt,{}"), ("time,b,DE", "{},{}")])
def test_skipping_a_column_without_numbers_gives_a_note(tmp_path, top, row):
    path = save(tmp_path, top, row, TIME, X)
    assert "DE holds no numbers" in assert_reads(path, 10_000).notes[0]
    with pytest.raises(InputError, match="DE holds no numbers"):
        load(path, channel="DE")


def test_a_loggers_marker_for_a_missing_value_is_refused(tmp_path):
    with pytest.raises(InputError, match="-9999"):
        load(save(tmp_path, "a", "{}", np.where(COUNT == 5, -9999, X)))


def test_recorders_with_settings_per_channel_and_a_footer(tmp_path):
    top = '"TraceName","CH1","CH2"\n"BlockSize",1200,1200\n"HResolution",1.0E-04,1.0E-04\n'
    assert_reads(save(tmp_path, top, ",{},{}", X, Y), 10_000, channel="CH1")
    end = "\nTagsBegin:\nOverLoad:\tFalse\nTagsEnd:\n"
    assert_reads(save(tmp_path, "", "{}\t{}\t{}", COUNT, TIME, X, end=end), 10_000)
    top = "   Time (min)     Acc X"
    assert_reads(save(tmp_path, top, "{:14.10f}{:10.5f}", TIME / 60, X), 10_000, channel="Acc X")


@pytest.mark.parametrize(
    ("top", "unit"),
    [
        ("Accel,Current\nin/s,Arms", "in/s"),
        ("Left,Right\nraw,raw", "raw"),
        ("Accel,Current\nfurlong,-", "furlong"),
        ("Left,Right\n-,-", None),
        ("Left (m/s²),Right", "m/s²"),
        ("Pump 3, drive end\nLeft [µm],Right", "µm"),
        (";Headers, Left, Right", None),
    ],
)
def test_units_are_not_names(tmp_path, top, unit):
    loaded = assert_reads(save(tmp_path, top, "{},{}", X, Y), None, channel="0")
    assert loaded.channel.split()[0] in ("Accel", "Left") and loaded.unit == unit


@pytest.mark.parametrize("row", [",Drive end", "double,float"])
def test_comments_or_types_under_the_units(tmp_path, row):
    path = save(tmp_path, f"Time,Accel\nms,g\n{row}", "{:.1f},{}", TIME * 1e3, X)
    assert assert_reads(path, 10_000).channel == "Accel"


@pytest.mark.parametrize("rate", [1024, 5120, 10_240, 12_000, 25_600, 50_000])
def test_an_increment_rounded_to_microseconds(tmp_path, rate):
    assert_reads(save(tmp_path, f"dt = {1 / rate:.6f}\na", "{}", X), rate)


def test_many_channels_beside_an_unnamed_clock(tmp_path):
    np.savetxt(tmp_path / "a.csv", np.c_[TIME, np.tile(X[:, None], 200)][:150], "%.5f", ",")
    assert_reads(tmp_path / "a.csv", 10_000, X[:150], channel="5")


def test_oscilloscopes(tmp_path):
    assert_reads(save(tmp_path, "CH1(V),t0 = -0.001s, tInc = 1e-4,", "{},,", X), 10_000)
    top = "X,CH1,CH2,Start,Increment,\nSequence,Volt,Volt,-1e-02,5e-05"
    path = save(tmp_path, top, "{},{},{},", COUNT, X, Y)
    assert assert_reads(path, 20_000, Y, channel="CH2").unit == "Volt"
    path = save(tmp_path, "x-axis,2,3\nsecond,Volt,Volt", "{:+.5E},{},{}", TIME - 0.05, X, Y)
    assert_reads(path, 10_000, channel="2")
    side = ["Record Length,1.2e+03", "Sample Interval,1.0e-02", ",", "Source,CH1"]
    side += [","] * (X.size - len(side))
    assert_reads(save(tmp_path, "", "{},,{:.6f},{},", side, COUNT / 100, X), 100)


def test_a_logger_with_names_units_and_processing(tmp_path):
    stamps = pd.date_range("2024-01-02", periods=X.size, freq="10ms").astype(str)
    top = (
        '"TOA5","Pump","CR6","12","x.cr6"\n"TIMESTAMP","RECORD","Acc"\n"TS","RN","mV"\n"","","Smp"'
    )
    loaded = assert_reads(save(tmp_path, top, '"{}",{},{}', stamps, COUNT, X), 100)
    assert (loaded.channel, loaded.unit) == ("Acc", "mV")


def test_an_analyser_with_a_legend(tmp_path):
    top = "Title:\tx\nLegend\tSpeed\tX\n\nOn/Off\tON\tON\n\nVolts/Unit\t1\t1\n\nData"
    assert_reads(save(tmp_path, top, "{}\t{}\t{}", TIME, Y, X, name="a.xls"), 10_000, channel="X")


@pytest.mark.parametrize("name", ["2003.10.22.12.06.24", "run", "run.dat", "run.asc"])
def test_text_is_read_whatever_its_extension(tmp_path, name):
    assert_reads(save(tmp_path, "", "{}\t{}", X, Y, name=name), None, Y, channel="1")


@pytest.mark.parametrize("cell", ["OVL", "+OVER", "----", "#VALUE!", ">10", "high", "", "1.5 g"])
@pytest.mark.parametrize("rows", [slice(0, 3), slice(250, 650), slice(5, None), slice(None)])
@pytest.mark.parametrize("row", ["{2},{0},{1}", "{2},{1},{0}", "{0},{1}"])
def test_a_damaged_column_is_still_a_channel(tmp_path, cell, rows, row):
    cells = X.astype(object)
    cells[rows] = cell
    path = save(tmp_path, row.format("accel", "current", "time"), row, cells, Y, TIME)
    with pytest.raises(InputError, match=r"--channel: .*accel"):
        load(path)
    with pytest.raises(InputError, match=r"accel (is|has)"):
        load(path, channel="accel")
    assert_reads(path, 10_000 if "2" in row else None, Y, channel="current")


def test_a_named_channel_with_no_cells_is_refused(tmp_path):
    with pytest.raises(InputError, match="column accel is empty"):
        load(save(tmp_path, "time,current,accel", "{},{}", TIME, Y))


@pytest.mark.parametrize("row", ['{},"{:,d}"', "{}\t{:,d}"])
def test_thousands_separators(tmp_path, row):
    counts = np.round(X * 1000).astype(int)
    path = save(tmp_path, row[2].join(["time", "a"]), row, TIME, counts)
    with pytest.raises(InputError, match=r"'-?\d,\d{3}'.*--decimal"):
        load(path)
    assert_reads(path, 10_000, counts, decimal=".")
    path = save(tmp_path, "a\tb", "{:,.2f}\t{}", counts * 1.0, Y)
    assert_reads(path, None, counts, channel="a")


def test_a_footer_and_a_last_row_cut_short_are_noted(tmp_path):
    for end in ("\nEnd of data\nMean,0.1\n", "0.12"):
        assert assert_reads(save(tmp_path, "time,a", "{},{}", TIME, X, end=end), 10_000).notes


def test_a_spectrum_is_refused(tmp_path):
    with pytest.raises(InputError, match="spectrum"):
        load(save(tmp_path, "Frequency (Hz),Amplitude", "{},{}", COUNT * 2.5, abs(X)))


def test_the_user_can_overrule_everything(tmp_path):
    top = "1:2:3\n4:5:6\nk:torque:Time (s)"
    path = save(tmp_path, top, "{}:{}:{}", COUNT * 0.5, X, TIME)
    flags = {"separator": ":", "skip_rows": 2, "channel": "torque"}
    assert_reads(path, 10_000, **flags)
    assert_reads(path, 2000, time_column="k", time_unit="ms", **flags)
    assert "is in s; read in min" in load(path, time_unit="min", **flags).notes[0]
    assert_reads(path, None, time_column="none", **flags)
    with pytest.raises(InputError, match="--time-column clock: name one of k, Time"):
        load(path, time_column="clock", **flags)


def labview(folder, x_columns, starts, separator="\t", decimal="."):
    """Write a LabVIEW file with one segment for each start time in `starts`."""
    lines = ["LabVIEW Measurement|", f"Separator|{'Tab' if separator == chr(9) else 'Comma'}"]
    lines += [f"X_Columns|{x_columns}", "***End_of_Header***|"]
    rows = {"No": "|{1}|{2}", "One": "{0:.6f}|{1}|{2}", "Multi": "{0:.6f}|{1}|{0:.6f}|{2}"}
    row = rows[x_columns]
    for start, part in zip(starts, np.split(np.c_[X, Y], len(starts)), strict=True):
        stated = {"Samples": len(part), "Y_Unit_Label": "g", "X0": start, "Delta_X": "0.000977"}
        between = "||" if x_columns == "Multi" else "|"
        lines += ["|", "Channels|2||", *(f"{k}|{v}{between}{v}|" for k, v in stated.items())]
        lines += [
            "***End_of_Header***|||",
            f"X_Value|drive|{'X_Value|' * (len(between) - 1)}fan|Comment",
        ]
        lines += [row.format(start + i / 1024, *cells) for i, cells in enumerate(part)]
    text = "\r\n".join(lines).replace(".", decimal).replace("|", separator)
    (folder / "a.lvm").write_bytes(text.encode() + b"\r\n")
    return folder / "a.lvm"


@pytest.mark.parametrize("x_columns", ["No", "One", "Multi"])
@pytest.mark.parametrize("dialect", ["\t.", "\t,", ",."])
def test_labview(tmp_path, x_columns, dialect):
    for starts in ([0], [0, 600 / 1024]):
        path = labview(tmp_path, x_columns, starts, *dialect)
        assert assert_reads(path, 1024, Y, channel="fan").unit == "g"
    with pytest.raises(InputError, match=r"--channel: drive \(1\), fan \(\d\)$"):
        load(path)
    with pytest.raises(InputError, match="gap"):
        load(labview(tmp_path, x_columns, [0, 2], *dialect), channel="fan")


@pytest.mark.parametrize("line", ["Rate: 10000 Hz", "Period,1e-4"])
def test_a_setting_that_may_be_the_rate_is_named(tmp_path, line):
    path = save(tmp_path, f"{line}\na", "{}", X)
    assert "--sample-rate" in assert_reads(path, None).notes[0]
