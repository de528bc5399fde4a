"""Binary formats other than MATLAB's, and files that declare more data than they hold."""

import json
import struct
import sys
import tracemalloc
import zipfile

import h5py
import numpy as np
import pandas as pd
import pytest
from scipy.io import savemat, wavfile

from models.errors import InputError
from tests.models.binary_files import GAP, TIME, X, Y, assert_reads, cell, mat
from tests.models.samples import load, noise, start


def test_times_and_settings_as_text_or_durations(tmp_path):
    offsets = np.arange(X.size) * np.timedelta64(125, "us")
    stamps = (np.datetime64("2026-05-02") + offsets).astype(str)
    for others in ({"t": stamps}, {"dt": np.timedelta64(125, "us")}, {"about": '{"fs": 8000}'}):
        np.savez(tmp_path / "a.npz", x=X, **others)
        assert_reads(tmp_path / "a.npz", 8000)


def test_parquet_with_an_index_a_list_or_structs(tmp_path):
    pytest.importorskip("pyarrow")
    for frame in (pd.DataFrame({"x": X}, TIME), pd.DataFrame({"x": [X], "fs": 8000})):
        frame.to_parquet(tmp_path / "a.parquet")
        assert_reads(tmp_path / "a.parquet", 8000)
    pd.DataFrame({"imu": [{"x": x} for x in X], "current": Y}).to_parquet(tmp_path / "a.parquet")
    with pytest.raises(InputError, match="several channels"):
        load(tmp_path / "a.parquet")


@pytest.mark.parametrize("dtype", ["datetime64[ns]", "datetime64[us]", "timedelta64[us]"])
def test_numpy_times(tmp_path, dtype):
    def save(seconds):
        times = np.round(seconds * 1e6).astype(int).astype(dtype.replace("ns", "us")).astype(dtype)
        np.savez_compressed(tmp_path / "a.npz", x=X, when=times, about={"pickled": 1})
        np.save(tmp_path / "a.npy", np.rec.fromarrays([times, X], names="when,x"))
        return tmp_path / "a.npz", tmp_path / "a.npy"

    for path in save(TIME):
        assert_reads(path, 8000)
    for path in save(GAP):
        with pytest.raises(InputError, match="gap"):
            load(path)


@pytest.mark.parametrize("size", [0, 0x7FFFF000, 0xFFFFFFFF])
def test_a_wav_written_to_a_pipe(tmp_path, size):
    wavfile.write(tmp_path / "a.wav", 8000, np.round(X * 4096).astype("<i2"))
    content = bytearray((tmp_path / "a.wav").read_bytes())
    content[4:8] = content[40:44] = struct.pack("<I", size)
    (tmp_path / "a.wav").write_bytes(content + b"\1")
    assert_reads(tmp_path / "a.wav", 8000, X / 8)


def write_flac(path):
    pytest.importorskip("soundfile").write(path, np.c_[X, Y] / 8, 8000, "PCM_24")


def write_tdms(path):
    tdms = pytest.importorskip("nptdms")
    stated = {"wf_increment": 1 / 8000, "unit_string": "g"}
    with tdms.TdmsWriter(path) as writer:
        for half in np.split(np.c_[X, Y] / 8, 2):
            channels = zip("xy", half.T.copy(), strict=True)
            writer.write_segment([tdms.ChannelObject("Log", *c, stated) for c in channels])


def write_uff(path):
    pytest.importorskip("pyuff")
    lines = []
    for name, kind, values in (("x", 1, X), ("y", 1, Y), ("spectrum", 2, abs(X))):
        lines += ["    -1", "    58", name, *["NONE"] * 4]
        lines += [f"{kind:5}{0:10}{0:5}{0:10}" + f" {'NONE':10}{0:10}{0:4}" * 2]
        lines += [f"{2:10}{X.size:10}{1:10}{0:13.5E}{1 / 8000:13.5E}{0:13.5E}"]
        axes = [(16 + kind, "s"), (12, "g"), (0, "NONE"), (0, "NONE")]
        lines += [f"{code:10}{0:5}{0:5}{0:5} {'NONE':20} {unit:20}" for code, unit in axes]
        cells = [f"{value:13.5E}" for value in values / 8]
        lines += ["".join(cells[i : i + 6]) for i in range(0, len(cells), 6)] + ["    -1"]
    path.write_text("\n".join(lines) + "\n")


def write_xlsx(path):
    pytest.importorskip("openpyxl")
    with pd.ExcelWriter(path) as book:
        about = pd.DataFrame([["Operator", "A"], ["Sample rate (kHz)", 8]])
        about.to_excel(book, sheet_name="Info", header=False, index=False)
        table = pd.DataFrame({"x": X / 8, "y": Y / 8})
        table.to_excel(book, sheet_name="Data", index=False, startrow=2, startcol=1)


def write_parquet(path):
    pytest.importorskip("pyarrow")
    moments = pd.date_range("2024-01-02", periods=X.size, freq="125us", tz="UTC")
    pd.DataFrame({"x": X / 8, "y": Y / 8, "state": "on"}, moments).to_parquet(path)


EXTRAS = {
    "flac": (write_flac, "soundfile", "1"),
    "tdms": (write_tdms, "nptdms", "y"),
    "uff": (write_uff, "pyuff", "y"),
    "xlsx": (write_xlsx, "openpyxl", "y"),
    "parquet": (write_parquet, "pyarrow.parquet", "y"),
}


@pytest.mark.parametrize("suffix", EXTRAS)
def test_formats_that_need_an_optional_library(tmp_path, monkeypatch, suffix):
    write, library, channel = EXTRAS[suffix]
    write(path := tmp_path / f"a.{suffix}")
    assert_reads(path, 8000, Y / 8, channel=channel)
    with pytest.raises(InputError, match=r"several channels.*--channel: [^,]+, [^,]+$"):
        load(path)
    (tmp_path / "9f76bcf1").write_bytes(content := path.read_bytes())
    assert_reads(tmp_path / "9f76bcf1", 8000, Y / 8, channel=channel)
    path.write_bytes(content[:100])
    with pytest.raises(InputError, match=f"a.{suffix}: "):
        load(path, channel=channel)
    monkeypatch.setitem(sys.modules, library, None)
    monkeypatch.delitem(sys.modules, f"models.data.formats.{suffix.replace('xlsx', 'excel')}")
    with pytest.raises(InputError, match=r"fastgraph\[formats\]"):
        load(path)


def test_a_workbook_with_a_table_on_each_sheet(tmp_path):
    pytest.importorskip("openpyxl")
    with pd.ExcelWriter(tmp_path / "a.xlsx") as book:
        for name, time, values in (("DE", TIME, X), ("FE", 2 * TIME, Y)):
            pd.DataFrame({"time": time, "a": values}).to_excel(book, sheet_name=name, index=False)
    assert_reads(tmp_path / "a.xlsx", 4000, Y, channel="FE")
    with pytest.raises(InputError, match=r"--channel: DE.a \(1\), FE.a \(3\)$"):
        load(tmp_path / "a.xlsx")


def write_oversized(folder):
    """Write small files that declare about 24 GB each, and one with too many columns."""
    with h5py.File(folder / "hdf5.mat", "w", userblock_size=512) as file:
        file.create_dataset("x", (1, 3 * 10**9), "f8", chunks=(1, 1024))
    with h5py.File(folder / "many.mat", "w", userblock_size=512) as file:
        for name in "abcdefgh":
            file.create_dataset(name, (1, 4 * 10**8), "f8", chunks=(1, 1024))
    shape, huge = struct.pack("<4i", 5, 8, 1, 777), struct.pack("<4i", 5, 8, 30_000, 100_000)
    values = {"plain": X[:777], "nested": {"c": cell(*range(777))}, "text": {"c": "a" * 777}}
    for name, value in values.items():
        savemat(folder / f"{name}.mat", {"x": value})
        content = (folder / f"{name}.mat").read_bytes()
        (folder / f"{name}.mat").write_bytes(content.replace(shape, huge))
    with (folder / "cut.npy").open("wb") as file:
        header = {"descr": "<f8", "fortran_order": False, "shape": (3 * 10**9,)}
        np.lib.format.write_array_header_1_0(file, header)
    with zipfile.ZipFile(folder / "cut.npz", "w") as archive:
        archive.write(folder / "cut.npy", "x.npy")
    np.savetxt(folder / "wide.csv", noise(3000 * 20).reshape(20, -1), "%.2f", ",")
    return sorted(folder.iterdir())


@pytest.mark.skipif(sys.platform != "linux", reason="needs a limit on address space")
def test_oversized_files_are_refused_by_name_under_a_cap_on_memory(tmp_path):
    files = write_oversized(tmp_path)
    with h5py.File(tmp_path / "large.mat", "w", userblock_size=512) as file:
        file.create_dataset("x", (1, 5 * 10**8), "f8", chunks=(1, 1024))
    np.save(tmp_path / "good.npy", X)
    program = (
        "import resource, sys; resource.setrlimit(resource.RLIMIT_AS, (3 * 2**30,) * 2);"
        "from models.inspect import main; status = main(sys.argv[1:]);"
        "assert 'torch' not in sys.modules; sys.exit(status)"
    )
    process = start("-c", program, *files, tmp_path / "large.mat", tmp_path / "good.npy", "--json")
    output = process.communicate()[0]
    *refused, large, good = json.loads(output[output.index("[\n") :])
    for path, entry in zip(files, refused, strict=True):
        assert entry["error"].startswith(str(path))
        assert "the limit is" in entry["error"] or "declares" in entry["error"]
    assert "memory" in large["error"]
    assert (good["samples"], process.returncode) == (X.size, 1)


def test_unused_variables_are_not_loaded(tmp_path):
    variables = {"unused": np.zeros(2**21), "time": np.zeros(2**20), "x": X, "fs": 8000}
    np.savez_compressed(tmp_path / "a.npz", **variables)
    with h5py.File(tmp_path / "b.mat", "w", userblock_size=512) as file:
        file.update(variables)
    variables["struct"] = {"unused": variables["unused"]}
    for path in (mat(tmp_path, True, **variables), tmp_path / "a.npz", tmp_path / "b.mat"):
        assert_reads(path, 8000, channel="x")
        tracemalloc.start()
        load(path, channel="x")
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < 2**21
