"""Manifests, class folders, and public data sets generated in their own layouts."""

import unicodedata

import numpy as np
import pytest
from scipy.io import savemat

from models.data.catalog import find_sources
from models.data.recording import load_recording
from models.data.source import Source
from models.errors import InputError
from tests.models.samples import load, noise

MANIFEST = "file,fault,severity,sample_rate\nsub/é.npy,défaut,007,12000\nb.npy,NA,,25600\n"
DATA = noise(8 * 300).reshape(-1, 8)


def touch(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text("1")


def labels_in(root):
    sources = find_sources(root).sources
    return {s.path.name: (s.fault, s.severity, s.condition) for s in sources}


def rows(values, separator, end=""):
    return "".join(separator.join(map(str, row)) + f"{end}\n" for row in values)


@pytest.mark.parametrize(
    "text",
    [
        MANIFEST,
        "\ufeff" + MANIFEST.replace("\n", "\r\n"),
        MANIFEST.replace(",", ";").replace("12000", "12000,0"),
        MANIFEST.replace(",", "\t").replace("12000", "12 000"),
        MANIFEST.replace(",", ", ").replace("/", "\\"),
        'Pump "A, file list\n\n' + MANIFEST.replace("\n", ",,\n,,,\n\n"),
        MANIFEST.replace("file,fault", "File,FAULT").replace("sample_rate", "Sample rate (Hz)"),
        unicodedata.normalize("NFD", MANIFEST),
    ],
)
def test_manifests_as_people_save_them(tmp_path, text):
    touch(tmp_path, "sub/é.npy")
    (tmp_path / "list.CSV").write_bytes(text.encode())
    assert find_sources(tmp_path / "list.CSV").sources == [
        Source(tmp_path / "sub/é.npy", "défaut", "007", sample_rate=12000),
        Source(tmp_path / "b.npy", "NA", sample_rate=25600),
    ]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"path,label\na,b", "columns file and fault"),
        (b"file,fault\n", "no recordings"),
        (b"file,fault,Fault\na,b,c", "more than one column called fault"),
        (b"file,fault\na,b\n\nc,", "line 4 has no fault"),
        (b"file,fault\na,b,c", "line 2 has more cells"),
        (b'file,fault\na,"b\nc,d\n', "unclosed quote"),
        (b"file;fault;rpm\na;b;1.750", "thousands separator"),
        (b"file,fault,rpm\na,b,fast", "positive number"),
        ("file,fault\na,défaut".encode("cp1252"), "UTF-8"),
    ],
)
def test_a_faulty_manifest_is_refused_with_the_cause(tmp_path, content, cause):
    (tmp_path / "m.csv").write_bytes(content)
    with pytest.raises(InputError, match=f"m.csv: .*{cause}"):
        find_sources(tmp_path / "m.csv")


def test_spellings_of_one_label_are_merged_with_a_note(tmp_path):
    (tmp_path / "manifest.csv").write_text("file,fault,severty\na,Inner,1\nb,inner,2")
    catalog = find_sources(tmp_path)
    assert [source.fault for source in catalog.sources] == ["Inner", "Inner"]
    assert "severty" in catalog.notes[0] and "'inner' as 'Inner'" in catalog.notes[1]


def test_files_skipped_in_class_folders_are_named(tmp_path):
    touch(tmp_path, "good/100.MAT", "bad/day1/105.mat", "bad/photo.jpg", "bad/README.txt")
    touch(tmp_path, "loose.csv", "bad/._x.csv", "__MACOSX/good/a.csv")
    assert labels_in(tmp_path) == {"100.MAT": ("good", "", ""), "105.mat": ("bad", "", "")}
    (note,) = find_sources(tmp_path).notes
    assert note.endswith("bad/README.txt, bad/photo.jpg, loose.csv")
    touch(tmp_path, "runs/first/options.json", "worn/a.pdf")
    with pytest.raises(InputError, match="worn: this class folder has no recordings"):
        find_sources(tmp_path)


def test_cwru(tmp_path):
    savemat(
        tmp_path / "99.mat",
        {
            f"X0{n}_{end}_time": noise(seed=[n, ord(end[0])])
            for n in (98, 99)
            for end in ("DE", "FE")
        },
    )
    savemat(tmp_path / "109.mat", {"X109_DE_time": noise()})
    touch(tmp_path, "237.mat")
    assert labels_in(tmp_path) == {
        "99.mat": ("normal", "", "2"),
        "237.mat": ("outer", "0.021", "3"),
    }
    assert "109.mat" in find_sources(tmp_path).notes[0]
    renamed = (tmp_path / "99.mat").rename(tmp_path / "today.mat")
    assert (load(renamed).channel, load(renamed).sample_rate) == ("X099_DE_time", 48000)
    assert load(renamed, channel="FE").channel == "X099_FE_time"
    with pytest.raises(InputError, match="--sample-rate"):
        load(tmp_path / "109.mat", assumed_rate=12000)


def test_a_users_numbered_files_do_not_get_cwru_labels(tmp_path):
    (tmp_path / "worn").mkdir()
    savemat(tmp_path / "worn/105.mat", {"x": noise()})
    assert labels_in(tmp_path) == {"105.mat": ("worn", "", "")}
    with pytest.raises(InputError, match="no class folders"):
        find_sources(tmp_path / "worn")
    with pytest.raises(InputError, match="is one recording"):
        find_sources(tmp_path / "worn/105.mat")


@pytest.mark.parametrize(
    ("folders", "faults"),
    [
        (["good", "bad", "bad"], ["good", "bad", "bad"]),
        (["1 - Baseline", "4 - Inner", "3 - Outer"], ["baseline", "inner", "outer"]),
    ],
)
def test_class_folders_overrule_a_data_sets_labels(tmp_path, folders, faults):
    names = ["baseline_1.mat", "InnerRaceFault_vload_1.mat", "OuterRaceFault_vload_1.mat"]
    touch(tmp_path, *map("{}/{}".format, folders, names))
    found = labels_in(tmp_path)
    assert [found[name][0] for name in names] == faults
    assert found[names[1]][2] == "vload_1"


def assert_default_channel(root, expected, rate, rpm):
    for source in find_sources(root).sources:
        loaded = load_recording(source)
        np.testing.assert_array_equal(loaded.signal, np.float32(expected))
        assert (loaded.sample_rate, loaded.rpm) == (rate, rpm)


def test_seu(tmp_path):
    names = ["bearingset/ball_20_0.csv", "bearingset/health_20_0.csv", "gearset/Health_20_0.csv"]
    touch(tmp_path, *names)
    for name, separator in zip(names, ",\t\t", strict=True):
        top = [
            ["Title:", "wrong °"],
            [""] * 9,
            ["Rows", "in", "all", 99],
            ["Gain", *[1] * 8],
            ["Data"],
        ]
        text = rows(top, separator) + rows(DATA, separator, separator)
        (tmp_path / name).write_bytes(text.encode("cp1252"))
    assert [fault for fault, *_ in labels_in(tmp_path).values()] == [
        "ball",
        "bearing health",
        "gear health",
    ]
    assert_default_channel(tmp_path, DATA[:, 1], 5120, 1200)


def test_hustbearing(tmp_path):
    values = np.c_[np.arange(len(DATA)) % 128 / 25600, DATA[:, :4]]
    for name in ("0.5X_I_25Hz.xls", "O_25Hz.xls", "H_25hz.xls"):
        (tmp_path / name).write_text("Title:\n" + "Blocks\t8\n\n" * 10 + rows(values, "\t"))
    assert_default_channel(tmp_path, DATA[:, 1], 25600, 1500)
    touch(tmp_path, "C_VS_0_40_0Hz.xls")
    assert labels_in(tmp_path) == {
        "0.5X_I_25Hz.xls": ("inner", "medium", "25"),
        "O_25Hz.xls": ("outer", "severe", "25"),
        "H_25hz.xls": ("healthy", "", "25"),
        "C_VS_0_40_0Hz.xls": ("combination", "severe", "VS_0_40_0"),
    }


def test_mcc5(tmp_path):
    axes = [f"{place}_vibration_{axis}" for place in ("motor", "gearbox") for axis in "xyz"]
    expected = [
        ("health", "", "speed_circulation_10Nm-2000rpm"),
        ("teeth_break_and_bearing_inner", "H", "torque_circulation_2000rpm_20Nm"),
    ]
    for labels in expected:
        name = "_".join(filter(None, labels)) + ".csv"
        touch(tmp_path, f"__MACOSX/{name}", f"{labels[0]}/{name}")
        (tmp_path / labels[0] / name).write_text(rows([["speed", "torque", *axes], *DATA], ","))
    assert list(labels_in(tmp_path).values()) == expected
    assert_default_channel(tmp_path, DATA[:, 5], 12800, 2000)
