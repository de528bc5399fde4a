"""Write cells that are safe to open in a spreadsheet. This module has no slow imports."""

import re
from pathlib import Path

from models.errors import printable

# The columns of `predict --csv`. One column per class's probability follows them.
COLUMNS = (
    *("file", "time", "fault", "severity", "deviation", "onset", "rms", "kurtosis"),
    *("velocity_rms", "unit", "guess", "confidence", "hint", "warnings", "error"),
)


def is_table_of_verdicts(path: str) -> bool:
    """Whether `predict --csv` wrote this file, or it is empty, so that it may be replaced."""
    if not Path(path).is_file():
        return False
    with Path(path).open("rb") as file:
        start = file.read(1024)
    return not start or start.startswith(",".join(COLUMNS).encode("utf-8-sig"))


def safe_cell(value: object) -> object:
    """Format a cell. Text that a spreadsheet would run as a formula gets a ' in front.

    So does such text after a semicolon, as some spreadsheets split cells there.
    """
    if isinstance(value, str):
        return re.sub(r"(?:^|(?<=;))(?=\s*[-+=@])", "'", printable(value))
    return f"{value:.6g}" if isinstance(value, float) else value
