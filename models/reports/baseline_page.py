"""The training report, `RUN/report.html`, of a healthy machine's baseline."""

from functools import partial
from typing import Any

from matplotlib.axes import Axes

from models.diagnosis.baseline import Baseline
from models.reports import wording
from models.reports.page import figure, render
from models.reports.spectra import draw_reference, frequency_axis


def baseline_page(record: dict[str, Any], baseline: Baseline) -> str:
    return render(
        "baseline.html",
        record=record,
        sentences=wording.baseline_sentences(record),
        limits=wording.limits_table(record),
        spectrum=figure(partial(_spectrum, baseline)),
    )


def _spectrum(baseline: Baseline, axes: Axes) -> None:
    draw_reference(baseline, axes)
    frequency_axis(axes, baseline.preprocessing.sample_rate, baseline.unit)
