"""Render HTML pages and their figures. Images are inlined, and all text is escaped."""

import base64
import io
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import jinja2
import matplotlib
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from models.errors import printable
from models.reports.wording import percent

_STYLE: Any = {
    "svg.fonttype": "none",  # keep text as text, so that the browser's fonts draw any language
    "svg.hashsalt": "fastgraph",
    "text.parse_math": False,
    "text.usetex": False,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "lines.linewidth": 1.2,
}


def _visible(value: object) -> object:
    """Escape control characters in every string that a template prints."""
    return printable(value) if type(value) is str and not value.isprintable() else value


def render(template: str, **values: Any) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("models.reports", "."),
        autoescape=True,
        finalize=_visible,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["percent"] = percent
    return environment.get_template(template).render(**values)


def figure(draw: Callable[[Axes], object], width: float = 5.4, height: float = 3.0) -> str:
    """Draw one chart, and return it as an SVG data URL for an <img>."""
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        canvas = Figure(figsize=(width, height), layout="constrained")
        draw(canvas.add_subplot())
        svg = io.BytesIO()
        canvas.savefig(svg, format="svg", metadata={"Date": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(svg.getvalue()).decode()}"


def chart(draw: Callable[[Axes], object]) -> str:
    """A small figure, whose text can still be read when it is shrunk to a phone's width."""
    return figure(draw, width=4.8, height=2.2)


def colour(index: int) -> tuple[float, float, float, float]:
    """Ten strong colours, then their ten pale partners."""
    return matplotlib.colormaps["tab20"](2 * (index % 10) + index // 10 % 2)


def epoch_axis(axes: Axes) -> None:
    """Label the x axis as epochs, with ticks at whole numbers."""
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.set_xlabel("epoch")


def percent_axis(axes: Axes) -> None:
    """Show the y axis as 0 to 100%."""
    axes.set_ylim(0, 1.03)
    axes.yaxis.set_major_formatter(PercentFormatter(1))


def plain(text: str, most: int = 32) -> str:
    """A user's text for a figure: control characters escaped, and cut to `most` characters."""
    text = printable(text)
    return text if len(text) <= most else f"{text[: most - 1]}…"


def _legend(axes: Axes, handles: Sequence[Artist], names: Sequence[str], **placing: Any) -> None:
    legend = axes.legend(handles, ["."] * len(names), **placing)
    for text, name in zip(legend.get_texts(), names, strict=True):
        # The names are set afterwards, because legend() may drop a name that starts with _.
        text.set_text(plain(name))


def side_legend(
    axes: Axes, handles: Sequence[Artist], names: Sequence[str], most: int = 16
) -> None:
    _legend(axes, handles[:most], names[:most], loc="upper left", bbox_to_anchor=(1, 1))


def top_legend(axes: Axes, handles: Sequence[Artist], names: Sequence[str]) -> None:
    columns = max(1, 56 // max(len(plain(name)) for name in names))
    spacing = {"handlelength": 0.8, "handletextpad": 0.4, "columnspacing": 0.8, "borderaxespad": 0}
    placing = {"loc": "lower right", "bbox_to_anchor": (1, 1), "ncols": columns, "fontsize": 8}
    _legend(axes, handles, names, **placing, **spacing)
