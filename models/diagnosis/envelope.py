"""Envelope spectra, which peak at a fault's impact frequency whatever resonance it excites."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy import fft
from scipy.ndimage import median_filter, uniform_filter1d

from models.diagnosis.indicators import mean_periodogram
from models.diagnosis.profiles import USABLE

SEGMENT_TURNS = 40  # shaft turns per Welch segment; slip would smear any finer resolution
MAX_SAMPLES = 2**21
PADDING = 4  # zero-padding factor, so that a line between two frequency bins keeps its height
BACKGROUND_ORDERS = 4  # the background is a running median over this many shaft orders
WHITENING_BINS = 31
OCTAVES = 4


@dataclass(frozen=True)
class EnvelopeSpectrum:
    band: tuple[float, float]  # the frequency range that was demodulated
    step: float  # the frequency step between points; the first is at 0
    heights: np.ndarray  # in dB above the background
    depths: np.ndarray  # modulation depth: each line's amplitude divided by the envelope's mean
    # The squared envelope's mean square divided by its squared mean. It is 2 for Gaussian noise,
    # more for impacts, and less for steady tones.
    peakedness: float

    @property
    def frequencies(self) -> np.ndarray:
        return self.step * np.arange(self.heights.size)

    def index(self, frequencies: np.ndarray) -> np.ndarray:
        """The indices of the nearest points. Out of range gives index 0, where the height is 0."""
        found = np.rint(frequencies / self.step).astype(int)
        return np.where((found > 0) & (found < self.heights.size), found, 0)


def envelope_spectra(
    signal: np.ndarray, rate: float, shaft: float, top: float
) -> Iterator[EnvelopeSpectrum]:
    """Yield spectra of the squared envelope, from 0 to the frequency `top`.

    `rate` is the sample rate and `shaft` the shaft's frequency. The first spectrum demodulates the
    whole band after whitening it, which suppresses gear tones and flattens resonances. Each of the
    others demodulates one octave without whitening, to find impacts that ring only there.
    """
    signal = signal[:MAX_SAMPLES]
    size = fft.next_fast_len(signal.size, real=True)
    spectrum = fft.rfft(signal - signal.mean(dtype=float), size)
    highest = USABLE * rate / 2
    power = uniform_filter1d(np.abs(spectrum) ** 2, WHITENING_BINS).clip(min=0)
    whitened = spectrum / np.sqrt(power + 1e-8 * power.mean())
    bands = [(whitened, min(top, highest / 4), highest)]
    edges = highest / 2 ** np.arange(OCTAVES + 1)
    bands += [(spectrum, low, high) for high, low in pairwise(edges) if low >= top / 2]
    for source, low, high in bands:
        band = source[int(low / rate * size) : int(high / rate * size)]
        # Shifting the band down to 0 Hz leaves its envelope unchanged, and needs far fewer samples.
        count = fft.next_fast_len(band.size + int(top / rate * size) * 2)
        envelope = np.abs(fft.ifft(band, count)[: count * signal.size // size]) ** 2
        yield _spectrum(envelope, count * rate / size, shaft, top, (low, high))


def _spectrum(
    envelope: np.ndarray, rate: float, shaft: float, top: float, band: tuple[float, float]
) -> EnvelopeSpectrum:
    size = min(envelope.size, round(SEGMENT_TURNS * rate / shaft))
    points = fft.next_fast_len(PADDING * size, real=True)
    step = rate / points
    relative = envelope / (envelope.mean() + 1e-300)
    power = mean_periodogram(relative, size, points)[: int(top / step) + 1] + 1e-30
    background = median_filter(power, int(BACKGROUND_ORDERS * shaft / step) | 1, mode="mirror")
    heights = 10 * np.log10(power / background)
    heights[0] = 0
    return EnvelopeSpectrum(
        band, step, heights, np.sqrt(6 * power / size), float(np.square(relative).mean())
    )
