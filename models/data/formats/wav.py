"""WAV audio. Integer samples are scaled to full scale = 1."""

import io
import struct
import warnings
from pathlib import Path
from typing import IO

import numpy as np
from scipy.io import wavfile

from models.data.formats.contents import Column, Contents
from models.errors import InputError

# A program that writes to a pipe cannot know the data's size, and writes 0 or at least this.
_LARGE_PLACEHOLDER = 0x7FFF0000


def read(path: Path) -> Contents:
    with path.open("rb") as file, warnings.catch_warnings():
        warnings.simplefilter("ignore", wavfile.WavFileWarning)  # recorders add their own chunks
        # For RIFX and RF64, `_with_true_sizes` does not detect a truncated file.
        if file.read(4) != b"RIFF":
            warnings.filterwarnings("error", "Reached EOF prematurely")
        rate, samples = wavfile.read(_with_true_sizes(file, path.stat().st_size))
    if samples.dtype.kind in "iu":
        half = 2.0 ** (8 * samples.dtype.itemsize - 1)
        samples = samples.astype(np.float32) / half - (samples.dtype.kind == "u")
    return audio(samples, rate)


def audio(samples: np.ndarray, rate: float) -> Contents:
    """`samples` is [time] or [time, channels]."""
    channels = np.atleast_2d(samples.T)
    return Contents([Column(str(i), x) for i, x in enumerate(channels)], sample_rate=float(rate))


def _with_true_sizes(file: IO[bytes], end: int) -> IO[bytes]:
    """The file itself, or a corrected copy in memory if its header has placeholder sizes.

    Raises `InputError` if the file is shorter than its header says.
    """
    file.seek(0)
    start, frame = (12 if file.read(4) == b"RIFF" else end), 1
    while start + 8 <= end:
        file.seek(start)
        name, size = struct.unpack("<4sI", file.read(8))
        start += 8
        if name == b"fmt ":
            (frame,) = struct.unpack("<12xH", file.read(14))
        elif name == b"data" and not 0 < size <= end - start:
            if 0 < size < _LARGE_PLACEHOLDER:
                raise InputError(f"cannot be read: it is cut short, at {end:,} of {size:,} bytes")
            file.seek(0)
            size = (end - start) // frame * frame
            copy = bytearray(file.read(start + size))
            struct.pack_into("<I", copy, 4, start + size - 8)
            struct.pack_into("<I", copy, start - 4, size)
            return io.BytesIO(copy)
        start += size + size % 2
    file.seek(0)
    return file
