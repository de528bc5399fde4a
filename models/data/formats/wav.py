"""WAV audio. Integer samples are scaled to full scale = 1."""

import warnings
from pathlib import Path

import numpy as np
from scipy.io import wavfile

from models.data.formats.contents import Contents, columns_of


def read(path: Path) -> Contents:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", wavfile.WavFileWarning)  # recorders add their own chunks
        warnings.filterwarnings("error", "Reached EOF prematurely")
        rate, samples = wavfile.read(path)
    if samples.dtype.kind in "iu":
        half = 2.0 ** (8 * samples.dtype.itemsize - 1)
        samples = samples.astype(np.float32) / half - (samples.dtype.kind == "u")
    return Contents(columns_of(samples), sample_rate=float(rate) or None)
