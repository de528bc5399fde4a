"""Power spectra, and the other pieces that several front ends share."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

TINY = 1e-30


def power(z: Tensor) -> Tensor:
    """|z|², without the square root that makes `abs` slow."""
    return torch.addcmul(z.real.square(), z.imag, z.imag)


def frame_spectra(frames: Tensor) -> Tensor:
    """The complex spectra [..., size // 2] of Hann-tapered frames [..., size], without 0 Hz."""
    size = frames.shape[-1]
    taper = torch.hann_window(size, dtype=frames.dtype, device=frames.device)
    norm = math.sqrt(3 * size / 8)  # the taper's L2 norm
    return torch.fft.rfft(frames * (taper / norm))[..., 1:]


def frame_power(frames: Tensor) -> Tensor:
    """The power of `frame_spectra`. White noise of unit variance gives 1 in each bin."""
    return power(frame_spectra(frames))


def relative_power(windows: Tensor) -> Tensor:
    """[B, channels, 1]: each channel's mean square as a multiple of the mean over the channels."""
    if windows.shape[1] == 1:
        return windows.new_ones(len(windows), 1, 1)
    own = windows.square().mean(2, keepdim=True) + TINY
    return own / own.mean(1, keepdim=True)


def unit_variance(windows: Tensor) -> Tensor:
    """Standardise each channel of [B, channels, samples] by itself."""
    centred = windows - windows.mean(2, keepdim=True)
    return centred * (centred.square().mean(2, keepdim=True) + TINY).rsqrt()


def logarithmic_axis(
    lines: int, lowest: float, highest: float, points: int, width: float
) -> Tensor:
    """A filter bank [points, lines] that maps a spectrum to a logarithmic frequency axis.

    The filters are triangles that each sum to one, centred from bin `lowest` to bin `highest`. The
    half-width of each is `width` times its centre, and at least one bin.
    """
    centres = torch.logspace(math.log10(lowest), math.log10(highest), points).unsqueeze(1)
    distance = (torch.arange(lines) - centres).abs() / (width * centres).clamp_min(1)
    return F.normalize((1 - distance).relu(), p=1)
