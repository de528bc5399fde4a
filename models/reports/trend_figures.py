"""The figures of a machine's files over time."""

from datetime import datetime
from functools import partial

import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter, date2num
from matplotlib.ticker import MaxNLocator

from models.data.order import are_timed
from models.diagnosis.trend import Trend
from models.reports.page import chart, plain
from models.reports.spectra import ALARM_COLOUR, HEALTHY_COLOUR, draw_limit

COLUMNS = 400  # the verdict chart draws at most this many marks per verdict, to keep the page small
MAX_VERDICTS = 12
MARKED_POINTS = 100  # longer curves are drawn as a line without markers


def trend_figures(trend: Trend, has_run: bool, unit: str | None) -> dict[str, str]:
    curves = {
        "Deviation from healthy" if has_run else "The highest fault's lines": ("deviation", "dB"),
        "RMS": ("rms", plain(unit or "")),
        "Kurtosis": ("kurtosis", "noise has 3"),
    }
    if any(point.velocity_rms is not None for point in trend.points):
        curves["Velocity RMS, 10 to 1000 Hz"] = "velocity_rms", "mm/s"
    drawings = {
        name: partial(_curve, trend, field, label, has_run and field == "deviation")
        for name, (field, label) in curves.items()
    }
    first, *rest = drawings.items()
    ordered = [first, ("Verdict", partial(_verdicts, trend, has_run)), *rest]
    return {name: chart(draw) for name, draw in ordered}


def _time_axis(trend: Trend, axes: Axes) -> np.ndarray:
    """Label the axis, mark the alarm, and return each file's position on the axis."""
    sources = [point.source for point in trend.points]
    if not are_timed(sources):
        places = np.arange(1.0, len(sources) + 1)
        axes.set_xlabel("file, in order of name")
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    elif isinstance(sources[0].time, datetime):
        places = date2num([source.time for source in sources])
        axes.xaxis.set_major_locator(dates := AutoDateLocator(minticks=3, maxticks=6))
        axes.xaxis.set_major_formatter(ConciseDateFormatter(dates))
    else:
        places = np.array([source.time for source in sources], dtype=float)
        axes.set_xlabel("time")
    margin = 0.02 * np.ptp(places) or 1
    axes.set_xlim(places[0] - margin, places[-1] + margin)
    if trend.alarm:
        start, stop = places[trend.alarm.start], places[trend.alarm[-1]]
        axes.axvspan(start, stop, color=ALARM_COLOUR, alpha=0.07, linewidth=0)
        axes.axvline(start, color=ALARM_COLOUR, linewidth=1)
        side = "right" if start > places[0] + np.ptp(places) / 2 else "left"
        place = axes.get_xaxis_transform()
        axes.text(
            start, 1, "alarm began", transform=place, color=ALARM_COLOUR, ha=side, va="bottom"
        )
    return places


def _curve(trend: Trend, field: str, label: str, has_limit: bool, axes: Axes) -> None:
    values = np.array([getattr(point, field) for point in trend.points], dtype=float)
    marker = "." if values.size <= MARKED_POINTS else ""
    axes.plot(_time_axis(trend, axes), values, marker=marker, markersize=3, linewidth=0.8)
    axes.set(ylabel=label, ylim=(0, None))
    if has_limit:
        draw_limit(axes)


def _verdicts(trend: Trend, has_run: bool, axes: Axes) -> None:
    places = _time_axis(trend, axes)
    columns = np.rint((places - places[0]) / (np.ptp(places) or 1) * COLUMNS)
    faults = np.array([point.fault for point in trend.points], dtype=object)
    kinds = sorted({(point.is_alarm, point.fault) for point in trend.points})[-MAX_VERDICTS:]
    for row, (is_alarm, fault) in enumerate(kinds):
        own = np.flatnonzero(faults == fault)
        own = own[np.unique(columns[own], return_index=True)[1]]
        shade = ALARM_COLOUR if is_alarm else HEALTHY_COLOUR if has_run else "grey"
        axes.plot(places[own], np.full(own.size, row), "|", color=shade, markersize=12)
    axes.set_yticks(range(len(kinds)), [plain(fault, 16) for _, fault in kinds])
    axes.set_ylim(-0.6, len(kinds) - 0.4)
