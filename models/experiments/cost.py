"""The cost of classifying one window: floating-point operations, and time.

torch counts matrix products and convolutions, and fastgraph's ops count their own work. The
formulas here add the FFT's. A multiply-add counts two.
"""

import math
import time
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.flop_counter import FlopCounterMode, register_flop_formula

import fastgraph as fg
from models.diagnosis.model import Model
from models.training.finish import sample_of_test
from models.training.prepare import Prepared

TIMED_WINDOWS = 128


@register_flop_formula(torch.ops.aten._fft_r2c, get_raw=True)
def _real_fft(x: Tensor, dims: list[int], *_: Any, **__: Any) -> int:
    return round(2.5 * x.numel() * math.log2(math.prod(x.shape[dim] for dim in dims)))


@register_flop_formula(torch.ops.aten._fft_c2r, get_raw=True)
def _real_inverse(x: Tensor, dims: list[int], *_: Any, out_val: Tensor) -> int:
    return _real_fft(out_val, dims)


@register_flop_formula(torch.ops.aten._fft_c2c, get_raw=True)
def _complex_fft(x: Tensor, dims: list[int], *_: Any, **__: Any) -> int:
    return 2 * _real_fft(x, dims)


def cost(model: Model, data: Prepared) -> dict[str, Any]:
    """FLOPs and seconds per window of the test part.

    `flops` is None on the reference back end, where the counter does not see the graph ops.
    """
    context, group = model.network.context, model.network.group
    signals = [path.signal for path in sample_of_test(data, context, TIMED_WINDOWS)]
    # One batch is scored in this thread, where the counter is. It also warms up for the timing.
    batch = sorted(signals, key=np.size, reverse=True)[:group]
    with FlopCounterMode(display=False) as counter:
        windows = len(model.score(batch).scores)
    counted = fg.backend(model.device) != "reference"
    started = time.perf_counter()
    timed = len(model.score(signals).scores)
    return {
        "flops": round(counter.get_total_flops() / windows) if counted else None,
        "seconds": (time.perf_counter() - started) / timed,
    }
