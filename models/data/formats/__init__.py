"""File formats. To add one, write a module with `read(path) -> Contents` and list it in READERS.

A reader that needs the reading flags takes them as a second argument.
"""

import re
from importlib import import_module
from inspect import signature
from pathlib import Path
from types import ModuleType

from models.data.flags import NO_FLAGS, ReadingFlags
from models.data.formats.contents import MAX_BYTES, Contents, check_total_size, parser_errors
from models.data.formats.rows import find_windows
from models.errors import InputError

READERS = {  # the module of this package for each extension; it is imported on first use
    ".csv": "text",
    ".tsv": "text",
    ".txt": "text",
    ".dat": "text",
    ".xls": "text",  # some analysers give their tab-separated text this extension
    ".lvm": "labview",
    ".mat": "matlab",
    ".npy": "npy",
    ".npz": "npy",
    ".wav": "wav",
    ".flac": "flac",
    ".parquet": "parquet",
    ".tdms": "tdms",
    ".uff": "uff",
    ".unv": "uff",
    ".xlsx": "excel",
}
_SIGNATURES = {  # the first bytes of each format, for files whose extension does not identify it
    "labview": rb"(\xef\xbb\xbf)?LabVIEW Measurement",
    "matlab": rb"MATLAB \d\.\d MAT-file",
    "npy": rb"\x93NUMPY|PK\x03\x04.{26}[^/]*?\.npy",
    "excel": rb"PK\x03\x04.{26}(\[Content_Types|_rels|docProps|xl/)",
    "wav": rb"RI?F[F64]+.{4}WAVE",
    "flac": rb"fLaC",
    "parquet": rb"PAR1",
    "tdms": rb"TDSm",
    "uff": rb" {4}-1 *\r?\n {3}[ \d]{3}",
}
_OLD_WORKBOOK = b"\xd0\xcf\x11\xe0"


def check_file(path: Path, limit: int = MAX_BYTES) -> None:
    """Raise `InputError` if the file is missing, empty or over `limit` bytes. Nothing is read."""
    if not path.is_file():
        raise InputError("is not a regular file" if path.exists() else "no such file")
    size = path.stat().st_size
    if size == 0:
        raise InputError("the file is empty")
    if size > limit:
        raise InputError(f"is {size / 2**20:,.0f} MiB; the limit is {limit / 2**20:,.0f} MiB")


def opening_bytes(path: Path, count: int = 4096) -> bytes:
    """The file's first bytes, or b"" if it cannot be opened. That error is reported on reading."""
    try:
        check_file(path)
        with path.open("rb") as file:
            return file.read(count)
    except (InputError, OSError):
        return b""


def extension(path: Path) -> str:
    """The extension in lower case, or "". A final number, as in 2004.02.12, is not one."""
    return "" if path.suffix[1:].isdecimal() else path.suffix.lower()


def reader_by_extension(path: Path) -> str:
    """The reader that the extension suggests, without opening the file; "text" if it is unknown."""
    return READERS.get(extension(path), "text")


def format_of(path: Path) -> str:
    """The reader's name: by the extension, in any letter case, or else by the first bytes."""
    if (reader := reader_by_extension(path)) != "text":
        return reader
    start = opening_bytes(path, 256)
    return next((name for name, s in _SIGNATURES.items() if re.match(s, start, re.S)), "text")


def is_recording(path: Path) -> bool:
    """Whether a file that was found in a folder should be read as a recording.

    The extension decides. A file without one is read if it starts like a known format, or if over a
    third of its first bytes are digits.
    """
    if suffix := extension(path):
        return suffix in READERS
    start = opening_bytes(path)
    return format_of(path) != "text" or 3 * len(re.findall(rb"\d", start)) > len(start)


def import_reader(name: str) -> ModuleType:
    try:
        return import_module(f"{__name__}.{name}")
    except ImportError as error:
        raise InputError(
            f"this format needs {error.name or 'a library'}, from the extra fastgraph[formats]: "
            "run `pip install '.[formats]'` in the fastgraph checkout"
        ) from error


def read_file(path: Path, flags: ReadingFlags = NO_FLAGS) -> Contents:
    """Read all of a file's columns. `models.data.channels` chooses among them afterwards."""
    check_file(path)
    name = format_of(path)
    if path.suffix.lower() == ".xls" and opening_bytes(path, 4) == _OLD_WORKBOOK:
        raise InputError("is a workbook in Excel's old format; save it as .xlsx or CSV")
    read = import_reader(name).read
    with parser_errors():
        contents = read(path, flags) if len(signature(read).parameters) > 1 else read(path)
        check_total_size(contents)
        find_windows(contents, flags, is_table=name in ("text", "excel", "parquet"))
    return contents
