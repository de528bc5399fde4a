"""What is known about a recording before its file is opened."""

import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path
from typing import Any

from models.data.flags import ReadingFlags


@dataclass(frozen=True)
class Source:
    """A recording's path and labels, as in one row of a manifest. A missing label is ""."""

    path: Path
    fault: str = ""
    severity: str = ""
    condition: str = ""
    part: str = ""
    sample_rate: float | None = None
    rpm: float | None = None
    channel: str | None = None
    time: datetime | float | None = None  # when it was recorded: a date, or a number in any unit
    unit: str | None = None  # of the signal
    # The row's number from 0, if the file is a table with one window per row.
    row: int | None = None
    # Other reading flags that the manifest sets for this file, as (name, value).
    reading: tuple[tuple[str, Any], ...] = ()
    problem: str | None = None  # why the file cannot be read, if listing it already failed

    def reading_flags(self, flags: ReadingFlags) -> ReadingFlags:
        """The command's flags, overridden by what the manifest says about this file."""
        own = {"channel": self.channel, "force_sample_rate": self.sample_rate, "rpm": self.rpm}
        own |= {"unit": self.unit, **dict(self.reading)}
        given: dict[str, Any] = {name: value for name, value in own.items() if value is not None}
        return replace(flags, **given) if given else flags

    @property
    def fault_and_severity(self) -> tuple[str, str]:
        """The class that the recording belongs to."""
        return self.fault, self.severity

    @property
    def location(self) -> tuple[Path, int | None]:
        """The resolved path and the row. It is equal for two channels of one recording."""
        return self.path.resolve(), self.row

    @property
    def name(self) -> str:
        return str(self.path) if self.row is None else f"{self.path} row {self.row + 1}"


def title(labels: Iterable[str]) -> str:
    """A class's display name, such as "inner / severe". Missing labels are left out."""
    return " / ".join(filter(None, labels))


def label_key(label: str) -> str:
    """A key under which different spellings of one label are equal.

    It ignores letter case and spacing, and reads 2.0 as 2, and 0,5 as 0.5.
    """
    key = " ".join(unicodedata.normalize("NFC", label).casefold().split())
    return key.replace(",", ".").removesuffix(".0") if re.fullmatch(r"\d+[.,]\d+", key) else key
