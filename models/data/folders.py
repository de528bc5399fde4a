"""List the recordings in a folder, and label them by a known data set or by class folders."""

import os
import re
from dataclasses import replace
from pathlib import Path

from models.data.datasets import DATASETS, Dataset, cwru
from models.data.formats import READERS, is_recording
from models.data.labels import is_healthy_word
from models.data.source import Source
from models.errors import InputError, listing
from models.storage import OPTIONS

MAX_FILES = 200_000
_DOCUMENT_NAME = re.compile(r"(read_?me|licen[cs]e|notes?)\b", re.I)
# The folder names in the downloads of SEU and MFPT.
_ORIGINAL_FOLDER = re.compile(r"(bearing|gear)set|\d - ", re.I)


def _is_system_file(name: str) -> bool:
    return name.startswith((".", "~$")) or name.lower() in ("__macosx", "thumbs.db", "desktop.ini")


def files_under(root: Path) -> list[Path]:
    """All files at any depth, except hidden and system files. Links are followed, loops are not."""

    def refuse(error: OSError) -> None:
        raise error

    files: list[Path] = []
    for folder, subfolders, names in os.walk(root, onerror=refuse, followlinks=True):
        here = Path(folder)
        loops = here.is_symlink() and here.resolve() in {p.resolve() for p in here.parents}
        subfolders[:] = [name for name in subfolders if not (loops or _is_system_file(name))]
        files += [here / name for name in names if not (loops or _is_system_file(name))]
        if len(files) > MAX_FILES:
            raise InputError(f"{root}: holds more than {MAX_FILES:,} files, which is the limit")
    return sorted(files)


def recordings_among(files: list[Path]) -> list[Path]:
    return [path for path in files if not _DOCUMENT_NAME.match(path.name) and is_recording(path)]


def label_folder(root: Path, files: list[Path]) -> tuple[str, list[Source]]:
    """Return the name of the folder's layout, and a source for each file that it can label."""
    known = {dataset: list(filter(None, map(dataset.label, files))) for dataset in DATASETS}
    for dataset, sources in known.items():
        if not sources or not _is_download(dataset, root, sources, files):
            continue
        if dataset is cwru or not _is_sorted_by_fault(root, sources):
            return dataset.NAME, sources
        by_path = {source.path: source for source in sources}
        return f"{dataset.NAME} in class folders", [
            replace(by_path.get(source.path, source), fault=source.fault)
            for source in _class_folders(root, files)
        ]
    for dataset, sources in known.items():
        for folder in sorted({_top_folder(root, source.path) for source in sources}):
            states = {
                is_healthy_word(s.fault) for s in sources if _top_folder(root, s.path) == folder
            }
            if len(states) > 1:
                raise InputError(
                    f"{root / folder}: holds both healthy and faulty files of {dataset.NAME}, so "
                    "it is no class; give that folder to --data, or write a manifest"
                )
    return "class folders", _class_folders(root, files)


def _top_folder(root: Path, path: Path) -> str:
    return path.relative_to(root).parts[0]


def _is_download(dataset: Dataset, root: Path, known: list[Source], files: list[Path]) -> bool:
    """Whether this is the data set itself, and not a user's class folders with like file names."""
    folders = {_top_folder(root, path) for path in files if path.parent != root}
    if len(folders) < 2 or any(source.path.parent == root for source in known):
        return True
    if dataset is cwru:  # anyone may number their files, so require CWRU's own folder names too
        return any(re.search(r"\b(12|48)k|drive.?end", name, re.I) for name in folders)
    return 2 * len(known) > len(files) or all(
        _ORIGINAL_FOLDER.match(s.path.parent.name) for s in known
    )


def _is_sorted_by_fault(root: Path, known: list[Source]) -> bool:
    """Whether the user has sorted a data set's files into class folders.

    The folders' names then replace the data set's own fault labels.
    """
    if any(source.path.parent == root for source in known):
        return False
    places = {(_top_folder(root, source.path), source.fault) for source in known}
    folders, faults = map(set, zip(*places, strict=True))
    as_downloaded = any(map(_ORIGINAL_FOLDER.match, folders))
    return len(folders) > 1 and len(places) == len(faults) and not as_downloaded


def _class_folders(root: Path, files: list[Path]) -> list[Source]:
    sources = [Source(path, _top_folder(root, path)) for path in files if path.parent != root]
    classes = {source.fault for source in sources}
    for folder in sorted(root.iterdir()) if sources else []:
        unused = folder.is_dir() and not _is_system_file(folder.name) and folder.name not in classes
        if unused and not any(folder.rglob(OPTIONS)):  # runs may be kept beside the classes
            raise InputError(
                f"{folder}: this class folder has no recordings ({listing(READERS, 20)})"
            )
    return sources
