"""Parts that several figures share: the frequency axis, the healthy range and the limit line."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, NullFormatter

from models.diagnosis.baseline import Baseline
from models.diagnosis.model import Model
from models.diagnosis.resemblance import Resemblance
from models.reports.page import plain

HEALTHY_COLOUR, ALARM_COLOUR = "#2e8c57", "#b3261e"


def frequency_axis(axes: Axes, rate: float | None, unit: str | None) -> None:
    """Label a spectrum's axes. Frequency is logarithmic, so the first shaft orders are visible."""
    axes.set(xscale="log", xlabel="Hz" if rate else "cycles per sample", xmargin=0)
    axes.set_ylabel(f"dB re 1 {plain(unit)}/√Hz" if unit and rate else "power density (dB)")
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    axes.xaxis.set_minor_formatter(NullFormatter())


def draw_reference(model: Model | Baseline, axes: Axes, rate: float | None = None) -> None:
    """Shade the range of the healthy training spectra, if the run has any.

    `rate` is used if the run has none of its own.
    """
    if not isinstance(model.familiarity, Resemblance) or not model.labels.healthy:
        return
    spectra = [model.familiarity.references[name].spectrum for name in model.labels.healthy]
    frequencies, lows, highs = np.array(spectra)[:, :, 0].swapaxes(0, 1)
    rate = model.preprocessing.sample_rate or rate or 1
    low, high = lows.min(axis=0) - 10 * np.log10(rate), highs.max(axis=0) - 10 * np.log10(rate)
    axes.fill_between(
        frequencies[0] * rate, low, high, color=HEALTHY_COLOUR, alpha=0.3, lw=0, label="healthy"
    )


def draw_limit(axes: Axes) -> None:
    """Draw the limit at 1 on a chart of deviations. Call it after plotting them."""
    axes.axhline(1, color=ALARM_COLOUR, linestyle="--", linewidth=0.8)
    axes.set(ylabel="multiples of the limit", ylim=(0, max(1.2, axes.get_ylim()[1])))
