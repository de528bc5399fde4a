"""File formats. A new one is a module with `read(path) -> Contents` and a line in READERS."""

from importlib import import_module
from pathlib import Path

from models.data.formats.contents import Contents
from models.errors import InputError, listing

READERS = {  # modules of this package, each imported when it is first needed
    ".csv": "text",
    ".tsv": "text",
    ".txt": "text",
    ".xls": "text",  # some analysers give their tab-separated text this extension
    ".mat": "matlab",
    ".npy": "npy",
    ".wav": "wav",
}
MAX_FILE_BYTES = 4 * 2**30


def check_file(path: Path, limit: int = MAX_FILE_BYTES) -> None:
    """Refuse what is missing, empty or too large, without reading it."""
    if not path.is_file():
        raise InputError("is not a regular file" if path.exists() else "no such file")
    size = path.stat().st_size
    if size == 0:
        raise InputError("the file is empty")
    if size > limit:
        raise InputError(f"is {size / 2**20:,.0f} MiB; the limit is {limit / 2**20:,.0f} MiB")


def read_file(path: Path) -> Contents:
    """Read a file by its extension, in any letter case."""
    check_file(path)
    suffix = path.suffix.lower()
    if suffix not in READERS:
        raise InputError(f"not a supported format ({listing(READERS)})")
    reader = import_module(f"{__name__}.{READERS[suffix]}")
    try:
        return reader.read(path)
    except (InputError, MemoryError):
        raise
    except Exception as error:  # parsers raise nearly every type on a damaged file
        raise InputError(f"cannot be read as {suffix}: {str(error).strip()}") from error
