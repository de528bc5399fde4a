"""Power spectra, as the default recipes' front ends use them."""

import torch
from torch import Tensor

FLOOR = 1e-2  # of a window's mean power; below it lies little but the recorder's own noise


def power(z: Tensor) -> Tensor:
    """|z|², without the square root that makes `abs` slow."""
    return z.real.square() + z.imag.square()


def frame_power(frames: Tensor) -> Tensor:
    """[..., size] to [..., size // 2], without 0 Hz. Unit white noise gives one in each bin."""
    taper = torch.hann_window(frames.shape[-1], dtype=frames.dtype, device=frames.device)
    return power(torch.fft.rfft(frames * (taper / taper.norm())))[..., 1:]
