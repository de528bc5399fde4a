"""Turn an experiment's results into the tables and sentences of its report."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from statistics import fmean, stdev
from typing import Any

from models.errors import listing
from models.experiments.results import (
    SCORES,
    Figures,
    Outcome,
    Results,
    figures,
    noise_key,
    pair,
)
from models.networks import LINEAR
from models.reports.experiment_text import Panel, Report
from models.reports.wording import SYNTHETIC, Table, percent, split_meaning

_TEST_HEADER = {"folds": "Fold", "loads": "Trained → tested", "parts": "Part", "noise": "Noise"}
_METHOD = """\
Accuracy is per window, with every task right. ± is the sample standard deviation over {spread}.
Context is the most samples that one prediction sees. More of it makes the task easier.
The linear baseline is logistic regression on spectral features, with the windows, context, split \
and augmentation of {first}.
FLOPs are per window of a forward pass, with a multiply-add as two: convolutions, matrix products, \
FFTs, sums over edges, and neighbour search as if every pair were scored. Normalisation, \
activations, pooling and other work per element are not counted.
Times are by the wall clock, whatever else the machine was doing. Training is the mean per run."""


def summarise(results: Results) -> Report:
    flags, tests = results.flags, results.test_names
    kind = flags.experiment.kind
    tasks = list(
        dict.fromkeys(t for o in results.outcomes for t in o.record["test"] if t != "joint")
    )
    tables = [_overview(results, tasks)]
    if len(tests) > 1:
        tables += [_by_test(results, task) for task in ["", *(tasks if len(tasks) > 1 else [])]]
    if kind == "loads":
        tables += [_matrix(results, model) for model in results.models if results.of(model)]
    folds = "folds" if len(flags.chosen_seeds) == 1 else "the folds of all seeds"
    method = _METHOD.format(spread=folds if kind == "folds" else "seeds", first=results.models[0])
    return Report(
        title=flags.experiment.title + (" (synthetic data)" if flags.data is None else ""),
        setting=_setting(results),
        caveats=_caveats(results),
        tables=tables,
        details=[_scores(results, task) for task in tasks],
        method=method.splitlines(),
        notes=_notes(results),
        panels=[_panel(results, model, tasks) for model in results.models if results.of(model)],
        means=_means(results),
        runs=_runs(results),
    )


def _spread(samples: list[Figures], key: str) -> tuple[float | None, float | None]:
    """The mean and the standard deviation of one score, each None if there are too few values."""
    values = [sample[key] for sample in samples if key in sample]
    return fmean(values) if values else None, stdev(values) if len(values) > 1 else None


def _cell(samples: list[Figures], key: str = "accuracy") -> str:
    mean, spread = _spread(samples, key)
    return percent(mean) + ("" if spread is None else f" ± {100 * spread:.1f}")


def _span(values: Iterable[float | None], form: str = ",") -> str:
    """One figure, or the range where the runs differ."""
    known = sorted(value for value in values if value is not None)
    return " to ".join(dict.fromkeys(format(v, form) for v in known[:1] + known[-1:])) or "-"


def _context(outcome: Outcome) -> int:
    return outcome.record["context"] * outcome.record["data"]["window"]


def _cost(runs: list[Outcome]) -> dict[str, Any]:
    return next(run.measured["cost"] for run in runs if "cost" in run.measured)


def _context_cell(runs: list[Outcome]) -> str:
    text = _span(map(_context, runs))
    if runs[0].record["data"]["sample_rate"]:
        seconds = (_context(run) / run.record["data"]["sample_rate"] for run in runs)
        text += f" ({_span(seconds, '.2f')} s)"
    others = runs[0].record.get("group", 1) - 1
    return f"{text}, and {others} random test windows" if others else text


def _overview(results: Results, tasks: list[str]) -> Table:
    kind, count = results.flags.experiment.kind, len(results.test_names)
    columns = {"Accuracy": "accuracy"}
    columns |= {task.capitalize(): f"{task}_accuracy" for task in tasks if len(tasks) > 1}
    costs = ["Parameters", "MFLOPs", "ms/window", "Epochs", "Training (s)", "Runs"]
    rows = []
    for model in results.models:
        if not (runs := results.of(model)):
            rows.append([model, "failed", *["-"] * (len(columns) + len(costs))])
            continue
        cost, samples = _cost(runs), results.overall(model)
        rows.append(
            [
                model,
                _context_cell(runs),
                *(_cell(samples, key) for key in columns.values()),
                _span(run.record.get("parameters") for run in runs),
                _span([cost["flops"] and cost["flops"] / 1e6], ",.2f"),
                f"{1000 * cost['seconds']:.2f}",
                _span(run.record.get("epochs") for run in runs),
                f"{fmean(run.seconds for run in runs):.1f}",
                str(len(runs)),
            ]
        )
    what = {"folds": "folds", "loads": "pairs", "parts": "parts"}.get(kind, "conditions")
    title = f"Mean of {count} {what}" if count > 1 else "Test results"
    title = "Without added noise" if kind == "noise" else title
    title += " (the fault is the only task)" if tasks == ["fault"] else ""
    return Table(title, ["Model", "Context (samples)", *columns, *costs], rows, 2)


def _by_test(results: Results, task: str) -> Table:
    key = f"{task}_accuracy" if task else "accuracy"
    header = _TEST_HEADER.get(results.flags.experiment.kind, "Condition")
    rows = [
        [test, *(_cell(results.samples(model, test), key) for model in results.models)]
        for test in results.test_names
    ]
    contexts = [_span(map(_context, results.of(model))) for model in results.models]
    rows.append(["(samples of context)", *contexts])
    return Table(f"{task} accuracy".strip().capitalize(), [header, *results.models], rows)


def _matrix(results: Results, model: str) -> Table:
    first = results.of(model)[0]
    tested = [name for run in results.outcomes for name in run.record["conditions"]]
    targets = list(dict.fromkeys([*results.plan.cases, *tested]))
    rows = [
        [source, *(_cell(results.samples(model, pair(source, target))) for target in targets)]
        for source in results.plan.cases
    ]
    title = f"Accuracy of {model}, with {_context(first):,} samples of context"
    return Table(title, ["Trained ↓ tested →", *targets], rows)


def _scores(results: Results, task: str) -> Table:
    names = dict(zip(SCORES, ("AUC", "Precision", "Recall", "F1"), strict=True))
    columns = {name: f"{task}_{key}" for key, name in names.items()}
    columns |= {f"{names[key]}, weighted": f"{task}_weighted_{key}" for key in SCORES[1:]}
    if task == "fault":
        columns |= {"False alarms": "false_alarms", "Missed faults": "missed_faults"}
    overall = {model: results.overall(model) for model in results.models}
    rows = [[model, *(_cell(of, key) for key in columns.values())] for model, of in overall.items()]
    return Table(f"{task.capitalize()}: macro averages, unless weighted", ["Model", *columns], rows)


def _setting(results: Results) -> str:
    flags = results.flags
    pieces = [
        f"Data: {flags.data or 'the simulator'}",
        *(
            f"{name}: {listing(v)}"
            for name in ("conditions", "faults")
            if (v := getattr(flags, name))
        ),
        f"recipe: {flags.recipe}",
        *([f"epochs set to {flags.epochs}"] if flags.epochs else []),
        f"seeds: {listing(flags.chosen_seeds)}",
    ]
    return f"{'; '.join(pieces)}."


def _caveats(results: Results) -> list[str]:
    held: dict[str, list[str]] = defaultdict(list)
    for outcome in results.outcomes:
        held[outcome.record["split"]["kind"]] += outcome.record["split"]["test_on"]
    lines = [split_meaning(kind, sorted(set(names))) for kind, names in held.items()]
    if results.flags.data is None:
        lines.append(SYNTHETIC)
    if results.failures:
        lines += ["The results are incomplete.", *results.failures]
    return lines


def _notes(results: Results) -> list[str]:
    """The runs' distinct notes. A note that holds for only some cases names them."""
    cases: dict[str, dict[str, None]] = defaultdict(dict)
    for outcome in results.outcomes:
        for note in outcome.record["data"]["notes"]:
            cases[note][outcome.case] = None
    count = len({outcome.case for outcome in results.outcomes})
    return results.plan.notes + [
        note if len(names) == count else f"in the runs for {listing(names)}: {note}"
        for note, names in cases.items()
    ]


def _panel(results: Results, model: str, tasks: list[str]) -> Panel:
    runs = results.of(model)
    confusions: dict[str, Counter[tuple[str, str]]] = {task: Counter() for task in tasks}
    for run in runs:
        for task in run.record["test"].keys() & tasks:
            scores = run.record["test"][task]
            for actual, row in zip(scores["classes"], scores["confusion"], strict=True):
                counts = zip(scores["classes"], row, strict=True)
                confusions[task].update({(actual, guess): count for guess, count in counts})
    noise = {}
    if results.flags.experiment.kind == "noise":
        for snr in sorted(results.flags.snr):
            mean, spread = _spread(results.samples(model, noise_key(snr)), "accuracy")
            noise[snr] = mean or 0.0, spread or 0.0
    shown = next(run for run in runs if "map" in run.measured)
    history = shown.record.get("history", [])
    caption = shown.path if model != LINEAR else "its input features"
    return Panel(model, caption, history, noise, confusions, shown.measured["map"])


def _row(results: Results, runs: list[Outcome], test: str) -> dict[str, Any]:
    return {
        "model": runs[0].model,
        "test": test,
        "synthetic": results.flags.data is None,
        "context_samples": max(map(_context, runs)),
        "parameters": runs[0].record.get("parameters"),
        "training_seconds": fmean(run.seconds for run in runs),
    }


def _means(results: Results) -> list[dict[str, Any]]:
    rows, tests = [], results.test_names
    for model in filter(results.of, results.models):
        runs, groups = results.of(model), [("overall", results.overall(model))]
        groups += [(test, results.samples(model, test)) for test in tests if len(tests) > 1]
        cost = _cost(runs)
        for test, samples in groups:
            row = _row(results, runs, test)
            row |= {"flops": cost["flops"], "window_seconds": cost["seconds"], "n": len(samples)}
            for key in dict.fromkeys(key for sample in samples for key in sample):
                row[key], row[f"{key}_sd"] = _spread(samples, key)
            rows.append(row)
    return rows


def _runs(results: Results) -> list[dict[str, Any]]:
    return [
        _row(results, [run], test)
        | {"seed": run.seed, "run": run.path, "epochs": run.record.get("epochs")}
        | {"windows": metrics["joint"]["windows"], **figures(metrics)}
        for model in results.models
        for run in results.of(model)
        for test, metrics in results.tests(run).items()
    ]
