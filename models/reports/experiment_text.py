"""The contents of an experiment's report, and its Markdown and CSV forms.

Labels are escaped in both, so that they are never taken for markup or formulas.
"""

import csv
import io
import re
from collections import Counter
from dataclasses import dataclass
from typing import Any

from models.errors import printable
from models.reports.spreadsheet import safe_cell
from models.reports.wording import Table


@dataclass
class Panel:
    """The data for one model's figures."""

    model: str
    source: str  # which run the learning curves and the t-SNE map come from
    history: list[dict[str, Any]]
    # The mean and spread of the accuracy at each signal-to-noise ratio.
    noise: dict[float, tuple[float, float]]
    confusions: dict[str, Counter[tuple[str, str]]]  # per task: windows by (true, predicted)
    points: dict[str, Any] | None  # the result of `feature_map`


@dataclass
class Report:
    title: str
    setting: str
    caveats: list[str]
    tables: list[Table]
    details: list[Table]  # tables that appear in the files, but are too long for the terminal
    method: list[str]
    notes: list[str]
    panels: list[Panel]
    means: list[dict[str, Any]]  # the rows of the CSV file of means
    runs: list[dict[str, Any]]  # the rows of the CSV file of single runs


def _escaped(text: str) -> str:
    """Escape what Markdown would take for markup, a link or mathematics."""
    marks = r"[\\`*\[\]<>|&~$@]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.|^[#+=-](?!$)"
    return re.sub(marks, r"\\\g<0>", printable(text))


def _table(table: Table) -> str:
    def line(cells: Any) -> str:
        return f"| {' | '.join(cells)} |"

    rule = ("---" if i < table.text_columns else "--:" for i in range(len(table.header)))
    rows = [line(map(_escaped, row)) for row in (table.header, *table.rows)]
    return "\n".join([f"## {_escaped(table.title)}", "", rows[0], line(rule), *rows[1:]])


def as_markdown(report: Report) -> str:
    blocks = [f"# {report.title}", *map(_escaped, [report.setting, *report.caveats])]
    blocks += map(_table, report.tables + report.details)
    for title, lines in (("Method", report.method), ("Notes", report.notes)):
        if lines:
            blocks += [f"## {title}", "\n".join(f"- {_escaped(line)}" for line in lines)]
    return "\n\n".join(blocks) + "\n"


def as_csv(rows: list[dict[str, Any]]) -> str:
    text = io.StringIO()
    writer = csv.DictWriter(text, list(dict.fromkeys(key for row in rows for key in row)))
    writer.writeheader()
    writer.writerows({key: safe_cell(value) for key, value in row.items()} for row in rows)
    return text.getvalue()
