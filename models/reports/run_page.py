"""The training report, `RUN/report.html`, of a network."""

from functools import partial
from typing import Any

from matplotlib.axes import Axes

from models.reports import wording
from models.reports.feature_map import draw_map
from models.reports.page import epoch_axis, figure, percent_axis, render


def run_page(record: dict[str, Any], points: dict[str, Any] | None) -> str:
    """`points` is the `feature_map` of a sample of test windows."""
    figures = {}
    if record["history"]:
        figures["Learning curve: loss"] = figure(partial(_losses, record))
        figures["Learning curve: validation"] = figure(partial(_validation, record))
    if record["noise"]:
        figures["Test accuracy against added noise"] = figure(partial(_noise, record))
    if points:
        figures["t-SNE of test windows' features"] = figure(partial(draw_map, points))
    data = record["data"]
    return render(
        "run.html",
        record=record,
        headline=wording.headline(record["test"]) + wording.comparison(record),
        caveats=wording.caveats(record),
        tasks=wording.task_tables(record["test"]),
        figures=figures,
        data_sentence=wording.data_sentence(data),
        data_tables=[wording.windows_table(data), wording.files_table(data)],
    )


def _over_epochs(record: dict[str, Any], curves: dict[str, list[float]], axes: Axes) -> None:
    for name, values in curves.items():
        axes.plot(range(1, len(values) + 1), values, ".-", label=name)
    axes.axvline(record["best_epoch"], color="grey", linestyle=":", label="epoch kept")
    epoch_axis(axes)
    axes.legend()


def _losses(record: dict[str, Any], axes: Axes) -> None:
    rows = record["history"]
    curves = {f"training: {name}": [row["loss"][name] for row in rows] for name in rows[0]["loss"]}
    curves["validation: all tasks"] = [row["validation"]["loss"] for row in rows]
    _over_epochs(record, curves, axes)
    axes.set_ylim(bottom=0)


def _validation(record: dict[str, Any], axes: Axes) -> None:
    names = {"accuracy": "joint accuracy", "recall": "macro recall"}
    curves = {
        name: [r["validation"][key] for r in record["history"]] for key, name in names.items()
    }
    _over_epochs(record, curves, axes)
    percent_axis(axes)


def _noise(record: dict[str, Any], axes: Axes) -> None:
    rows = record["noise"]
    for task in (key for key in rows[0] if key != "snr_db"):
        axes.plot([row["snr_db"] for row in rows], [row[task] for row in rows], ".-", label=task)
    linear = [row["joint"] for row in record["linear"]["noise"]]
    axes.plot([row["snr_db"] for row in rows], linear, "--", color="grey", label="linear baseline")
    axes.set(xlabel="signal-to-noise ratio (dB)", xticks=[row["snr_db"] for row in rows])
    axes.legend()
    percent_axis(axes)
