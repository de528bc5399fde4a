"""`RUN/report.html`"""

from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, PercentFormatter
from sklearn.manifold import TSNE

from models.data.labels import natural_order
from models.reports import wording
from models.reports.page import colour, figure, render, side_legend

MIN_MAP_WINDOWS = 5


def run_page(record: dict[str, Any], features: np.ndarray, truth: np.ndarray) -> str:
    """`features` and `truth` are those of a sample of test windows."""
    figures = {}
    if record["history"]:
        figures["Learning curve: loss"] = figure(partial(_losses, record))
        figures["Learning curve: validation"] = figure(partial(_validation, record))
    figures["Test accuracy against added noise"] = figure(partial(_noise, record))
    if len(features) >= MIN_MAP_WINDOWS and np.ptp(features, axis=0).any():
        figures["t-SNE of test windows' features"] = figure(partial(_map, features, truth))
    data = record["data"]
    return render(
        "run.html",
        record=record,
        headline=wording.headline(record["test"]),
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
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.set_xlabel("epoch")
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
    _as_shares(axes)


def _noise(record: dict[str, Any], axes: Axes) -> None:
    rows = record["noise"]
    for task in (key for key in rows[0] if key != "snr_db"):
        axes.plot([row["snr_db"] for row in rows], [row[task] for row in rows], ".-", label=task)
    axes.set(xlabel="signal-to-noise ratio (dB)", xticks=[row["snr_db"] for row in rows])
    axes.legend()
    _as_shares(axes)


def _as_shares(axes: Axes) -> None:
    axes.set_ylim(0, 1.03)
    axes.yaxis.set_major_formatter(PercentFormatter(1))


def _map(features: np.ndarray, truth: np.ndarray, axes: Axes) -> None:
    perplexity = min(30, (len(features) - 1) / 3)
    x, y = TSNE(perplexity=perplexity, max_iter=500, random_state=0).fit_transform(features).T
    classes = np.array([" / ".join(filter(None, labels)) for labels in truth], dtype=object)
    names = sorted(set(classes), key=natural_order)
    dots = [
        axes.scatter(x[classes == name], y[classes == name], s=9, color=colour(index), linewidths=0)
        for index, name in enumerate(names)
    ]
    axes.set(xticks=[], yticks=[])
    side_legend(axes, dots, names)
