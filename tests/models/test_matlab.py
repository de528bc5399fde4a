"""MATLAB files of every version, in the layouts of several instruments."""

from uuid import uuid4

import h5py
import numpy as np
import pytest
from scipy.io import savemat
from scipy.sparse import csc_matrix

from models.errors import InputError
from tests.models.binary_files import GAP, TIME, X, Y, assert_reads, cell, mat
from tests.models.samples import load


def structs(*rows):
    return np.array([tuple(row.values()) for row in rows], [(key, object) for key in rows[0]])


def write_hdf5(group, name, value):
    """Write a value as MATLAB 7.3 does: axes reversed, cells and struct arrays as references."""

    def references(group, name, items):
        store = group.file.require_group("#refs#")
        found = [write_hdf5(store, uuid4().hex, item).ref for item in items.T.ravel()]
        found = np.array(found, h5py.ref_dtype).reshape(items.T.shape)
        return group.create_dataset(name, data=found)

    if isinstance(value, dict):
        node, kind = group.create_group(name), "struct"
        for key, field in value.items():
            write_hdf5(node, key, field)
    elif isinstance(value, str):
        letters = np.array([[ord(letter)] for letter in value] or [0, 0], "u2")
        node, kind = group.create_dataset(name, data=letters), "char"
        node.attrs.update({} if value else {"MATLAB_empty": 1})
    elif (value := np.atleast_2d(value)).dtype.names:
        node, kind = group.create_group(name), "struct"
        for key in value.dtype.names:
            references(node, key, value[key])
    elif value.dtype == object:
        node, kind = references(group, name, value), "cell"
    else:
        node, kind = group.create_dataset(name, data=value.T), "double"
    node.attrs["MATLAB_class"] = np.bytes_(kind)
    return node


@pytest.fixture(params=["5", "7.3"])
def save(request, tmp_path):
    """A function that writes variables to a .mat file. Tests run once per MATLAB version."""

    def save(**variables):
        if request.param == "5":
            return mat(tmp_path, True, **variables)
        with h5py.File(tmp_path / "a.mat", "w", userblock_size=512) as file:
            for name, value in variables.items():
                write_hdf5(file, name, value)
        return tmp_path / "a.mat"

    return save


def paderborn(time):
    """A struct in the layout of the Paderborn data set, with `time` as the vibration's clock."""
    rasters = {"Mech_4kHz": TIME[::2], "Temp_1Hz": np.arange(5.0), "HostService": time}
    series = [("speed", 1500 + Y[::2] / 10, "Mech_4kHz"), ("temp", np.ones(5), "Temp_1Hz")]
    series += [("force", Y[::2], "Mech_4kHz"), ("vibration_1", X, "HostService")]
    return {
        "X": structs(
            *({"Name": "", "Data": t, "Unit": "s", "Raster": r} for r, t in rasters.items())
        ),
        "Y": structs(*({"Name": n, "Data": x, "Unit": "", "Raster": r} for n, x, r in series)),
    }


def test_paderborn(save):
    path = save(N15_M07=paderborn(TIME))
    assert assert_reads(path, 8000, channel="vibration_1").rpm == 1500
    assert_reads(path, 4000, Y[::2], channel="force")
    with pytest.raises(InputError, match="gap"):
        load(save(N15_M07=paderborn(GAP)), channel="vibration_1")


def test_simcenter(save):
    def signal(values, increment, names):
        quantity = {"label": "g", "unit_transformation": {"factor": 1 / 9.80665, "offset": 0}}
        return {
            "x_values": {"start_value": 0, "increment": increment, "quantity": {"label": "s"}},
            "y_values": {"values": values, "quantity": quantity},
            "function_record": {"name": names},
        }

    first, second = signal(np.c_[X, Y], 1 / 25600, cell("P1", "P2")), signal(Y, 1e-3, "Mic")
    path = save(Signal_0=first, Signal_1=second)
    assert assert_reads(path, 25_600, channel="P1").unit == "m/s^2"
    assert_reads(path, 25_600, Y, channel="1")
    assert_reads(path, 1000, Y, channel="Mic")


def test_dewesoft(save):
    variables = {"Data1_AI_1": X, "Data1_time_AI_1": TIME, "Sample_rate": 8000}
    path = save(**variables, Data1_AI_2=Y, Data1_time_AI_2=TIME * 80)
    assert_reads(path, 8000, channel="AI_1")
    assert_reads(path, 100, Y, channel="AI_2")


@pytest.mark.parametrize(
    "layout",
    [
        lambda t: {"simout": X, "tout": t},
        lambda t: {"out": {"time": t, "signals": {"values": X, "dimensions": 1, "label": ""}}},
        lambda t: {"x": X, "timeVec": t},
    ],
)
def test_simulink(save, layout):
    assert_reads(save(**layout(TIME)), 8000)
    with pytest.raises(InputError, match="gap"):
        load(save(**layout(GAP)))


@pytest.mark.parametrize(
    "hidden",
    [
        cell("name", {"x": X}),
        cell(cell(1, {"inner": cell({"x": X}, 2)}), "name"),
        structs({"x": X, "n": 1}, {"x": 0, "n": 2}),
        X.reshape(2, 5, 100),
        X + 1j,
    ],
)
def test_a_nested_or_unreadable_signal_still_counts_as_a_channel(save, hidden):
    with pytest.raises(InputError, match=r"--channel: c\S* \(0\), tacho \(1\)$"):
        load(save(c=hidden, tacho=Y))


def test_each_struct_has_its_own_rate(save):
    path = save(a={"x": X, "fs": 8000}, b={"y": Y, "dt": 1e-3 / 4, "unit": "g"})
    assert_reads(path, 8000, channel="x")
    assert assert_reads(path, 4000, Y, channel="y").unit == "g"


def test_a_struct_does_not_use_another_structs_time_vector(save):
    path = save(a={"t": TIME, "x": X}, b={"y": Y})
    assert_reads(path, 8000, channel="x")
    assert_reads(path, None, Y, channel="y")


@pytest.mark.parametrize("fs", [24.93, 30, 166.7])
def test_fs_may_be_the_shafts_frequency(save, fs):
    path = save(x=X, fs=fs)
    assert "--sample-rate" in assert_reads(path, None).notes[0]
    assert_reads(path, 51_200, sample_rate=51_200)
    assert_reads(save(x=X, fs=fs, SampleRate=51_200), 51_200)
    assert_reads(save(x=X, fs=fs, t=TIME), 8000)


def test_an_array_of_named_channels(save):
    path = save(
        ch=structs({"name": "tacho", "x": Y, "fs": 1000}, {"name": "DE", "x": X, "fs": 8000})
    )
    for channel in ("DE", "ch.1.x"):
        assert assert_reads(path, 8000, channel=channel).channel == "DE"


@pytest.mark.parametrize(
    ("variables", "rate"),
    [
        ({"x": X, "head": {"SampFreq": "8000"}}, 8000),
        ({"x": X, "fs": [8000, 8000]}, 8000),
        ({"x": X, "Tinterval": 1 / 8000}, 8000),
        ({"x": X, "fs_x": 8000, "tach": Y, "fs_tach": 1000}, 8000),
        ({"x": X, "fs": 8000, "tach": Y, "tach_sample_rate": 1000}, 8000),
        ({"a": {"x": X}, "b": {"y": Y, "fs": 1000}}, None),
        ({"x": X, "t": np.arange(X.size + 1) / 8000}, 8000),
        ({"s": {"time": TIME / 60, "time_unit": "min", "x": X}}, 8000),
        ({"Acc": {"x": X}, "Time": {"Data": TIME * 1e3, "Unit": "ms"}}, 8000),
    ],
)
def test_the_rate_that_belongs_to_the_signal_is_chosen(save, variables, rate):
    assert_reads(save(**variables), rate, channel="x")


def test_one_sample_per_cell_or_struct(save):
    assert_reads(save(c=cell(*X[:40])), None, X[:40])
    assert_reads(save(log=structs(*({"t": TIME[i], "x": X[i]} for i in range(40)))), 8000, X[:40])


def test_cells_are_numbered_alike_in_every_version(save):
    assert_reads(save(c=np.array([cell(Y, Y), cell(X, Y)])), None, channel="c.2")


def test_a_sparse_signal_still_counts_as_a_channel(tmp_path):
    with pytest.raises(InputError, match="several channels"):
        load(mat(tmp_path, x=csc_matrix(X), tacho=Y))


def test_matlab_4(tmp_path):
    savemat(tmp_path / "a.mat", {"x": X, "fs": 8000}, format="4")
    assert_reads(tmp_path / "a.mat", 8000)


@pytest.mark.parametrize("name", ["175.mat", "today.mat", "217.mat"])
def test_a_cwru_file_that_holds_two_recordings(tmp_path, name):
    savemat(tmp_path / name, {"X175_DE_time": X, "X217_DE_time": Y, "X175RPM": 1772})
    assert assert_reads(tmp_path / name, 48_000, sample_rate=48_000).rpm == 1772
    assert_reads(tmp_path / name, 48_000, Y, channel="X217_DE_time", sample_rate=48_000)
    savemat(tmp_path / "two.mat", {"X105_DE_time": X, "X118_DE_time": Y})
    with pytest.raises(InputError, match="several channels"):
        load(tmp_path / "two.mat")
