"""What a verdict on one window costs: floating-point operations, and time.

torch counts matrix products and convolutions. Under its counter, fastgraph's primitives go through
the dispatcher, so the formulas here add their work, and that of the FFT. A multiply-add counts two.
"""

import math
import time
from typing import Any

import torch
from torch import Tensor
from torch.utils.flop_counter import FlopCounterMode, register_flop_formula

import fastgraph as fg
from models.diagnosis.model import Model
from models.training.finish import Scorer, sample_of_test
from models.training.prepare import Prepared

TIMED_WINDOWS = 128


@register_flop_formula(torch.ops.fastgraph.matmul, get_raw=True)
def _matmul(left: list[Tensor], right: list[Tensor], *_: Any, **__: Any) -> int:
    return sum(2 * a.numel() * b.shape[1] for a, b in zip(left, right, strict=True))


@register_flop_formula(torch.ops.fastgraph.topk, get_raw=True)
def _topk(query: Tensor, base: Tensor | None, *rest: Any, **_: Any) -> int:
    """Every pair of a graph, as by the direct formula. The kernels skip most of them."""
    query_batch, base_batch, graphs = rest[:3]
    if query_batch is None:
        return 2 * query.numel() * len(query if base is None else base) // graphs
    candidates = query_batch if base_batch is None else base_batch
    sizes = candidates.bincount(minlength=int(query_batch.max()) + 1)
    return 2 * query.shape[1] * int(sizes[query_batch].sum())


@register_flop_formula(torch.ops.fastgraph.step, get_raw=True)
def _step(ptr: Tensor, *_: Any, out_val: Tensor) -> int:
    return 2 * int(ptr[-1]) * out_val.shape[1]


@register_flop_formula(torch.ops.fastgraph.attention, get_raw=True)
def _attention(csr: list[Tensor], *rest: Any, out_val: tuple[Tensor, ...]) -> int:
    self_loops, (targets, heads, width) = rest[3], out_val[0].shape
    return 2 * (int(csr[0][-1]) + targets * self_loops) * heads * width


@register_flop_formula(torch.ops.aten._fft_r2c, get_raw=True)
def _real_fft(x: Tensor, dims: list[int], *_: Any, **__: Any) -> int:
    return round(2.5 * x.numel() * math.log2(math.prod(x.shape[dim] for dim in dims)))


@register_flop_formula(torch.ops.aten._fft_c2r, get_raw=True)
def _real_inverse(x: Tensor, dims: list[int], *_: Any, out_val: Tensor) -> int:
    return _real_fft(out_val, dims)


@register_flop_formula(torch.ops.aten._fft_c2c, get_raw=True)
def _complex_fft(x: Tensor, dims: list[int], *_: Any, **__: Any) -> int:
    return 2 * _real_fft(x, dims)


def cost(model: Scorer, data: Prepared) -> dict[str, Any]:
    """Per window of the test part. `flops` is None where the count would miss the graphs' work."""
    network = model.network if isinstance(model, Model) else None
    context, group = (network.context, network.group) if network else (1, 1)
    signals = [path.signal for path in sample_of_test(data, context, TIMED_WINDOWS)]
    # One batch is scored in this thread, where the counter is. It also warms up for the timing.
    batch = sorted(signals, key=len, reverse=True)[:group]
    with FlopCounterMode(display=False) as counter:
        windows = len(model.score(batch).scores)
    counted = isinstance(model, Model) and fg.backend(model.device) != "reference"
    started = time.perf_counter()
    timed = len(model.score(signals).scores)
    return {
        "flops": round(counter.get_total_flops() / windows) if counted else None,
        "seconds": (time.perf_counter() - started) / timed,
    }
