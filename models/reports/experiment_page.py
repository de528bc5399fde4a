"""An experiment's HTML report: its tables, then each model's figures side by side."""

from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any

from matplotlib.axes import Axes

from models.data.labels import natural_order
from models.reports.experiment_text import Panel, Report
from models.reports.feature_map import draw_map
from models.reports.page import colour, epoch_axis, figure, percent_axis, render, side_legend


def experiment_page(report: Report) -> str:
    panels, curves = report.panels, {}
    if panels[0].noise:
        curves["Test accuracy against added noise"] = figure(partial(_noise, panels))
    if any(panel.history for panel in panels):
        curves["Validation accuracy"] = figure(partial(_validation, panels))
        curves["Validation loss"] = figure(partial(_loss, panels))
    classes = sorted({name for panel in panels for name in panel.points or ()}, key=natural_order)
    maps = {
        f"{panel.model}: {panel.source}": figure(partial(draw_map, panel.points, classes=classes))
        for panel in panels
        if panel.points
    }
    confusions = {
        task: {panel.model: _grid(panel.confusions[task]) for panel in panels}
        for task in panels[0].confusions
    }
    return render("experiment.html", report=report, curves=curves, maps=maps, confusions=confusions)


def _grid(counts: Counter[tuple[str, str]]) -> tuple[list[str], list[list[int]]]:
    """The labels and the rows of a confusion matrix, from counts per (true, predicted) pair."""
    names = sorted({name for cell in counts for name in cell}, key=natural_order)
    return names, [[counts[actual, guess] for guess in names] for actual in names]


def _over_epochs(panels: list[Panel], value: Callable[[Any], float], axes: Axes) -> None:
    lines = {}
    for index, panel in enumerate(panels):
        if values := [value(row["validation"]) for row in panel.history]:
            epochs = range(1, len(values) + 1)
            (lines[panel.model],) = axes.plot(epochs, values, ".-", color=colour(index))
    epoch_axis(axes)
    side_legend(axes, list(lines.values()), list(lines))


def _validation(panels: list[Panel], axes: Axes) -> None:
    _over_epochs(panels, lambda scores: scores["accuracy"], axes)
    percent_axis(axes)


def _loss(panels: list[Panel], axes: Axes) -> None:
    _over_epochs(panels, lambda scores: scores["loss"], axes)
    axes.set_ylim(bottom=0)


def _noise(panels: list[Panel], axes: Axes) -> None:
    lines = []
    for index, panel in enumerate(panels):
        means, spreads = zip(*panel.noise.values(), strict=True)
        lines.append(axes.errorbar(list(panel.noise), means, spreads, fmt=".-", c=colour(index))[0])
    axes.set(xlabel="signal-to-noise ratio (dB)", xticks=list(panels[0].noise))
    percent_axis(axes)
    side_legend(axes, lines, [panel.model for panel in panels])
