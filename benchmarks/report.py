"""Ratios to the peers, as data, as Markdown and as a chart."""

import platform
import re
from collections.abc import Iterator
from importlib import metadata
from itertools import groupby
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import torch
from matplotlib.figure import Figure

import fastgraph as fg
from benchmarks.case import EAGER, OURS, RAW, Work
from benchmarks.measure import hardware_rates

Row = dict[str, Any]


def _hardware(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    info = Path("/proc/cpuinfo")
    names = re.findall(r"model name\s*: (.*)", info.read_text()) if info.exists() else []
    return f"{names[0] if names else platform.machine()}, {torch.get_num_threads()} threads"


def _ratio(values: dict[str, float | None], peer: str, ours: str) -> float | None:
    theirs, own = values.get(peer), values.get(ours)
    return theirs / own if theirs and own else None


def _row(measured: Row, rates: Work) -> Row:
    seconds, work = measured["seconds"], measured["work"]
    ours = OURS if OURS in seconds else RAW
    best = min((name for name in seconds if name not in (OURS, RAW)), key=seconds.get, default="")
    least = work and max(work.flops / rates.flops, work.bytes / rates.bytes)
    return measured | {
        "best peer": best,
        "over best": _ratio(seconds, best, ours),
        "over eager": _ratio(seconds, EAGER, RAW),
        "of limit": least / seconds[ours] if least and ours in seconds else None,
        "our peak": (measured["peak"].get(RAW) or measured["peak"].get(OURS) or 0) / 1e6,
        "less peak": _ratio(measured["peak"], EAGER, RAW),
        "less kept": _ratio(measured["kept"], EAGER, OURS),
        "less kept, with CSR": _ratio(measured["kept"], EAGER, RAW),
    }


def summarize(results: dict[tuple[str, str], Row], device: torch.device) -> Row:
    rates = hardware_rates(device)
    groups = list(dict.fromkeys(group for group, _ in results))
    rows = [{"group": g, "case": name} | _row(m, rates) for (g, name), m in results.items()]
    return {
        "hardware": _hardware(device),
        "backend": fg.backend(device),
        "versions": {
            package.name: package.version
            for name in ("torch", "torch-geometric", "faiss-cpu", "scipy")
            for package in metadata.distributions(name=name)
        },
        "rates": rates._asdict(),
        "cases": sorted(rows, key=lambda row: groups.index(row["group"])),
    }


def _ms(seconds: float | None) -> str:
    return "" if seconds is None else f"{float(f'{seconds * 1e3:.3g}'):g}"


def _times(ratio: float | None) -> str:
    return "" if ratio is None else f"{ratio:.1f}x"


_RATIOS = {
    "over best": "Over best peer",
    "over eager": "Raw, over PyG",
    "less peak": "Less peak memory",
    "less kept": "Less kept, beside a Graph",
    "less kept, with CSR": "Less kept",
}


def _columns(rows: list[Row]) -> Iterator[list[str]]:
    """Each column's heading, a cell for each row, and its summary."""
    yield ["Case", *(row["case"] for row in rows), "Geometric mean (worst)"]
    for name in dict.fromkeys(name for row in rows for name in row["seconds"]):
        yield [name, *(_ms(row["seconds"].get(name)) for row in rows), ""]
    for key, heading in _RATIOS.items():
        if found := [row[key] for row in rows if row[key]]:
            summary = f"**{_times(geometric_mean(found))}** ({_times(min(found))})"
            yield [heading, *(_times(row[key]) for row in rows), summary]
    for key, heading, form in (("our peak", "Peak MB", ".0f"), ("of limit", "Of limit", ".0%")):
        if any(row[key] for row in rows):
            yield [heading, *(format(row[key], form) if row[key] else "" for row in rows), ""]


def _group_table(group: str, rows: list[Row]) -> list[str]:
    header, *body = zip(*_columns(rows), strict=True)
    lines = [header, ("---", *["--:"] * (len(header) - 1)), *body]
    title = f"### {group[0].upper()}{group[1:]}"
    return [title, "", *(f"| {' | '.join(line)} |" for line in lines), ""]


def table(summary: Row) -> str:
    versions = ", ".join(f"{name} {version}" for name, version in summary["versions"].items())
    flops, moved = (rate / 1e9 for rate in summary["rates"].values())
    lines = [
        f"{summary['hardware']}, back end `{summary['backend']}`; {versions}.",
        f"Measured limits: {flops:.0f} GFLOP/s and {moved:.0f} GB/s. Times are in milliseconds.",
        "",
    ]
    for group, rows in groupby(summary["cases"], key=lambda row: row["group"]):
        lines += _group_table(group, list(rows))
    return "\n".join(lines)


def chart(summary: Row, path: Path) -> None:
    rows = [row for row in summary["cases"] if row["over best"]][::-1]
    groups = list(dict.fromkeys(row["group"] for row in rows))
    figure = Figure(figsize=(10, 1.2 + 0.2 * len(rows)), layout="constrained")
    axes = figure.subplots()
    bars = axes.barh(
        [f"{row['group']}: {row['case']}" for row in rows],
        [row["over best"] - 1 for row in rows],
        left=1,
        color=[f"C{groups.index(row['group'])}" for row in rows],
    )
    axes.bar_label(
        bars, [f" {_times(row['over best'])} {row['best peer']}" for row in rows], size=7
    )
    axes.axvline(2, color="black", linestyle=":")
    axes.set(xscale="log", xlim=(0.5, 200), ymargin=0.01, xlabel="Speed over the best peer")
    axes.set_title(summary["hardware"])
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.tick_params(axis="y", labelsize=7)
    figure.savefig(path, dpi=110)
