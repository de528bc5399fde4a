"""Terminal output. Labels and file names are printed as they are, never read as markup."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import rich.box
import rich.table
from rich.console import Console
from rich.progress import Progress
from rich.text import Text

from models.errors import printable
from models.reports import wording
from models.reports.experiment_text import Report
from models.storage import REPORT

MAX_FILES_SHOWN = 100


def _line(text: str = "") -> None:
    print(printable(text), flush=True)


def _table(table: wording.Table) -> None:
    drawn = rich.table.Table(box=rich.box.SIMPLE_HEAD, show_edge=False, collapse_padding=True)
    for index, name in enumerate(table.header):
        drawn.add_column(
            Text(printable(name)),
            justify="left" if index < table.text_columns else "right",
            overflow="fold",
        )
    for row in table.rows:
        drawn.add_row(*(Text(printable(cell)) for cell in row))
    console = Console()
    if not console.is_terminal:
        console.width = 1000  # in a log file, do not wrap the table
    _line()
    _line(table.title)
    console.print(drawn)


def show_plan(record: dict[str, Any], run: Path) -> None:
    data = record["data"]
    if record["synthetic"]:
        _line("No --data was given, so the recordings are synthetic, from a simulator.")
    _line(wording.data_sentence(data))
    files = wording.files_table(data)
    files.rows, hidden = files.rows[:MAX_FILES_SHOWN], len(files.rows) - MAX_FILES_SHOWN
    _table(files)
    if hidden > 0:
        _line(f"and {hidden} more, which the report lists")
    _table(wording.windows_table(data))
    _line()
    for note in data["notes"]:
        _line(f"note: {note}")
    _line(
        f"Training {record['model']} ({record['parameters']:,} parameters, {record['backend']} "
        f"kernels) for {record['epochs']} epochs on a {record['split']['kind']} split, into {run}"
    )
    if record["history"]:
        _line(f"Resuming after epoch {len(record['history'])}")


@contextmanager
def progress(done: int, total: int, wanted: bool) -> Iterator[Callable[[], None]]:
    """Show a progress bar on a terminal, but not in a log. Yields a function to call per step."""
    console = Console()
    with Progress(
        console=console, transient=True, disable=not (wanted and console.is_terminal)
    ) as bar:
        task = bar.add_task("Training", total=total, completed=done)
        yield lambda: bar.advance(task)


def show_epoch(row: dict[str, Any], epochs: int) -> None:
    losses = ", ".join(f"{name} {value:.3f}" for name, value in row["loss"].items())
    recall = wording.percent(row["validation"]["recall"])
    epoch = f"epoch {row['epoch']}/{epochs} ({row['seconds']:.1f} s)"
    _line(f"{epoch}: loss {losses}; validation recall {recall}")


def show_metrics(metrics: dict[str, Any]) -> None:
    for table in wording.task_tables(metrics).values():
        _table(table)
    _line()
    for line in wording.headline(metrics):
        _line(line)


def show_result(record: dict[str, Any], run: Path) -> None:
    if record["model"] == "baseline":
        lines = [f"note: {note}" for note in record["data"]["notes"]]
        lines += wording.baseline_sentences(record)
    else:
        _line()
        _line(f"Test results of epoch {record['best_epoch']}, the best on validation data")
        show_metrics(record["test"])
        lines = wording.comparison(record) + wording.caveats(record)
    for line in lines:
        _line(line)
    _line(f"Report: {run / REPORT}")


def show_step(number: int, total: int, name: str) -> None:
    _line(f"[{number}/{total}] {name}")


def show_experiment(report: Report, paths: list[Path]) -> None:
    _line()
    _line(f"{report.title}. {report.setting}")
    for table in report.tables:
        _table(table)
    _line()
    for line in report.caveats + [f"note: {note}" for note in report.notes]:
        _line(line)
    _line(f"Results: {', '.join(map(str, paths))}")


def show_verdict(row: dict[str, Any]) -> None:
    """Print one file's verdict, from its row of `predict --json`."""
    _line(f"{row['file']}: {wording.verdict_title(row)}{wording.verdict_details(row)}")
    for reason in wording.verdict_reasons(row):
        _line(f"  {reason}")
    if lines := (row.get("evidence") or {}).get("lines"):
        _line("  " + "; ".join(f"{x['name']} {x['hz']:.1f} Hz, {x['db']:.0f} dB" for x in lines))
