"""Selects the contenders of a case for a device, and checks that their results agree."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch

from benchmarks import peers
from benchmarks.case import COMPILED, EAGER, OURS_COMPILED, Case
from benchmarks.topk_cases import MATMUL

TF32 = " with TF32"  # the name suffix of a peer that runs with TF32 matmuls
CPU_ONLY = {"FAISS", "cKDTree", "pykdtree", "fpsample"}
GPU_ONLY = {peers.TURBO, "FlashLib"}


def contenders(case: Case, device: torch.device, compiled: bool) -> list[str]:
    """The names to time. In large float32 GPU cases, peers that use matmul also run with TF32."""
    left_out = CPU_ONLY if device.type == "cuda" else GPU_ONLY
    left_out = left_out | (set() if compiled else {COMPILED, OURS_COMPILED})
    names = [name for name in case.contenders if name not in left_out]
    if case.gpu_only and "bfloat16" not in case.name and case.group != "building graphs":
        names += [name + TF32 for name in names if name in (EAGER, COMPILED, MATMUL, peers.CSR)]
    return names


@contextlib.contextmanager
def precision_of(contender: str) -> Iterator[None]:
    before = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision("high" if contender.endswith(TF32) else before)
    try:
        yield
    finally:
        torch.set_float32_matmul_precision(before)


def assert_agree(got: Any, want: Any, tolerance: float) -> None:
    """Allows 0.1% of the values to differ, since rounding can swap nearly tied neighbours."""
    want = torch.as_tensor(want).flatten().double()
    got = torch.as_tensor(got).flatten().to(want)
    assert got.shape == want.shape
    close = (got - want).abs() <= tolerance * want.abs().max().clamp_min(1)
    share = close.double().mean().item()
    assert share >= 0.999, f"only {share:.2%} of the values agree with fastgraph's"
