"""File formats. A new one is a module with `read(path) -> Contents` and a line in READERS."""

from collections.abc import Callable
from pathlib import Path

from models.data.formats import matlab, npy, text, wav
from models.data.formats.contents import Contents
from models.errors import InputError, listing

READERS: dict[str, Callable[[Path], Contents]] = {
    ".csv": text.read,
    ".tsv": text.read,
    ".txt": text.read,
    ".xls": text.read,  # some analysers give their tab-separated text this extension
    ".mat": matlab.read,
    ".npy": npy.read,
    ".wav": wav.read,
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
    try:
        return READERS[suffix](path)
    except (InputError, MemoryError):
        raise
    except Exception as error:  # parsers raise nearly every type on a damaged file
        raise InputError(f"cannot be read as {suffix}: {str(error).strip()}") from error
