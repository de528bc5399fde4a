"""Ratios to the peers, as tables and a chart. `python -m benchmarks.report FILE` redraws them."""

import json
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import geometric_mean
from typing import Any, NamedTuple

import matplotlib
from matplotlib.figure import Figure

from benchmarks.case import EAGER, OURS, RAW

Data = dict[str, Any]


class Row:
    """One case's measurements, and the ratios that follow from them."""

    def __init__(self, case: Data, rates: Sequence[float]) -> None:
        self.name, self.contenders = case["case"], case["contenders"]
        # Eager PyG gets an edge_index, so it is compared with our call that gets one too.
        self.ours, raw = (a if a in self.contenders else b for a, b in ((OURS, RAW), (RAW, OURS)))
        self.seconds, self.best_peer = self.get(self.ours), self.best("seconds")
        self.over_eager = self.ratio(EAGER, raw)
        self.over_best = self.ratio(self.best_peer, self.ours)
        self.over_best_replayed = self.ratio(self.best("replayed"), self.ours, "replayed")
        self.less_peak, self.less_kept = (self.ratio(EAGER, raw, what) for what in ("peak", "kept"))
        self.peak = self.get(raw, "peak")
        least = case["work"] and max(w / rate for w, rate in zip(case["work"], rates, strict=True))
        self.of_limit = least / self.seconds if least and self.seconds else None

    def get(self, contender: str, what: str = "seconds") -> Any:
        return self.contenders.get(contender, {}).get(what)

    def best(self, what: str) -> str:
        peers = [n for n in self.contenders if not n.startswith(OURS) and self.get(n, what)]
        return min(peers, key=lambda name: self.get(name, what), default="")

    def ratio(self, peer: str, ours: str, what: str = "seconds") -> float | None:
        theirs, own = self.get(peer, what), self.get(ours, what)
        return theirs / own if theirs and own else None


def _ms(seconds: float) -> str:
    return f"{float(f'{seconds * 1e3:.3g}'):g}"


def _times(ratio: float) -> str:
    return f"{ratio:.2f}x" if ratio < 1.05 else f"{ratio:.1f}x"


class Column(NamedTuple):
    heading: str
    value: Callable[[Row], Any]
    form: Callable[[Any], str] = _times

    def values(self, rows: Sequence[Row]) -> list[Any]:
        return [value for row in rows if (value := self.value(row))]

    def summary(self, rows: Sequence[Row]) -> str:
        found = self.values(rows) if self.form is _times else []
        return f"**{_times(geometric_mean(found))}** ({_times(min(found))})" if found else ""


_OVER_EAGER = Column("Over eager PyG", lambda row: row.over_eager)
_OVER_BEST = Column("Over the best peer", lambda row: row.over_best)
_BEST = Column("Best peer", lambda row: row.best_peer, str)
_KEPT = Column("Bytes kept, PyG over ours", lambda row: row.less_kept)
_OF_LIMIT = Column("Share of the limit", lambda row: row.of_limit, "{:.0%}".format)
_MEAN = "Geometric mean (worst)"


def _markdown(lines: Sequence[Sequence[str]]) -> list[str]:
    header, *body = lines
    return [
        f"| {' | '.join(line)} |" for line in (header, ["---"] + ["--:"] * (len(header) - 1), *body)
    ]


def _table(rows: Sequence[Row], columns: Sequence[Column]) -> list[str]:
    columns = [column for column in columns if column.values(rows)]
    lines = [["Case", *(column.heading for column in columns)]]
    lines += [[r.name, *(c.form(c.value(r)) if c.value(r) else "" for c in columns)] for r in rows]
    return _markdown(lines + [[_MEAN, *(c.summary(rows) for c in columns)]] * (len(rows) > 1))


def _ratio_columns(rows: Sequence[Row]) -> list[Column]:
    """The speed-up columns. If eager PyG is the only peer, "best peer" would just repeat it."""
    peers = {name for row in rows for name in row.contenders if not name.startswith(OURS)}
    return [_OVER_EAGER] if peers == {EAGER} else [_OVER_EAGER, _OVER_BEST, _BEST]


def _groups(data: Data, headline: bool = False) -> dict[str, list[Row]]:
    groups: dict[str, list[Row]] = {}
    for case in data["cases"]:
        if case["headline"] or not headline:
            groups.setdefault(case["group"], []).append(Row(case, data["rates"]))
    return groups


def _title(group: str) -> str:
    return group[0].upper() + group[1:]


def _conditions(data: Data) -> list[str]:
    conditions, (flops, moved) = data["conditions"], data["rates"]
    versions = ", ".join(f"{name} {version}" for name, version in conditions["versions"].items())
    return [
        f"{conditions['hardware']}, back end `{conditions['backend']}`; {versions}.",
        f"Allocator: {conditions['allocator']}. Measured limits: {flops / 1e9:.0f} GFLOP/s and "
        f"{moved / 1e9:.0f} GB/s. Times are in milliseconds.",
        "",
    ]


def full(data: Data) -> str:
    """Every contender's time in every case."""
    lines = _conditions(data)
    for group, rows in _groups(data).items():
        names = dict.fromkeys(name for row in rows for name in row.contenders)
        columns = [
            Column(name + ending, lambda row, name=name, what=what: row.get(name, what), _ms)
            for what, ending in (("seconds", ""), ("replayed", ", replayed"))
            for name in names
        ]
        columns += [
            *_ratio_columns(rows)[:2],
            Column("Over the best peer, replayed", lambda row: row.over_best_replayed),
            Column("Peak MB", lambda row: row.peak, lambda size: f"{size / 1e6:.0f}"),
            Column("Peak, PyG over ours", lambda row: row.less_peak),
            _KEPT,
            _OF_LIMIT,
        ]
        lines += [f"### {_title(group)}", "", *_table(rows, columns), ""]
    return "\n".join(lines + _kernels(data))


def _kernels(data: Data, most: int = 10) -> list[str]:
    lines = []
    for group, rows in _groups(data).items():
        for row in rows:
            if kernels := row.get(row.ours, "kernels"):
                launches, total = (sum(kernel[i] for kernel in kernels) for i in (1, 2))
                body = [(f"`{n[:90]}`", str(count), _ms(t)) for n, count, t in kernels[:most]]
                table = [("Kernel", "Calls", "ms"), *body, ("All", str(launches), _ms(total))]
                lines += [f"### Kernels of {group}: {row.name}", "", *_markdown(table), ""]
    return lines


def compact(data: Data) -> str:
    """For the manual: a row for each group of headline cases, and then a short table of each."""
    groups, summary = _groups(data, headline=True), [_OVER_EAGER, _OVER_BEST]
    overview = [[_MEAN, "Cases", *(column.heading for column in summary)]]
    tables = []
    for group, rows in groups.items():
        shown = _ratio_columns(rows)
        cells = [column.summary(rows) if column in shown else "" for column in summary]
        overview.append([_title(group), str(len(rows)), *cells])
        columns = [Column("ms", lambda row: row.seconds, _ms), *shown, _KEPT]
        columns += [_OF_LIMIT] * (group == "training step")
        tables += [f"### {_title(group)}", "", *_table(rows, columns), ""]
    return "\n".join([*_conditions(data), *_markdown(overview), "", *tables])


def chart(data: Data, path: Path) -> None:
    """A bar for each group's geometric mean, and a dot for each of its headline cases."""
    groups = _groups(data, headline=True) or _groups(data)
    if len(groups) > 1:
        groups.pop("kept for backward", None)  # that group measures memory, not speed
    figure = Figure(figsize=(8, 1.3 + 0.36 * len(groups)), layout="constrained")
    axes, colors = figure.subplots(), {_OVER_EAGER: "#9ecae1", _OVER_BEST: "#fd8d3c"}
    for place, rows in enumerate(groups.values()):
        shown = [c for c in colors if c in _ratio_columns(rows) and c.values(rows)]
        for index, column in enumerate(shown):
            values, y = column.values(rows), place + 0.4 * (index - (len(shown) - 1) / 2)
            mean = geometric_mean(values)
            axes.barh(y, mean - 1, 0.38, 1, color=colors[column], label=column.heading)
            axes.plot(values, [y] * len(values), ".", color="#333333", markersize=3)
            beside = axes.get_yaxis_transform()
            axes.text(1.01, y, _times(mean), transform=beside, va="center", size=8)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_xscale("log")
    low, high = axes.get_xlim()
    ticks = [tick for tick in (0.2, 0.5, 1, 2, 5, 10, 20, 50, 100, 200, 500) if low <= tick <= high]
    axes.set_xticks(ticks, [f"{tick:g}x" for tick in ticks])
    axes.minorticks_off()
    axes.set_yticks(range(len(groups)), map(_title, groups))
    axes.set(ylim=(len(groups) - 0.4, -0.6), xlabel="Speed-up: a dot is a case, a bar their mean")
    axes.spines[["top", "right"]].set_visible(False)
    legend = {
        label: handle for handle, label in zip(*axes.get_legend_handles_labels(), strict=True)
    }
    title = data["conditions"]["hardware"]
    figure.legend(
        legend.values(), legend, loc="outside upper center", ncols=2, title=title, frameon=False
    )
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "fastgraph"}):
        figure.savefig(path, metadata={"Date": None})


def write(data: Data, path: Path) -> list[Path]:
    """Writes the tables and the chart beside the JSON file `path`."""
    paths = [path.with_name(path.stem + ending) for ending in (".md", "-manual.md", ".svg")]
    paths[0].write_text(full(data))
    paths[1].write_text(compact(data))
    chart(data, paths[2])
    return paths


if __name__ == "__main__":
    print(*write(json.loads(Path(sys.argv[1]).read_text()), Path(sys.argv[1])), sep="\n")
