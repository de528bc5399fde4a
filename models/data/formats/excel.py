"""Excel workbooks. Each sheet is converted to text and read like a text file.

If several sheets hold tables, their columns are named `sheet.column`.
"""

import csv
import io
import warnings
import zipfile
from dataclasses import replace
from datetime import datetime, time
from pathlib import Path

import openpyxl

from models.data.flags import ReadingFlags
from models.data.formats.contents import Contents, check_size, unreadable
from models.data.formats.settings import read_settings
from models.data.formats.text import read_table
from models.data.formats.variables import MIN_SERIES
from models.errors import InputError

_MAX_ROWS = 2**20  # Excel's own limit


def read(path: Path, flags: ReadingFlags) -> Contents:
    texts = sheets(path)
    # A short sheet next to a long one is taken to hold settings, such as the sample rate.
    tables = {name: text for name, text in texts.items() if text.count("\n") >= MIN_SERIES}
    tables = tables or {max(texts, key=lambda name: len(texts[name])): max(texts.values(), key=len)}
    contents = Contents([])
    for name, text in texts.items():
        if name not in tables:
            contents.settings |= read_settings(text.splitlines())
            continue
        prefix = f"{name}." if len(tables) > 1 else ""
        try:
            table = read_table(io.StringIO(text), replace(flags, separator="tab"))
        except InputError as error:
            if not prefix:
                raise
            table = Contents([unreadable("all", f"sheet {name}: {error}")])
        for column in table.columns:
            column.name = (f"{name}:" if prefix and column.is_unnamed else prefix) + column.name
        contents.columns += table.columns
        contents.settings |= {prefix + key: value for key, value in table.settings.items()}
        contents.notes += table.notes
    return contents


def sheets(path: Path) -> dict[str, str]:
    """Each worksheet as tab-separated text."""
    with zipfile.ZipFile(path) as archive:
        check_size(sum(member.file_size for member in archive.infolist()), "unpacks to")
    texts = {}
    with path.open("rb") as file, warnings.catch_warnings():
        # The library warns about styles and extensions that it ignores.
        warnings.simplefilter("ignore", UserWarning)
        for sheet in openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets:
            sheet.reset_dimensions()  # many programs store a wrong size for the sheet
            text = io.StringIO()
            writer = csv.writer(text, delimiter="\t", lineterminator="\n")
            for number, row in enumerate(sheet.iter_rows(values_only=True)):
                if number > _MAX_ROWS:
                    raise InputError(f"declares more than Excel's limit of {_MAX_ROWS:,} rows")
                writer.writerow(map(_cell, row if any(v is not None for v in row) else ()))
            texts[sheet.title] = text.getvalue()
    return texts


def _cell(value: object) -> object:
    return value.isoformat(timespec="microseconds") if isinstance(value, datetime | time) else value
