"""The common result of all readers: a file's columns, and the settings stored with them."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property, partial

import numpy as np

from models.data.formats.names import is_position
from models.errors import InputError

MAX_COLUMNS = 1024
MAX_BYTES = 4 * 2**30  # for a file, and for any data that it decompresses to


def too_large(size: float, what: str) -> str | None:
    """An error message that starts with `what` if `size` bytes exceed the limit; else None."""
    limit = f"the limit is {MAX_BYTES // 2**30} GiB"
    return f"{what} {size / 2**30:,.1f} GiB; {limit}" if size > MAX_BYTES else None


def check_size(size: float, what: str) -> None:
    if problem := too_large(size, what):
        raise InputError(problem)


@contextmanager
def parser_errors() -> Iterator[None]:
    """Turn any exception into `InputError`: on a damaged file, parsers raise nearly every type."""
    try:
        yield
    except (InputError, MemoryError, ImportError):
        raise
    except Exception as error:
        cause = getattr(error, "strerror", None) or str(error).strip() or type(error).__name__
        raise InputError(f"cannot be read: {cause[:200]}") from error


@dataclass(eq=False)
class LazyArray:
    """An array that is loaded from its file on first use, after its declared size is checked."""

    shape: tuple[int, ...]
    dtype: np.dtype
    load: Callable[[], np.ndarray]

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @cached_property
    def values(self) -> np.ndarray:
        check_size(self.size * self.dtype.itemsize, "declares an array of")
        with parser_errors():
            return np.asarray(self.load())


Array = np.ndarray | LazyArray


def values_of(array: Array) -> np.ndarray:
    return array.values if isinstance(array, LazyArray) else array


def long_axes(array: Array) -> tuple[int, ...]:
    """The shape without its axes of length 1."""
    return tuple(length for length in array.shape if length != 1)


@dataclass(eq=False)
class Column:
    """One series of numbers, times or text from a file."""

    name: str
    data: Array
    # Why it cannot be used. This is an error only if the column is chosen.
    problem: str | None = None
    unit: str | None = None
    interval: float | None = None  # seconds between samples, if the file states it per column
    clock: "Column | None" = None  # its time column, if the file links the two
    path: str = ""  # its full name within structs, if `name` is a title that the file gives it

    @property
    def size(self) -> int:
        return self.data.size

    @property
    def kind(self) -> str:
        """NumPy's letter for the type: i, u or f for numbers, m or M for times."""
        return self.data.dtype.kind

    @property
    def values(self) -> np.ndarray:
        return values_of(self.data).reshape(-1)

    @property
    def is_unnamed(self) -> bool:
        return is_position(self.name)


@dataclass
class Windows:
    """A table with one window per row."""

    rows: Sequence[np.ndarray] | np.ndarray
    labels: dict[str, list[str]]  # for each label, named as in a manifest: one value per row


@dataclass
class Contents:
    """A file's columns, and what the file or its data set says about them."""

    columns: list[Column]
    settings: dict[str, float] = field(default_factory=dict)  # such as {"Sample rate kHz": 25.6}
    sample_rate: float | None = None
    rpm: float | None = None
    default_channel: str | None = None
    # True if the file's data set has several sample rates, so that none may be assumed.
    needs_rate: bool = False
    # Columns that are not this recording's own, which are read only if named in full.
    other_columns: list[Column] = field(default_factory=list)
    windows: Windows | None = None
    notes: list[str] = field(default_factory=list)


def columns_of(array: Array, name: str = "", unit: str | None = None) -> list[Column]:
    """Split a vector or a matrix into columns; time runs along its longer axis."""
    shape = long_axes(array)
    problem: str | None
    if array.dtype.kind == "c" or len(shape) > 2:
        problem = f"holds {array.dtype} of shape {shape}; expected a real vector or matrix"
    elif len(shape) == 2 and min(shape) > MAX_COLUMNS:
        problem = too_many_columns(min(shape))
    else:
        problem = too_large(array.size * array.dtype.itemsize, "declares")
    if problem:
        return [unreadable(name or "0", f"{name} {problem}".strip())]
    if len(shape) < 2:
        return [Column(name or "0", array, unit=unit)]

    def column_values(index: int) -> np.ndarray:
        matrix = values_of(array).reshape(shape)
        return matrix[:, index] if shape[0] > shape[1] else matrix[index]

    lines = (
        LazyArray((max(shape),), array.dtype, partial(column_values, i)) for i in range(min(shape))
    )
    return [Column(f"{name}:{i}" if name else str(i), x, unit=unit) for i, x in enumerate(lines)]


def check_total_size(contents: Contents) -> None:
    """Mark columns as unreadable if all those of one length are too large together.

    Columns of equal length may all have to be loaded, to find out which one is the clock.
    """
    totals: Counter[int] = Counter()
    for column in contents.columns:
        if isinstance(column.data, LazyArray):
            totals[column.size] += column.size * column.data.dtype.itemsize
    for column in contents.columns:
        if problem := too_large(
            totals[column.size], f"{column.name} and the series like it declare"
        ):
            column.data, column.problem = np.empty(0), problem


def unreadable(name: str, problem: str) -> Column:
    """A placeholder for a channel that cannot be read.

    It still counts as a channel, so that another one is never silently read in its place.
    """
    return Column(name, np.empty(0), problem)


def too_many_columns(count: int) -> str:
    return (
        f"has {count:,} columns; the limit is {MAX_COLUMNS:,} channels. "
        "Save one sample per row, or if each row is a window, give --rows windows"
    )
