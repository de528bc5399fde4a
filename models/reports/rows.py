"""Write the rows of `predict` one at a time, so that memory does not grow with their number."""

import csv
import io
import json
import textwrap
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from models.reports.spreadsheet import COLUMNS, safe_cell
from models.storage import atomic_file

Write = Callable[[dict[str, Any]], None]


@contextmanager
def json_rows() -> Iterator[Write]:
    """Yield a function that prints one row of a JSON list on standard output.

    After an error the closing bracket is left out, so partial output is not valid JSON.
    """
    separator = ""

    def write(row: dict[str, Any]) -> None:
        nonlocal separator
        print(
            separator,
            textwrap.indent(json.dumps(row, indent=1, allow_nan=False), " "),
            sep="\n",
            end="",
        )
        separator = ","

    print("[", end="")
    yield write
    print("\n]")


@contextmanager
def csv_rows(path: Path, classes: list[str]) -> Iterator[Write]:
    """Yield a function that writes one row of a CSV file, with a probability column per class.

    The file is UTF-8 with a byte order mark, which Excel needs to recognise the encoding.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic_file(path) as file:
        text = io.TextIOWrapper(file, "utf-8-sig", newline="")
        writer = csv.writer(text)

        def write(row: dict[str, Any]) -> None:
            row = row | {"warnings": "; ".join(row.get("warnings", []))}
            probabilities = row.get("probabilities", {})
            # The time is written as it is, since rounding it like the other numbers would lose
            # digits.
            cells = [row.get(key) if key == "time" else safe_cell(row.get(key)) for key in COLUMNS]
            writer.writerow([*cells, *(safe_cell(probabilities.get(name)) for name in classes)])

        writer.writerow([*COLUMNS, *(safe_cell(f"p({name})") for name in classes)])
        try:
            yield write
        finally:
            text.detach()
