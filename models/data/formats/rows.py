"""Tables with one window per row, as data sets for machine learning are often published."""

import re
from collections import Counter

import numpy as np

from models.data.flags import ReadingFlags
from models.data.formats.contents import MAX_COLUMNS, Column, Contents, Windows, too_many_columns
from models.data.formats.names import plain_name
from models.data.formats.time_columns import is_clock, mentions_time
from models.data.sizes import MIN_WINDOW
from models.errors import InputError, listing

_LABEL = re.compile(
    r"(fault |class )?(labels?|class|fault|target|y|state|category|type)( name| id| code)?"
)
_SENSOR_COLUMN = re.compile(r"(sensor|channel|axis|field|variable|tag)( (id|name|type))?")
_MANY_COLUMNS = 32  # a table with so many columns and no clock may have a window per row
_OTHER_LABELS = ("severity", "condition", "part", "rpm", "sample rate", "fs")


def label_column(columns: list[Column], flags: ReadingFlags) -> Column | None:
    """The column that holds each row's fault, or None.

    It is the one that --label-column names; or else one with a name such as "label"; or else one of
    repeated text, or an unnamed first or last column of a few whole numbers.
    """
    if wanted := flags.label_column:
        found = [column for column in columns if column.name.casefold() == wanted.casefold()]
        if not found and re.fullmatch(r"-?\d+", wanted):
            found = columns[int(wanted) :][:1]
        if not found:
            raise InputError(f"has no column {wanted!r} for --label-column")
        return found[0]
    found = [column for column in columns if _LABEL.fullmatch(plain_name(column.name))]
    found = [column for column in found if _holds_labels(column)]
    if not found and len(columns) > 2:
        found = [c for c in columns if c.kind in "OUS" and plain_name(c.name) not in _OTHER_LABELS]
        found = [c for c in found if 2 * len(set(c.values)) <= c.size]
        if not found and not _holds_labels(columns[len(columns) // 2]):
            ends = [c for c in (columns[0], columns[-1]) if c.is_unnamed and _holds_labels(c)]
            found = [c for c in ends if 1 < len(set(c.values)) <= c.size // 2]
    if len(found) > 1:
        names = listing(column.name for column in found)
        raise InputError(f"has a window per row; choose its labels with --label-column: {names}")
    return found[0] if found else None


def _holds_labels(column: Column) -> bool:
    whole = column.kind in "iuf" and column.size and not (column.values % 1).any()
    return column.kind in "OUSb" or bool(whole)


def row_labels(columns: list[Column], fault: Column | None) -> dict[str, list[str]]:
    """Each row's labels, under the names of a manifest's columns."""
    named = {plain_name(c.name): c for c in columns if plain_name(c.name) in _OTHER_LABELS}
    named |= {"fault": fault} if fault else {}

    def text(value: object) -> str:
        if isinstance(value, float):
            return "" if np.isnan(value) else f"{value:.12g}"
        return value.decode(errors="replace") if isinstance(value, bytes) else str(value).strip()

    keys = {"fs": "sample_rate", "sample rate": "sample_rate"}
    return {keys.get(k, k): list(map(text, c.values.tolist())) for k, c in named.items()}


def find_windows(contents: Contents, flags: ReadingFlags, is_table: bool) -> None:
    """Set `contents.windows` if each row is a window.

    If it is unclear whether the rows are windows or samples, raise `InputError` or add a note.
    """
    columns, forced = contents.columns, flags.rows == "windows" or bool(flags.label_column)
    if contents.windows:
        return
    if is_table and not flags.rows and len(columns) < _MANY_COLUMNS:
        _refuse_interleaved(columns)
    if not forced and len(columns) < _MANY_COLUMNS:
        return
    timed = any(map(_is_time_column, columns[:2]))
    wide = len(columns) >= MIN_WINDOW
    searched = is_table and flags.rows != "samples" and (wide or forced)
    fault = label_column(columns, flags) if searched else None
    if forced or (fault and (not timed or columns[0].size < len(columns))):
        samples = _sample_columns([column for column in columns if column is not fault])
        rows = np.stack([column.values for column in samples], axis=1)
        contents.windows = Windows(rows, row_labels(columns, fault))
    elif len(columns) > MAX_COLUMNS:
        raise InputError(too_many_columns(len(columns)))
    elif not flags.rows and (fault or not timed):
        size, count = Counter(column.size for column in columns).most_common(1)[0]
        advice = "give --rows windows if each row is a window, or else --rows samples"
        table = [column for column in columns if column.size == size]
        labelled = is_table and any(_LABEL.fullmatch(plain_name(c.name)) for c in table[-1:])
        if labelled or (wide and (size < count or _runs_along_rows(table))):
            raise InputError(f"has {count} columns of {size} rows; {advice}")
        if count >= _MANY_COLUMNS:
            contents.notes.append(f"read its {count} series of {size} as channels; {advice}")


def _is_time_column(column: Column) -> bool:
    """Whether it holds times, and not row numbers or a window's sample with a name like time_0."""
    if re.search(r"\d", column.name) and not column.is_unnamed:
        return column.kind in "mM"
    return is_clock(column) and (mentions_time(column) or not _holds_labels(column))


def _refuse_interleaved(columns: list[Column]) -> None:
    """Refuse a table whose rows alternate between sensors.

    It would otherwise be read as one signal at a multiple of the true rate.
    """
    for column in columns:
        if _SENSOR_COLUMN.fullmatch(plain_name(column.name)) and column.size and not column.problem:
            start = column.values[:256]
            sensors = len(set(start))
            if 1 < sensors <= 16 and (start[1:] != start[:-1]).sum() > 0.95 * start.size:
                raise InputError(
                    f"its rows take turns between the values of {column.name}; save a column "
                    "for each, or give --rows samples to read them as one signal"
                )


def _sample_columns(columns: list[Column]) -> list[Column]:
    """The columns that hold a window's samples.

    They are the largest group whose names differ only by a number, such as s1, s2 and so on. That
    leaves out columns such as an id or a load.
    """
    by_stem: dict[str, list[Column]] = {}
    for column in columns:
        by_stem.setdefault(re.sub(r"[\d.]+", "", column.name), []).append(column)
    samples = max(by_stem.values(), key=len, default=[])
    if len(samples) > 1 and samples[0].size > 2 and (np.diff(samples[0].values) == 1).all():
        samples = samples[1:]  # the first column only numbers the rows
    for column in samples:
        if column.problem or column.kind not in "iuf":
            raise InputError(column.problem or f"column {column.name} holds text, not samples")
    if len(samples) < MIN_WINDOW:
        raise InputError(f"has {len(samples)} samples a row; a window needs {MIN_WINDOW} or more")
    if 2 * len(samples) <= len(columns) or sum(len(f) >= MIN_WINDOW for f in by_stem.values()) > 1:
        raise InputError("has several channels in each row; save one table per channel")
    return samples


def _runs_along_rows(columns: list[Column]) -> bool:
    """Whether time runs along the rows: neighbours correlate in a row, but not in a column."""
    corner = np.stack([c.values[:256] for c in columns[1:MIN_WINDOW] if c.kind in "iuf"], axis=1)
    corner = np.nan_to_num(corner - corner.mean(axis=0))

    def correlation(rows: np.ndarray) -> float:
        return max(abs((rows[:, lag:] * rows[:, :-lag]).mean()) for lag in range(1, 5))

    return bool(correlation(corner) > 3 * correlation(corner.T) + 0.05 * corner.var())
