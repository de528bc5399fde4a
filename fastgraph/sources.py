"""Fingerprints of the native sources, which tell a stale extension from a current one.

`setup.py` runs this file too, so it imports only the standard library.
"""

import zlib
from pathlib import Path

CSRC = Path(__file__).resolve().parent.parent / "csrc"
_SUFFIXES = {"_fastgraph_cpu": {".h", ".cpp"}, "_fastgraph_cuda": {".h", ".cu", ".cuh"}}


def fingerprint(module: str) -> int:
    """A checksum of the files that `module` is built from."""
    checksum = 0
    for path in sorted(CSRC.rglob("*")):
        if path.suffix in _SUFFIXES[module]:
            checksum = zlib.crc32(path.read_bytes(), checksum)
    return checksum
