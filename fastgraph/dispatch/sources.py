"""Checksums of the C++ and CUDA sources, used to detect an extension that needs rebuilding.

`setup.py` runs this file too, so it imports only the standard library.
"""

import zlib
from pathlib import Path

CSRC = Path(__file__).resolve().parents[2] / "csrc"
_EXCLUDED = {"_fastgraph_cpu": ("*.cu", "*.cuh"), "_fastgraph_cuda": ("cpu*",)}


def fingerprint(module: str) -> int:
    """A checksum of the files that `module` is built from."""
    checksum = 0
    for path in sorted(CSRC.rglob("*")):
        is_source = path.suffix in (".h", ".cpp", ".cu", ".cuh")
        if is_source and not any(path.match(pattern) for pattern in _EXCLUDED[module]):
            checksum = zlib.crc32(path.read_bytes(), checksum)
    return checksum
