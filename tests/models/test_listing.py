"""Tables of windows, labels from file names, unlabelled lists of files, and `inspect`."""

import json
from datetime import datetime

import numpy as np
import pandas as pd
import pytest
from scipy.io import savemat

from models.data.catalog import find_sources, list_sources
from models.data.flags import ReadingFlags
from models.data.recording import load_recording
from models.errors import InputError
from tests.models.samples import command, load, noise, vibration

WINDOWS = noise(12 * 256).reshape(12, 256)
FAULTS = ["healthy", "inner", "outer"] * 4
CODES = np.arange(12) % 3


def save(root, *names):
    for seed, name in enumerate(names):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        np.savetxt(root / name, noise(200, seed))


def frame(**others):
    return pd.DataFrame(WINDOWS, columns=[f"s{i}" for i in range(256)]).assign(**others)


TABLES = {
    "named.csv": lambda p: frame(label=FAULTS, load=2).to_csv(p),
    "numbered.csv": lambda p: pd.DataFrame(WINDOWS).assign(y=CODES).to_csv(p, index_label="id"),
    "first.csv": lambda p: pd.DataFrame(WINDOWS, pd.Index(FAULTS, name="kind")).to_csv(p, sep=";"),
    "bare.txt": lambda p: np.savetxt(p, np.c_[WINDOWS, CODES]),
    "bare-first.tsv": lambda p: np.savetxt(p, np.c_[CODES, WINDOWS], "%g", "\t"),
    "arrays.npz": lambda p: np.savez(p, X=WINDOWS, y=FAULTS),
    "arrays.mat": lambda p: savemat(p, {"data": WINDOWS, "labels": CODES}),
    "struct.mat": lambda p: savemat(p, {"set": {"data": WINDOWS, "label": CODES}}),
    "columns.mat": lambda p: savemat(p, {"data": WINDOWS.T, "labels": CODES}),
    "codes.csv": lambda p: frame(fault_id=CODES).to_csv(p, index=False),
    "wide.parquet": lambda p: frame(fault=FAULTS).to_parquet(p),
    "lists.parquet": lambda p: pd.DataFrame({"x": list(WINDOWS), "class": FAULTS}).to_parquet(p),
    "sheet.xlsx": lambda p: frame(Label=FAULTS).to_excel(p, index=False),
}


@pytest.mark.parametrize("name", TABLES)
def test_a_table_with_one_labelled_window_per_row(tmp_path, name):
    if name.endswith(("parquet", "xlsx")):
        pytest.importorskip("pyarrow" if name.endswith("parquet") else "openpyxl")
    TABLES[name](tmp_path / name)
    sources = find_sources(tmp_path / name).sources
    assert [source.fault for source in sources] in (FAULTS, [str(code) for code in CODES])
    signals = [load_recording(s, ReadingFlags(channel="3")).signal for s in sources]
    np.testing.assert_array_equal(signals, np.float32(WINDOWS))
    with pytest.raises(InputError, match="12 windows, one per row"):
        load(tmp_path / name, channel="3")


def test_rows_without_labels_are_windows_only_if_the_user_says_so(tmp_path):
    (tmp_path / "worn").mkdir()
    np.savetxt(path := tmp_path / "worn/a.csv", WINDOWS, delimiter=",")
    with pytest.raises(InputError, match="--rows windows"):
        load(path, channel="3")
    sources = find_sources(tmp_path, ReadingFlags(rows="windows")).sources
    assert [(source.fault, source.row) for source in sources] == [("worn", i) for i in range(12)]
    assert load(path, channel="3", rows="samples").signal.size == 12
    np.savetxt(path, vibration("outer", seconds=4)[: 300 * 128].reshape(300, 128), "%.3f")
    with pytest.raises(InputError, match="--rows windows"):
        load(path, channel="3")


def test_a_table_that_may_hold_windows_gets_an_error_or_a_note(tmp_path):
    pd.DataFrame(WINDOWS[:, :64]).assign(label=FAULTS).to_csv(tmp_path / "a.csv", index=False)
    with pytest.raises(InputError, match="--rows"):
        load(tmp_path / "a.csv", channel="3")
    np.save(tmp_path / "a.npy", noise(40 * 256).reshape(40, 256))
    assert "--rows windows" in load(tmp_path / "a.npy", channel="3").notes[0]


def test_the_label_column_may_be_named(tmp_path):
    frame(grade=CODES).to_csv(path := tmp_path / "a.csv", index=False)
    sources = find_sources(path, ReadingFlags(label_column="Grade")).sources
    assert [source.fault for source in sources] == [str(code) for code in CODES]


@pytest.mark.parametrize(
    ("pattern", "name"),
    [
        ("{fault}_{rpm}_*.mat", "N_800_1.MAT"),
        ("{fault}_{condition}_*", "deep/N_800_1.mat"),
        ("*-{fault}-{condition}", "rig-N-800.csv"),
        ("{fault}/{rpm}rpm*", "N/800rpm.2.csv"),
    ],
)
def test_labels_from_file_names(tmp_path, pattern, name):
    save(tmp_path, name, "other.csv")
    catalog = find_sources(tmp_path, ReadingFlags(name_pattern=pattern))
    (source,) = catalog.sources
    assert (source.fault, source.condition) == ("N", "800")
    assert source.rpm == (800 if "rpm" in pattern else None)
    assert catalog.notes[0].endswith("other.csv")


@pytest.mark.parametrize(
    ("pattern", "cause"),
    [("{falt}_*", "needs some of"), ("{fault}-*", "matches none of: N_8"), ("*_{rpm}", "{fault}")],
)
def test_a_faulty_name_pattern_is_refused(tmp_path, pattern, cause):
    save(tmp_path, "N_8.csv")
    with pytest.raises(InputError, match=cause):
        find_sources(tmp_path, ReadingFlags(name_pattern=pattern))


@pytest.mark.parametrize("states", [("health", "ball"), ("ball", "inner")])
def test_two_data_sets_in_one_repository_are_not_two_classes(tmp_path, states):
    save(tmp_path, *(f"gearbox/bearingset/{state}_20_0.csv" for state in states))
    (tmp_path / "dataset").mkdir()
    for name, number in (("normal_0_97", 97), ("B007_0_118", 118), ("other", 105)):
        savemat(tmp_path / f"dataset/{name}.mat", {f"X{number:03}_DE_time": noise(50)})
    catalog = find_sources(tmp_path)
    assert catalog.layout == "SEU" and "dataset/other.mat" in catalog.notes[0]
    assert [s.fault for s in find_sources(tmp_path / "dataset").sources] == ["ball", "normal"]
    (tmp_path / "gearbox/bearingset").rename(tmp_path / "gearbox/own")
    with pytest.raises(InputError, match="dataset: holds both healthy and faulty files of CWRU"):
        find_sources(tmp_path)


def test_healthy_recordings_alone_are_a_class(tmp_path):
    save(tmp_path, "Healthy/a.csv", "june/a.csv")
    for path in ("Healthy", "Healthy/a.csv"):
        assert [source.fault for source in find_sources(tmp_path / path).sources] == ["Healthy"]
    with pytest.raises(InputError, match="--healthy june"):
        find_sources(tmp_path / "june")


def test_files_folders_and_manifests_need_no_labels(tmp_path):
    save(tmp_path, "life/10.csv", "life/9.csv", "life/2004.02.12.10.32.39", "a.csv")
    (tmp_path / "life/Makefile").write_text("all: plots")
    (tmp_path / "list.csv").write_text("File;Operator\nlife/10.csv;A\na.csv;B")
    (tmp_path / "log.csv").write_text("File,run7.csv\nx\n0.5\n0.25")
    (tmp_path / "manifest.csv").write_text("path\na.csv")
    paths = [tmp_path / name for name in ("life", "list.csv", "log.csv", "manifest.csv")]
    catalog = list_sources(paths)
    names = ["9.csv", "10.csv", "2004.02.12.10.32.39", "10.csv", "a.csv", "log.csv", "manifest.csv"]
    assert [source.path.name for source in catalog.sources] == names
    assert catalog.notes[0].endswith("Makefile")
    with pytest.raises(InputError, match=r"manifest\.csv: found no header row"):
        load_recording(catalog.sources[-1])


@pytest.mark.parametrize(
    ("times", "first"),
    [
        (["2024-02-01 08:00", "2024-02-02"], datetime(2024, 2, 1, 8)),
        (["2024-02-01T09:00+01:00", "2024-02-02T09:00Z"], datetime(2024, 2, 1, 8)),
        (["01.02.2024 8:00", "02.02.2024 8:00"], datetime(2024, 2, 1, 8)),
        (["01/02/2024", "13/02/2024"], datetime(2024, 2, 1)),
        (["2/1/2024 8:00 PM", "2/13/2024"], datetime(2024, 2, 1, 20)),
        (["2024.02.01.08.00.00", "2024.02.01.08.10.00"], datetime(2024, 2, 1, 8)),
        (["0,5", "10"], 0.5),
        (["01/02/2024", "03/02/2024"], "day and month could swap"),
        (["2024-02-01", "7"], "'7' is not a date"),
    ],
)
def test_a_manifests_times_are_parsed_or_refused(tmp_path, times, first):
    (tmp_path / "manifest.csv").write_text("file;time\n" + "".join(f"a.csv;{t}\n" for t in times))
    source = list_sources([tmp_path]).sources[0]
    assert first in source.problem if isinstance(first, str) else source.time == first


def test_a_manifest_says_how_to_read_each_file(tmp_path):
    rows = "".join(f"{i / 10}:{x}\n" for i, x in enumerate(noise(200)))
    (tmp_path / "a.csv").write_text(f"1:2\nk:x\n{rows}")
    header = "file,fault,Separator,Skip rows,time_column,time_unit,unit\n"
    (tmp_path / "manifest.csv").write_text(header + "a.csv,ok,:,1,k,ms,g")
    loaded = load_recording(*find_sources(tmp_path).sources)
    assert (loaded.channel, loaded.sample_rate, loaded.unit) == ("x", 10_000, "g")
    (tmp_path / "manifest.csv").write_text(header + "a.csv,ok,:,1,k,weeks,g")
    with pytest.raises(InputError, match="line 2: time-unit must be one of"):
        find_sources(tmp_path)


def test_inspect(tmp_path, capsys):
    signal = noise(200)
    for name in "abcde":
        pd.DataFrame({"x (g)": signal + 5}).to_csv(tmp_path / f"{name}.csv", index=False)
    pd.DataFrame({"x": signal, "y": signal}).to_csv(tmp_path / "two.csv")
    TABLES["named.csv"](tmp_path / "windows.csv")
    assert command("inspect", tmp_path, tmp_path / "none.csv", "--json", "--sample-rate", 50) == 1
    first, *_, two, windows, none = json.loads(capsys.readouterr().out)
    assert first == {
        "file": str(tmp_path / "a.csv"),
        "channel": "x (g)",
        "channels": ["x (g)"],
        "samples": 200,
        "sample_rate": 50,
        "rms": pytest.approx(signal.std()),
        "unit": "g",
        "rpm": None,
        "notes": [],
    }
    assert two["channels"] == ["x", "y"] and "--channel" in two["error"]
    assert (windows["samples"], windows["labels"]) == (256, dict.fromkeys(FAULTS, 4))
    assert none["error"].endswith("none.csv: no such file")
    assert command("inspect", tmp_path, "--channel", "y") == 0
    output = capsys.readouterr()
    assert output.out.count("200 samples") == 6
    assert output.err.count("in place of 'y'") == 1 and "c.csv and 2 more" in output.err
