"""`experiment`: which runs it makes and shares, what it refuses, and what its tables say."""

import csv
import json
import re
import shutil
import signal
import statistics
from pathlib import Path

import pytest
import torch
from filelock import FileLock
from torch.utils.flop_counter import FlopCounterMode

import fastgraph as fg
from models.data.source import Source
from models.diagnosis import load_model
from models.experiments import folder, runner
from models.experiments.flags import EXPERIMENTS, Flags
from models.experiments.plan import Plan, make_plan
from models.experiments.results import Outcome, Results
from models.networks import NETWORKS
from models.networks.recipe import MTAGCN_RECIPES
from models.reports.experiment_text import as_csv
from models.training import run as training
from models.training.finish import score_test
from models.training.options import Options
from models.training.prepare import prepare
from models.training.trainer import Trainer
from tests.models.samples import HEALTHY, INNER, OUTER, QUICK, ROOT, command, write_rig

SMALL = ["--epochs", 1, *QUICK]


@pytest.fixture(scope="module", autouse=True)
def skip_the_runs_own_reports():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("models.training.finish.run_page", lambda *_: "a page")
        yield


def experiment(name, data, out, *flags, models=("mtcnn",), seeds=1):
    arguments = ["--data", data, "--out", out, "--models", *models, "--seeds", seeds]
    return command("experiment", name, *arguments, *SMALL, *flags)


def rows(path):
    return list(csv.DictReader(path.read_text("utf-8").splitlines()))


def metrics(out, run):
    return json.loads((out / "runs" / run / "metrics.json").read_text())


def files(out):
    return {p.relative_to(out): p.read_bytes() for p in out.rglob("*.*") if p.is_file()}


@pytest.fixture(scope="module")
def compared(rig, tmp_path_factory):
    out = tmp_path_factory.mktemp("experiments")
    assert experiment("mtagcn-comparison", rig, out, seeds=2) == 0
    return out


@pytest.fixture
def out(compared, tmp_path):
    return shutil.copytree(compared, tmp_path / "out")


@pytest.fixture
def work(monkeypatch):
    """A list that gets the name of each slow function when it is called."""
    done = []

    def note(owner, name):
        step = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *a, **k: done.append(name) or step(*a, **k))

    note(Trainer, "train_epoch")
    for name in ("fit_linear", "map_of_test", "load_classifier", "read_data"):
        note(runner, name)
    return done


def test_a_comparison_reports_each_models_mean_and_spread(compared, rig):
    network, linear = rows(compared / "mtagcn-comparison.csv")
    records = [metrics(compared, f"mtcnn-seed{seed}") for seed in (0, 1)]
    aucs = [record["test"]["fault"]["auc"] for record in records]
    assert float(network["fault_auc"]) == pytest.approx(statistics.mean(aucs), abs=1e-5)
    assert float(network["fault_auc_sd"]) == pytest.approx(statistics.stdev(aucs), abs=1e-5)
    assert int(network["parameters"]) == records[0]["parameters"]
    assert network["context_samples"] == "256" and int(network["flops"]) > 0
    assert linear["model"] == "linear" and float(linear["accuracy"]) > 0.9
    assert {row["windows"] for row in rows(compared / "mtagcn-comparison.runs.csv")} == {"45"}
    assert "same recording, later" in (compared / "mtagcn-comparison.md").read_text("utf-8")
    assert load_model(compared / "runs/mtcnn-seed1").name == "mtcnn"


def test_the_linear_baseline_reads_signals_in_tiny_units(rig):
    data = prepare(Options(data=str(rig), window=256), MTAGCN_RECIPES["default"])
    for recording in data.recordings:
        recording.replace_signal(recording.signal * 1e-11)
    scores = score_test(runner.fit_linear(Options(), data), data.split)
    assert scores["test"]["joint"]["accuracy"] > 0.9


def test_the_page_links_to_no_other_file_and_escapes_labels(compared):
    page = (compared / "mtagcn-comparison.html").read_text("utf-8")
    links = re.findall(r'<[^>]* (?:src|href)="([^"]*)"', page)
    assert len(links) == 4 and all(link.startswith("data:") for link in links)
    assert INNER in page and "<script" not in page
    matrix = page.split("<caption>linear</caption>")[1].split("</table>")[0]
    assert sum(map(int, re.findall(r">(\d+)</td>", matrix))) == 2 * 45


def test_an_experiment_reuses_the_runs_of_another(out, rig, work):
    assert experiment("noise", rig, out, seeds=2) == 0
    assert work == ["read_data", *["load_classifier", "fit_linear"] * 2]
    sweep = {row["test"]: row for row in rows(out / "noise.csv") if row["model"] == "linear"}
    assert float(sweep["SNR -8 dB"]["accuracy"]) < float(sweep["clean"]["accuracy"])
    assert sweep["overall"]["accuracy"] == sweep["clean"]["accuracy"]
    work.clear()
    assert experiment("noise", rig, out, "--snr", 0, -4, seeds=3) == 0
    assert work == ["read_data", "train_epoch", "load_classifier", "fit_linear"]


def test_a_stopped_experiment_continues_where_it_stopped(compared, out, rig, work, monkeypatch):
    draw = Trainer._draw
    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "_draw", lambda *a: signal.raise_signal(signal.SIGINT) or draw(*a))
        shutil.rmtree(out / "runs/mtcnn-seed1")
        assert experiment("mtagcn-comparison", rig, out, seeds=2) == 130
    assert not metrics(out, "mtcnn-seed1")["complete"]
    table, model = Path("mtagcn-comparison.md"), Path("runs/mtcnn-seed1/model.safetensors")
    assert files(out)[table] == files(compared)[table]
    work.clear()
    assert experiment("mtagcn-comparison", rig, out, seeds=2) == 0
    assert work == ["read_data", "train_epoch"]
    assert files(out)[model] == files(compared)[model]


def test_a_folder_with_other_runs_or_files_is_refused_and_left_unchanged(
    out, rig, tmp_path, capsys
):
    (out / "loads.md").write_text("my notes")
    shutil.copytree(out / "runs/mtcnn-seed0", out / "runs/mtcnn-seed2")
    before, other = files(out), write_rig(tmp_path / "other", seed=1)
    for arguments, status, message in [
        (["noise", rig, out, "--epochs", 2], 2, "holds runs made with --epochs 1"),
        (["noise", other, out], 1, "holds runs made on other data"),
        (["noise", rig, out, "--seed", 2], 2, "mtcnn-seed2 was made with --seed 0"),
        (["loads", rig, out], 1, "loads.md: was not written by this experiment"),
        (["noise", rig, out / "runs"], 1, "is not empty"),
        (["noise", rig, out / "loads.md"], 1, "is a file"),
        (["noise", rig, out, "--conditions", 7], 1, "name one condition of 0, 1, 2"),
        (["parts", rig, out], 1, "no part is given"),
    ]:
        assert experiment(*arguments) == status
        assert message in capsys.readouterr().err
    assert files(out) == before


def test_a_failed_run_is_reported_and_the_other_results_are_kept(out, rig, monkeypatch):
    record = metrics(out, "mtcnn-seed1") | {"fingerprint": "of other data"}
    (out / "runs/mtcnn-seed1/metrics.json").write_text(json.dumps(record))
    monkeypatch.setattr(training, "_new_model", lambda *_: 1 / 0)
    assert experiment("mtagcn-ablation", rig, out, models=["M1", "mtcnn"], seeds=2) == 1
    found = {row["model"]: row["n"] for row in rows(out / "mtagcn-ablation.csv")}
    assert found == {"mtcnn": "1", "linear": "2"}
    text = (out / "mtagcn-ablation.md").read_text("utf-8")
    assert "m1-seed0 failed: ZeroDivisionError" in text and "| m1 | failed |" in text
    assert "mtcnn-seed1 was made on other data" in text


def test_a_run_that_another_process_has_locked_is_left_until_last(out, rig, monkeypatch):
    steps, held = [], FileLock(out / folder.LOCKS / "mtcnn-seed0")

    def step(number, total, name):
        steps.append(name)
        held.release()

    monkeypatch.setattr("models.reports.terminal.show_step", step)
    with held:
        assert experiment("mtagcn-comparison", rig, out) == 0
    assert steps == ["linear-seed0", "mtcnn-seed0"]


def test_loads_trains_once_per_condition_and_notes_a_class_that_only_one_has(tmp_path):
    data = write_rig(tmp_path / "rig")
    lines = data.read_text("utf-8").splitlines()
    text = "\n".join(line for line in lines if not re.match(r"healthy[12]", line))
    data.write_text(text.replace(",2,1800", ",=2|*,1800"), "utf-8")
    out = tmp_path / "out"
    assert experiment("loads", data, out) == 0
    assert len(list((out / "runs").iterdir())) == 3
    assert set(load_model(out / "runs/mtcnn-from-0-seed0").labels.names["fault"]) == {INNER, OUTER}
    pairs = [row for row in rows(out / "loads.runs.csv") if row["model"] == "mtcnn"]
    assert [row["test"] for row in pairs][::2] == ["0 → 1", "1 → 0", "'=2|* → 0"]
    assert [row["windows"] for row in pairs] == ["46"] * 6
    text = (out / "loads.md").read_text("utf-8")
    assert f"the class {HEALTHY} is left out, as only the condition 0 has it" in text
    assert "Mean of 6 pairs" in text and r"| \=2\|\* → 0 |" in text

    assert command("train", "--out", out / "runs/mtcnn-from-1-seed0", "--resume") == 0


def test_cross_validation_on_the_simulator_says_so(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    flags = ["--model", "mtcnn", "--folds", 3, "--conditions", "1800rpm", "--epochs", 1]
    flags += ["--faults", "healthy", "ball", "--window", 1024, "--device", "cpu"]
    assert command("experiment", "cross-validation", *flags) == 0
    results = list(Path("runs/experiments-synthetic").glob("cross-validation*"))
    assert len(results) == 4 and "synthetic" in capsys.readouterr().out
    assert all("synthetic" in path.read_text("utf-8") for path in results)
    (runs,) = (rows(path) for path in results if path.name.endswith(".runs.csv"))
    assert sum(int(row["windows"]) for row in runs if row["model"] == "mtcnn") == 3 * 46


def sources(**labels):
    """Sources from columns of labels, such as `fault="aab", part="123"`."""
    cells = zip(*labels.values(), strict=True)
    return [Source(Path("file"), **dict(zip(labels, cell, strict=True))) for cell in cells]


def test_each_part_is_held_out_if_another_has_its_fault():
    sized = sources(fault=["ok", *"aabb"], part=["ok", "7", "14", "7", "21"])
    plan = make_plan(Flags(name="parts", models=("gcn",), seeds=1), sized)
    assert [job.options.test_on for job in plan.jobs] == [("7",), ("14",), ("21",)]
    assert plan.notes == ["never held out, as no other part has their fault: ok"]


def test_a_condition_with_one_class_is_only_tested():
    plan = make_plan(Flags(name="loads"), sources(fault="ababa", condition="00112"))
    assert plan.cases == ["0", "1"] and plan.jobs[0].options.test_on == ("1", "2")
    assert "the condition 2 lacks b, and so do its pairs" in plan.notes


def test_runs_have_safe_and_distinct_names():
    speeds = sources(fault="aaaaa", condition=["../x", "../y", "65", "x" * 300, "高"])
    flags = Flags(name="mtagcn-ablation", per_condition=True, nodes="channels")
    jobs = {job.name: job.options for job in make_plan(flags, speeds).jobs}
    assert len(jobs) == 5 * 3 * 3 and all(re.fullmatch(r"[\w.-]{1,60}", n, re.A) for n in jobs)
    assert jobs["m1-at-65-seed0"].nodes == "time" and jobs["m2-at-65-seed0"].nodes == "channels"
    alone = make_plan(Flags(name="noise", conditions=("65Hz",), nodes="channels"), speeds[2:3])
    assert alone.jobs[0].options == jobs[alone.jobs[0].name]


@pytest.mark.parametrize(("name", "means"), [("parts", [0.3]), ("cross-validation", [0.2, 0.4])])
def test_a_seed_that_lacks_a_run_is_left_out_of_the_mean(name, means, monkeypatch):
    monkeypatch.setattr("models.experiments.results.figures", dict)
    results = Results(Flags(name=name), Plan(name, "", ["a", "b"]))
    for seed, case, accuracy in [(0, "a", 0.2), (0, "b", 0.4), (1, "a", 0.9)]:
        results.outcomes.append(Outcome("gcn", seed, case, "", {"test": {"x": accuracy}}, {}))
    assert [sample["x"] for sample in results.overall("gcn")] == pytest.approx(means)


def test_csv_cells_are_never_formulas():
    cells = ["=1", "+1", "-1", "@A", " =1", "\t=1", -1.5]
    written = [row[0] for row in csv.reader(as_csv([{"x": c} for c in cells]).splitlines())]
    assert written[1:] == ["'=1", "'+1", "'-1", "'@A", "' =1", "\\t=1", "-1.5"]


@pytest.mark.skipif(fg.backend("cpu") == "reference", reason="it has no primitives to count")
def test_flops_include_the_work_of_our_own_kernels():
    def flops(function, *arguments, **keywords):
        with FlopCounterMode(display=False) as counter, torch.inference_mode():
            function(*arguments, **keywords)
        return counter.get_total_flops()

    x, nodes = torch.randn(600, 64), torch.arange(600)
    ring = fg.Graph(torch.stack([nodes, nodes.roll(1)]))
    assert flops(fg.nn.Linear(64, 32), x) == 2 * 600 * 64 * 32
    assert flops(fg.topk_neighbors, x.view(3, 200, 64), 5, "dot") == 2 * 3 * 200 * 200 * 64
    batch = (nodes >= 100).long()
    assert flops(fg.topk_neighbors, x, 5, "dot", batch) == 2 * (100**2 + 500**2) * 64
    assert flops(fg.chebyshev_basis, x, ring, 3) == pytest.approx(2 * 2 * 600 * 64, rel=0.02)
    projection = 2 * 600 * 64 * 32
    attention = flops(fg.nn.GATConv(64, 16, heads=2), x, ring) - projection
    assert 2 * 1200 * 32 <= attention < projection / 4
    assert flops(torch.fft.rfft, x) == 2.5 * 600 * 64 * 6


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("nonsense", "there is no experiment 'nonsense'"),
        ("noise --models mtagcn resnet", "there is no model 'resnet'"),
        ("noise --seeds 0", "--seeds must be from 1"),
        ("noise --snr nan", "--snr needs values"),
        ("cross-validation --folds 2", "--folds must be from 3"),
        ("loads --split time", "--split has no effect on the experiment loads"),
        ("chebyat-ablation --nodes channels", "--nodes has no effect on chebyat"),
        ("mtagcn-ablation --per-condition --split condition", "nothing to hold out"),
    ],
)
def test_bad_flags_are_refused_with_the_reason(arguments, message, capsys):
    assert command("experiment", *arguments.split()) == 2
    assert message in capsys.readouterr().err


def test_the_experiments_cover_every_model_and_the_manual_covers_them(monkeypatch):
    assert {model for entry in EXPERIMENTS.values() for model in entry.models} == set(NETWORKS)
    page = (ROOT / "docs/experiments.md").read_text("utf-8").replace("\\\n", "")
    commands = [
        line.split() for line in re.findall(r"^python -m models.experiment ([^#\n]*)", page, re.M)
    ]
    assert {words[0] for words in commands} == set(EXPERIMENTS)
    monkeypatch.setattr("models.training.options.check_exists", lambda *_: None)
    monkeypatch.setattr(runner, "run_experiment", lambda flags: Results(flags, None))
    assert all(command("experiment", *words) == 0 for words in commands)
