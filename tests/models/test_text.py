"""Text files as people save them."""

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
    newline=st.sampled_from(["\n", "\r\n", "\r"]),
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
    [("Sample rate;12000;;", 12000), ("# Fs = 25,6 kHz", 25600), ("Sampling rate: 12,800", None)],
)
def test_a_rate_in_the_title(tmp_path, title, rate):
    np.savetxt(tmp_path / "a.txt", SIGNAL, header=title, comments="")
    assert assert_signal(tmp_path / "a.txt").sample_rate == rate


@pytest.mark.parametrize("form", ["%Y-%m-%d %H:%M:%S.%f", "%H:%M:%S,%f"])
def test_timestamps_give_the_rate_and_text_columns_are_ignored(tmp_path, form):
    moments = pd.date_range("2024-05-01", periods=SIGNAL.size, freq="250us").strftime(form)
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
    rows = [f"{a}\t{5000 + 100 * a:,.2f}" for a in SIGNAL]
    (tmp_path / "a.tsv").write_text("\n".join(["x\ty", *rows]))
    with pytest.raises(InputError, match=r"row 1 of column y is '5,012\.57', not a plain number"):
        load(tmp_path / "a.tsv", channel="y")


def test_a_damaged_first_row_is_not_taken_for_a_title(tmp_path):
    rows = [f"{a},{a}" for a in SIGNAL]
    (tmp_path / "a.csv").write_text("x,y\n~" + "\n".join(rows))
    assert_signal(tmp_path / "a.csv", channel="y")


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
def test_files_that_are_no_table(tmp_path, content, cause):
    (tmp_path / "a.csv").write_bytes(content)
    with pytest.raises(InputError, match=cause):
        load(tmp_path / "a.csv")
