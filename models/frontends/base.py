"""The batch that networks and front ends read, and the base class of the front ends."""

from collections.abc import Sequence
from functools import cached_property
from typing import ClassVar, Literal, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from models.data.preprocess import Preprocessing
from models.data.windows import Batch


class Inputs(NamedTuple):
    """A batch of windows. They come in paths: runs of consecutive windows of one recording."""

    windows: Tensor  # [windows, channels, samples]
    lengths: Tensor  # [paths]: the number of windows in each path
    rate: float | None = None  # Hz
    rpm: Tensor | None = None  # [windows]: the shaft's speed, or 0 where it is not known

    def standardized(self) -> "Inputs":
        """Remove each channel's mean, and scale each window to a mean square of one.

        All channels of a window share one factor, so they keep their relative levels.
        """
        centred = self.windows - self.windows.mean(2, keepdim=True)
        return self._replace(windows=F.layer_norm(centred, centred.shape[1:], eps=1e-30))

    def path_means(self, values: Tensor) -> Tensor:
        """Replace each window's row of [windows, any] with the mean over its path."""
        if len(self.lengths) == len(values):
            return values
        means = torch.segment_reduce(values, "mean", lengths=self.lengths)
        return means.repeat_interleave(self.lengths, 0, output_size=len(values))


def as_inputs(
    batch: Batch, rate: float | None, rpm: Sequence[float | None] | None, device: torch.device
) -> Inputs:
    """Move a batch to `device`. `rpm` holds the speed of each signal that it was cut from."""
    windows = batch.windows.reshape(len(batch.windows), -1, batch.windows.shape[-1])
    speeds = np.array([(rpm and rpm[owner]) or 0 for owner in batch.owners], dtype=np.float32)
    on_device = [torch.from_numpy(x).to(device) for x in (windows, batch.lengths, speeds)]
    return Inputs(on_device[0], on_device[1], rate, on_device[2])


class FrontEnd(nn.Module):
    """A fixed computation, with no trainable weights, from `Inputs` to [windows, ..., width].

    `preprocessing` gives the run's window, sample rate, band and number of channels. `use` says
    when the direct path reads the features:

    - "always";
    - "in_noise": in heavy noise, but not otherwise, as they are sensitive to a change of speed;
    - "if_needed": only if validation data cannot be classified without them.
    """

    use: ClassVar[Literal["always", "in_noise", "if_needed"]] = "always"

    def __init__(self, preprocessing: Preprocessing) -> None:
        super().__init__()
        self.preprocessing = preprocessing

    @cached_property
    def width(self) -> int:
        """The number of features, found by running the front end on a silent window."""
        silence = torch.zeros(1, self.preprocessing.channels, self.preprocessing.window)
        with torch.random.fork_rng(devices=[]):
            return self(Inputs(silence, torch.ones(1, dtype=torch.int64))).shape[-1]
