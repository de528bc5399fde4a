"""Turn the paths that a command is given into a list of recordings."""

import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from models.cli import FlagError
from models.data.datasets import DATASETS
from models.data.flags import NO_FLAGS, ReadingFlags
from models.data.folders import files_under, label_folder, recordings_among
from models.data.formats import READERS, format_of, opening_bytes, read_file, reader_by_extension
from models.data.labels import is_healthy_word, natural_order
from models.data.manifest import LABELS, is_manifest, labelled, read_manifest
from models.data.patterns import label_by_name
from models.data.sizes import MIN_WINDOW
from models.data.source import Source, label_key
from models.errors import InputError, listing


@dataclass
class Catalog:
    """The recordings that were found, before any of them is read."""

    layout: str  # how they were found, such as "manifest", "class folders" or a data set's name
    sources: list[Source]
    notes: list[str]


def find_sources(data: Path, flags: ReadingFlags = NO_FLAGS) -> Catalog:
    """The labelled recordings of `--data`: a folder, a manifest, or a table of windows."""
    if not data.exists():
        raise InputError(f"{data}: no such file or folder")
    data = _manifest_in(data, flags) or data
    if data.is_dir():
        catalog = _labelled_folder(data, flags)
    elif not is_manifest(data) and (sources := _single_file(data, flags)):
        catalog = Catalog("one file", sources, [])
    elif format_of(data) not in ("text", "excel"):
        raise InputError(
            f"{data}: is one recording; --data takes a folder, or a manifest of labels"
        )
    else:
        sources, notes = read_manifest(data, ("file", "fault"))
        catalog = Catalog(
            "manifest", [row for s in sources for row in _split_into_rows(s, flags)], notes
        )
    if unlabelled := [source.name for source in catalog.sources if not source.fault]:
        raise InputError(
            f"{listing(unlabelled, 3)}: no fault is given; "
            "a table needs --label-column, and a --name-pattern needs {fault}"
        )
    for field in LABELS:
        _unify_spelling(catalog, field)
    return catalog


def list_sources(
    paths: Iterable[str | Path], flags: ReadingFlags = NO_FLAGS, split_rows: bool = True
) -> Catalog:
    """List the recordings in files, folders and manifests, whether or not they have labels.

    A path that cannot be listed gives a source whose `problem` says why, so that the other paths
    are still read. With `split_rows`, a table of windows gives one source per row.
    """
    catalog = Catalog("files", [], [])
    for path in map(Path, paths):
        try:
            sources, notes = _unlabelled(_manifest_in(path, flags) or path, flags)
            sources = (
                [row for s in sources for row in _split_into_rows(s, flags)]
                if split_rows
                else sources
            )
        except FlagError:
            raise
        except (InputError, OSError) as error:
            cause = getattr(error, "strerror", None) or str(error).removeprefix(f"{path}: ")
            sources, notes = [Source(path, problem=cause)], []
        catalog.sources += sources
        catalog.notes += notes
    return catalog


def _manifest_in(path: Path, flags: ReadingFlags) -> Path | None:
    if flags.name_pattern or not path.is_dir():
        return None
    return next((p for p in path.iterdir() if p.name.lower() == "manifest.csv"), None)


def _unlabelled(path: Path, flags: ReadingFlags) -> tuple[list[Source], list[str]]:
    """The sources and notes for one path, which is a manifest, a folder or a recording."""
    if not path.is_dir() and is_manifest(path):
        return read_manifest(path, ("file",))
    files = files_under(path) if path.is_dir() else [path]
    readable = (
        [p for p in recordings_among(files) if not is_manifest(p)] if path.is_dir() else files
    )
    if not readable:
        raise InputError(f"holds no recordings ({listing(READERS, 20)})")
    readable.sort(key=lambda file: natural_order(str(file)))
    sources = _by_pattern(path, readable, flags) if flags.name_pattern else map(Source, readable)
    sources = list(sources)
    return sources, _note_on_skipped(path, files, sources, "not a recording", flags)


def _labelled_folder(root: Path, flags: ReadingFlags) -> Catalog:
    """Label a folder's files by --name-pattern, a known data set, or their class folders.

    Failing those, the folder may hold healthy recordings only, or tables with labelled rows.
    """
    files = files_under(root)
    readable = recordings_among(files)
    if flags.name_pattern:
        layout, sources = "file names", _by_pattern(root, readable, flags)
        if "{fault}" not in flags.name_pattern:
            faults = {source.path: source.fault for source in label_folder(root, readable)[1]}
            only_fault = "" if faults else _healthy_label(root, flags)
            sources = [replace(s, fault=faults.get(s.path, only_fault)) for s in sources]
    else:
        layout, sources = label_folder(root, readable)
    if not sources and readable and (fault := _healthy_label(root, flags)):
        layout, sources = "one class", [Source(path, fault) for path in readable]
    rows = [row for source in sources for row in _split_into_rows(source, flags, own_labels=True)]
    if not sources:
        tables = (row for path in readable for row in _split_into_rows(Source(path), flags))
        layout, rows = "tables of windows", [row for row in tables if row.fault]
    if not rows:
        raise InputError(
            f"{root}: found no class folders with recordings and no known data set. Put each "
            "class in a folder of its own, or give a manifest or a --name-pattern; "
            f"if all are healthy, give --healthy {root.resolve().name}"
        )
    reason = "not a recording in a class"
    if any(layout == dataset.NAME for dataset in DATASETS):
        reason = f"not in the table of {layout} recordings"
    return Catalog(layout, rows, _note_on_skipped(root, files, rows, reason, flags))


def _by_pattern(root: Path, files: list[Path], flags: ReadingFlags) -> list[Source]:
    if sources := label_by_name(files, flags.name_pattern or ""):
        return sources
    names = listing((path.name for path in files), 3)
    raise InputError(f"{root}: --name-pattern {flags.name_pattern} matches none of: {names}")


def _note_on_skipped(
    root: Path, files: list[Path], sources: list[Source], reason: str, flags: ReadingFlags
) -> list[str]:
    used = {source.path for source in sources}
    skipped = [path.relative_to(root) for path in files if path not in used]
    reason = "not a recording that --name-pattern matches" if flags.name_pattern else reason
    return [f"skipped, as {reason}: {listing(skipped, 200)}"] if skipped else []


def _healthy_label(path: Path, flags: ReadingFlags) -> str:
    """The name of a file or folder if it means "healthy", and otherwise "".

    Healthy is the only class that can be trained on by itself, to learn a machine's baseline.
    """
    name = path.resolve().name if path.is_dir() else path.stem
    stated = map(label_key, getattr(flags, "healthy", ()))
    return name if is_healthy_word(name) or label_key(name) in stated else ""


def _single_file(path: Path, flags: ReadingFlags) -> list[Source]:
    """The sources in one file, if it is a table of windows or a healthy recording; else []."""
    fault = _healthy_label(path, flags) or _healthy_label(path.absolute().parent, flags)
    rows = _split_into_rows(Source(path, fault), flags, own_labels=True, always_open=True)
    return rows if fault or rows[0].row is not None else []


def _split_into_rows(
    source: Source, flags: ReadingFlags, own_labels: bool = False, always_open: bool = False
) -> list[Source]:
    """Return one source per row if the file has one window per row, and otherwise `[source]`.

    Opening a file takes time, so it is opened only if a quick look or the flags suggest such a
    table, or with `always_open`. With `own_labels`, the table's labels replace those of `source`;
    without it, they only fill in missing ones.
    """
    path, flags = source.path, source.reading_flags(flags)
    if not (
        always_open or flags.rows == "windows" or flags.label_column or _may_hold_windows(path)
    ):
        return [source]
    try:
        windows = read_file(path, flags).windows
    except (InputError, MemoryError) as error:
        if always_open and _may_hold_windows(path):
            raise InputError(f"{path}: {error or 'out of memory'}") from error
        return [source]  # the error is reported later, when the file is read as a recording
    if windows is None:
        return [source]
    labels = {k: v for k, v in windows.labels.items() if own_labels or not getattr(source, k)}
    return [
        labelled(replace(source, row=row), {name: values[row] for name, values in labels.items()})
        for row in range(len(windows.rows))
    ]


def _may_hold_windows(path: Path) -> bool:
    """A quick test for a table of windows: by the extension, or by very many cells in a line."""
    if path.suffix.lower() in (".npz", ".parquet"):
        return True
    if reader_by_extension(path) != "text":
        return False
    lines = re.split(rb"[\r\n]", opening_bytes(path, 8192))
    return any(
        len(re.findall(rb"[,;| \t]+", line)) >= MIN_WINDOW - 1
        for line in lines[:50]
        if len(line) > MIN_WINDOW
    )


def _unify_spelling(catalog: Catalog, field: str) -> None:
    """Merge labels that differ only in case, spacing or number format into the first spelling."""
    first: dict[str, str] = {}
    for index, source in enumerate(catalog.sources):
        label = unicodedata.normalize("NFC", getattr(source, field))
        usual = first.setdefault(label_key(label), label)
        note = f"read the {field} {label!r} as {usual!r}"
        if usual != label and note not in catalog.notes:
            catalog.notes.append(note)
        catalog.sources[index] = replace(source, **{field: usual})  # type: ignore[arg-type]
