"""Text files as people save them."""

import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from models.errors import InputError
from tests.models.samples import load, noise

SIGNAL = noise(700)
TITLES = ["", '"Pump 3, drive end\n', "Run 7\nSpeed;1800\n\n", "# exported, by the logger\n"]


def assert_signal(path, expected=SIGNAL, **keywords):
    loaded = load(path, **keywords)
    np.testing.assert_array_equal(loaded.signal, np.float32(expected))
    return loaded


@settings(max_examples=150)
@given(
    dialect=st.sampled_from([",.", ";,", ";.", "\t.", "\t,", " .", " ,", "|."]),
    newline=st.sampled_from(["\n", "\r\n", "\r", "\r\r\n"]),
    title=st.sampled_from(TITLES),
    clock=st.sampled_from([None, "time", "index"]),
    bom=st.booleans(),
    header=st.booleans(),
    trailing=st.booleans(),
    blank_rows=st.booleans(),
)
def test_any_way_of_saving_reads_alike(
    tmp_path_factory, dialect, newline, title, clock, bom, header, trailing, blank_rows
):
    separator, decimal = dialect
    columns = {"accél": [f"{value:.5f}" for value in SIGNAL]}
    if clock:
        ticks = range(SIGNAL.size)
        columns = {
            "n": [f"{i / 12000:.6f}" if clock == "time" else str(i) for i in ticks]
        } | columns
    rows = [list(columns)] * header + list(zip(*columns.values(), strict=True))
    lines = [separator.join(row).replace(".", decimal) + separator * trailing for row in rows]
    if blank_rows:
        lines[650:650] = lines[5:5] = ["", separator * (len(columns) - 1 + trailing)]
    path = tmp_path_factory.getbasetemp() / "saved.CSV"
    text = "\ufeff" * bom + title + "\n".join(lines) + "\n"
    path.write_bytes(text.replace("\n", newline).encode())
    assert assert_signal(path).sample_rate == (12000 if clock == "time" else None)


@pytest.mark.parametrize("index", [True, False])
@pytest.mark.parametrize("name", ["x", 0])
def test_pandas_defaults(tmp_path, index, name):
    pd.DataFrame({name: SIGNAL}).to_csv(
        tmp_path / "a.csv", index=index, header=index or name == "x"
    )
    assert_signal(tmp_path / "a.csv")


def test_header_in_another_encoding_and_a_row_of_units(tmp_path):
    rows = "".join(f"{i / 5:.1f};{a};{-a}\n" for i, a in enumerate(SIGNAL))
    (tmp_path / "a.txt").write_bytes(f"Geräte\nTime (ms);x;y\nms;g;g\n{rows}".encode("cp1252"))
    assert assert_signal(tmp_path / "a.txt", -SIGNAL, channel="Y").sample_rate == 5000


@pytest.mark.parametrize(
    ("title", "rate"),
    [
        ("Sample rate;12000;;", 12000),
        ("# Fs = 25,6 kHz", 25600),
        ("Sampling rate: 12,800", 12800),
        ("Sampling rate: 12.800", None),
        ("Sampling frequency (kHz);25,6", 25600),
        ("Sample rate: 12000.000 S/s", 12000),
        ("fs 25", None),
    ],
)
def test_a_rate_in_the_title(tmp_path, title, rate):
    np.savetxt(tmp_path / "a.txt", SIGNAL, header=title, comments="")
    assert assert_signal(tmp_path / "a.txt").sample_rate == rate


@pytest.mark.parametrize("form", ["%Y-%m-%d %H:%M:%S.%f", "%H:%M:%S,%f", "%d.%m.%Y %H:%M:%S.%f"])
def test_timestamps_give_the_rate_and_text_columns_are_ignored(tmp_path, form):
    moments = pd.date_range("2024-05-01 23:59:59.9", periods=SIGNAL.size, freq="250us").strftime(
        form
    )
    frame = pd.DataFrame({"when": moments, "x": SIGNAL, "state": "running", "rpm": 1500})
    frame.to_csv(tmp_path / "a.csv", index=False)
    loaded = assert_signal(tmp_path / "a.csv")
    assert (loaded.sample_rate, loaded.rpm) == (4000, 1500)


def test_integer_pairs_are_ambiguous_without_a_header(tmp_path):
    counts = np.random.default_rng(0).integers(100, 999, (700, 2))
    np.savetxt(tmp_path / "a.csv", counts, "%d", ",")
    with pytest.raises(InputError, match="decimal comma or two columns"):
        load(tmp_path / "a.csv")
    np.savetxt(tmp_path / "a.csv", counts, "%d", ",", header="x,y", comments="")
    assert_signal(tmp_path / "a.csv", counts[:, 1], channel="y")


@pytest.mark.parametrize("row", [0, 1, 350, 680])
@pytest.mark.parametrize("cell", ["", "NaN", "inf", "overload", "1.234.5"])
def test_a_bad_cell_is_named_but_only_in_the_chosen_channel(tmp_path, row, cell):
    rows = [f"{a},{cell if i == row else a}" for i, a in enumerate(SIGNAL)]
    (tmp_path / "a.csv").write_text("\n".join(["x,y", *rows]))
    assert_signal(tmp_path / "a.csv", channel="x")
    with pytest.raises(InputError, match=rf"a\.csv: .*(row|sample) {row + 1}\b"):
        load(tmp_path / "a.csv", channel="y")


def test_an_unreadable_channel_is_not_swapped_for_a_readable_one(tmp_path):
    rows = [f"{a}\t{5000 + 100 * a:,.0f}" for a in SIGNAL]
    (tmp_path / "a.tsv").write_text("\n".join(["x\ty", *rows]))
    with pytest.raises(InputError, match=r"row 1 of column y is '5,013', not a plain.*--decimal"):
        load(tmp_path / "a.tsv", channel="y")


def test_a_damaged_first_row_is_not_taken_for_a_title(tmp_path):
    rows = [f"{a},{a}" for a in SIGNAL]
    (tmp_path / "a.csv").write_text("x,y\n~" + "\n".join(rows))
    assert_signal(tmp_path / "a.csv", channel="y")


@pytest.mark.parametrize("cell", ["0.1x", "1.2.3", "~0.125", "ERR", "?"])
@pytest.mark.parametrize(
    ("header", "row"), [("", "{}"), ("x", "{}"), ("x;y", "{};0.5"), ("tag;x", "pump;{}")]
)
def test_a_garbled_first_sample_is_named(tmp_path, cell, header, row):
    (tmp_path / "a.csv").write_text("\n".join([header, *map(row.format, [cell, *SIGNAL])]))
    with pytest.raises(InputError, match=f"row 1 of column . is '{re.escape(cell)}'"):
        load(tmp_path / "a.csv", channel="x")


def test_a_row_with_a_text_label_but_no_value_is_a_missing_sample(tmp_path):
    (tmp_path / "a.csv").write_text("\n".join(["tag,x", *(f"pump,{a}" for a in ["", *SIGNAL])]))
    with pytest.raises(InputError, match=r"1 missing.* sample 1$"):
        load(tmp_path / "a.csv")


def test_a_line_with_a_word_is_a_bad_sample_below_a_header_and_otherwise_a_title(tmp_path):
    rows = "\n".join(["gain,0.125", *(f"{a},{a}" for a in SIGNAL)])
    (tmp_path / "a.csv").write_text(f"x,y\n{rows}")
    with pytest.raises(InputError, match="row 1 of column x is 'gain'"):
        load(tmp_path / "a.csv", channel="x")
    (tmp_path / "a.csv").write_text(rows)
    assert "line 1, 'gain,0.125'" in assert_signal(tmp_path / "a.csv", channel="0").notes[0]


@pytest.mark.parametrize(
    ("top", "noted"),
    [("x\nabc", True), ("x\n---", True), ("01.05.2024", True)]
    + [(top, False) for top in ("Pump 3\nx", "x\n(g)", "25.6kHz", "Ch.1", "a1")],
)
def test_a_heading_that_could_be_a_sample_is_noted(tmp_path, top, noted):
    np.savetxt(tmp_path / "a.csv", SIGNAL, header=top, comments="")
    assert bool(assert_signal(tmp_path / "a.csv").notes) == noted


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_blank_lines_in_a_single_column_are_noted_and_many_are_a_gap(tmp_path, newline):
    def save(blanks):
        cells = ["x", *SIGNAL[:100], "\t", *[""] * (blanks - 1), *SIGNAL[100:], "", ""]
        (tmp_path / "a.csv").write_bytes(newline.join(map(str, cells)).encode())
        return tmp_path / "a.csv"

    assert assert_signal(save(2)).notes == ["skipped 2 empty rows"]
    with pytest.raises(InputError, match=r"50 missing.* sample 101"):
        load(save(50))


@pytest.mark.parametrize(("row", "end"), [(20, ""), (20, ","), (680, ",")])
def test_a_cell_split_by_a_stray_separator_is_refused(tmp_path, row, end):
    rows = [f"{i},{'0,125' if i == row else f'{a}{end}'}" for i, a in enumerate(SIGNAL)]
    (tmp_path / "a.csv").write_text("\n".join(["index,x", *rows]))
    with pytest.raises(InputError, match=f"row {row + 1} has more cells"):
        load(tmp_path / "a.csv")


def test_a_channel_that_stops_early_is_not_swapped_for_another(tmp_path):
    frame = pd.DataFrame({"empty": np.nan, "x": SIGNAL, "y": SIGNAL})
    frame.loc[200:, "y"] = np.nan
    frame.to_csv(tmp_path / "a.csv", index=False)
    causes = {
        "y": "500 missing",
        "empty": "is empty",
        None: r"--channel: empty \(0\), x \(1\), y \(2\)$",
    }
    for channel, cause in causes.items():
        with pytest.raises(InputError, match=cause):
            load(tmp_path / "a.csv", channel=channel)


@pytest.mark.parametrize("header", ["# time x y", "Time (s) x [g] y [g]", "Time in s x y"])
def test_names_separated_by_spaces_are_never_given_to_the_wrong_column(tmp_path, header):
    values = np.c_[np.arange(SIGNAL.size) / 5000, SIGNAL, -SIGNAL]
    np.savetxt(tmp_path / "a.txt", values, header=header, comments="")
    if " in " in header:
        with pytest.raises(InputError, match=r"no channel 's'.*--channel: 1, 2$"):
            load(tmp_path / "a.txt", channel="s")
    else:
        assert assert_signal(tmp_path / "a.txt", channel="x").sample_rate == 5000


def test_the_clocks_unit_may_be_in_a_row_of_units(tmp_path):
    values = np.c_[np.arange(SIGNAL.size) / 5, SIGNAL]
    np.savetxt(tmp_path / "a.csv", values, delimiter=",", header="time,x\nms,g", comments="")
    assert assert_signal(tmp_path / "a.csv").sample_rate == 5000


@pytest.mark.parametrize(("width", "lost"), [(1, 1), (2, 50)])
def test_missing_samples_are_not_taken_for_blank_rows(tmp_path, width, lost):
    frame = pd.DataFrame(dict.fromkeys("xy"[:width], SIGNAL))
    frame.iloc[100 : 100 + lost] = np.nan
    frame.to_csv(tmp_path / "a.csv", index=False)
    with pytest.raises(InputError, match=f"{lost} missing.* sample 101"):
        load(tmp_path / "a.csv", channel="x")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"time,x\n", "no column of plain numbers"),
        (b"\n\n", "no column of plain numbers"),
        ("x\n0.5\n".encode("utf-16"), "UTF-8"),
        (b"0.5," * 20_000, "one sample per row"),
    ],
)
def test_a_file_that_is_not_a_table_is_refused(tmp_path, content, cause):
    (tmp_path / "a.csv").write_bytes(content)
    with pytest.raises(InputError, match=cause):
        load(tmp_path / "a.csv")
