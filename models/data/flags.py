"""The flags that say how files are read. Every command that reads files inherits them."""

from dataclasses import dataclass, fields
from typing import Annotated, Literal, get_args

from models.cli import Count, FlagError, Hertz, Name, Number, check_range, shown_as

TimeUnit = Literal["ns", "us", "ms", "s", "min", "h", "days"]
SEPARATORS = {"comma": ",", "semicolon": ";", "tab": "\t", "\\t": "\t", "space": " "}


@dataclass(frozen=True, kw_only=True)
class ReadingFlags:
    """How to read the files. For one file, a manifest's column of the same name overrides these."""

    channel: Name = None
    """The signal's name, or its column number from 0, in files that have several.
    To read several channels, separate them with commas, as in x,y,z."""
    sample_rate: Hertz = None
    """The sample rate of files that do not state their own."""
    force_sample_rate: Hertz = None
    """The sample rate of all files, even those that state another."""
    rpm: Number = None
    """Shaft speed. Default: the file's, if it states one."""
    unit: Name = None
    """The signal's unit, such as g or m/s^2, for files that state none."""
    time_column: Name = None
    """The time column's name or number, or `none` to read the file without one."""
    time_unit: Annotated[TimeUnit | None, shown_as("{ns,us,ms,s,min,h,days}")] = None
    """The time column's unit."""
    separator: Annotated[str | None, shown_as("CHAR")] = None
    """What separates the cells of a text file: a character, or comma, semicolon, tab or space."""
    decimal: Annotated[Literal[".", ","] | None, shown_as("CHAR")] = None
    """The decimal mark of a text file, "." or ",". The other mark may then group thousands."""
    skip_rows: Count = None
    """Lines to ignore at the top of a text file or worksheet."""
    encoding: Name = None
    """The encoding of text files, such as cp1252 or utf-16. Default: UTF-8."""
    rows: Annotated[Literal["samples", "windows"] | None, shown_as("{samples,windows}")] = None
    """Whether each row of a table is one sample of every channel, or one whole window."""
    label_column: Name = None
    """In a table with one window per row, the name or number of the column of faults."""
    name_pattern: Annotated[str | None, shown_as("PATTERN")] = None
    """Take labels from file names, as in '{fault}_{rpm}_*.mat'."""

    def check_reading(self) -> None:
        for name in ("sample_rate", "force_sample_rate", "rpm"):
            check_range(self, name, 1e-3)
        check_range(self, "skip_rows", 0)
        if self.separator is not None and len(SEPARATORS.get(self.separator, self.separator)) != 1:
            raise FlagError("--separator must be one character, or comma, semicolon, tab or space")
        if self.time_unit not in (None, *get_args(TimeUnit)):
            raise FlagError(f"--time-unit must be one of {', '.join(get_args(TimeUnit))}")
        if self.decimal not in (None, ".", ","):
            raise FlagError("--decimal must be . or ,")
        if self.label_column and self.rows == "samples":
            raise FlagError("--label-column has no effect with --rows samples")
        try:
            "a".encode(self.encoding or "utf-8")
        except LookupError:
            raise FlagError(f"--encoding {self.encoding}: there is no such encoding") from None


READING_FLAGS = tuple(field.name for field in fields(ReadingFlags))
NO_FLAGS = ReadingFlags()
