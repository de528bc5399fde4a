"""A run reads the same sensors in later files as it did in training."""

import json

import pandas as pd
import pytest
from scipy.io import savemat

from models.diagnosis.reading import trained_channel
from models.errors import InputError
from tests.models.samples import RATE, command, load, noise, vibration

DATA = noise(3 * 300).reshape(-1, 3)


def table(path, header):
    pd.DataFrame(DATA).to_csv(path, header=header.split(",") if header else False, index=False)
    return path


@pytest.mark.parametrize(
    ("headers", "asked_for", "remembered"),
    [
        (["x,y,z", "x,y,z"], "1", "y"),
        (["x,y,z", "x,y,z"], "2,1", "z,y"),
        (["x,y,z", "y,x,z"], "y", "y"),
        (["Acc x,Acc y,Acc z"], "y", "y"),
        (["x,torque,z"], "1", "torque"),
        # No name finds the channel in every file, so the number stays.
        (["", ""], "1", "1"),
        (["x,y,z", ""], "1", "1"),
        (["x,y,z", "a,b,c"], "1", "1"),
        (["a,A,b"], "1", "1"),
        (["a,a,b"], "1,2", "1,2"),
    ],
)
def test_what_a_run_remembers_finds_the_same_channels(tmp_path, headers, asked_for, remembered):
    paths = [table(tmp_path / f"{i}.csv", header) for i, header in enumerate(headers)]
    recordings = [load(path, channel=asked_for) for path in paths]
    assert trained_channel(recordings, asked_for) == remembered
    for path, recording in zip(paths, recordings, strict=True):
        assert load(path, trained_channel=remembered).digest == recording.digest


@pytest.mark.parametrize("asked_for", ["1", "0,1"])
def test_training_files_with_their_columns_in_different_orders_are_refused(tmp_path, asked_for):
    paths = table(tmp_path / "a.csv", "x,y,z"), table(tmp_path / "b.csv", "x,z,y")
    with pytest.raises(InputError, match=r"b\.csv: --channel reads .*z here, but .*y in"):
        trained_channel([load(path, channel=asked_for) for path in paths], asked_for)


def test_a_cwru_sensor_is_remembered_without_the_files_number(tmp_path):
    def cwru(number, *sensors):
        variables = {f"X{number:03}_{name}_time": noise(seed=i) for i, name in enumerate(sensors)}
        savemat(tmp_path / f"{number}.mat", variables)
        return tmp_path / f"{number}.mat"

    remembered = trained_channel([load(cwru(105, "DE", "FE", "BA"), channel="2")], "2")
    assert load(cwru(118, "BA", "DE"), trained_channel=remembered).channel == "X118_BA_time"
    with pytest.raises(InputError, match="no channel 'BA'"):
        load(cwru(97, "DE", "FE"), trained_channel=remembered)


def test_one_channel_given_by_number_is_found_by_name_later(tmp_path, capsys):
    def save(path, names):
        signals = {"x": vibration("outer"), "y": vibration("healthy"), "z": vibration("inner")}
        pd.DataFrame(signals)[names].to_csv(path, index=False)
        return path

    data, run = save(tmp_path / "healthy.csv", ["x", "y"]), tmp_path / "run"
    assert (
        command("train", "--data", data, "--channel", 1, "--sample-rate", RATE, "--out", run) == 0
    )
    files = save(tmp_path / "swapped.csv", ["y", "x"]), save(tmp_path / "other.csv", ["x", "z"])
    capsys.readouterr()
    assert command("predict", run, *files, "--json") == 1
    swapped, other = json.loads(capsys.readouterr().out)
    assert (swapped["channel"], swapped["fault"]) == ("y", "healthy")
    assert "no channel 'y'" in other["error"]
