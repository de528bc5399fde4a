"""Checks that each contender agrees with fastgraph, then times it."""

import functools

import pytest
import torch

from benchmarks import contest, measure, peers
from benchmarks.case import EAGER, OURS, RAW, Fresh


@functools.lru_cache(maxsize=1)
def prepared_with_our_result(case, device):
    torch.manual_seed(0)
    prepared = case.prepare(device)
    ours = case.contenders[0]
    return prepared, prepared.compared[ours]() if prepared.compared else prepared.calls[ours]()()


def checked_call(case, contender, device):
    prepared, ours = prepared_with_our_result(case, device)
    name = contender.removesuffix(contest.TF32)
    call = prepared.calls[name]()
    result = call()  # also the warm-up
    tolerance = prepared.tolerance if name == contender else max(prepared.tolerance, 1e-2)
    contest.assert_agree(
        prepared.compared[name]() if prepared.compared else result, ours, tolerance
    )
    return prepared, call


def measurements(case, contender, prepared, call, device, option):
    on_gpu, is_ours = device.type == "cuda", contender.startswith(OURS)
    timing = (0.2, 2) if option("quick") else (0.5, 3)
    found = {"seconds": measure.best_seconds(call, device, *timing)}
    if (case.memory or on_gpu) and contender in (OURS, RAW, EAGER):
        found["peak"] = measure.peak_bytes(call, device)
    if case.memory and prepared.inputs and contender in (RAW, EAGER):
        found["kept"] = measure.kept_bytes(call, prepared.inputs)
    if is_ours and (on_gpu or option("profile")):
        found["kernels"] = measure.kernel_table(call, device)
    # CUDA graph capture would miss the work of a peer that uses its own stream or runs on the host.
    uncapturable = contender in (peers.DGL, peers.TURBO) or contender.endswith("on the host")
    if on_gpu and not uncapturable and not (is_ours and isinstance(call, Fresh)):
        found["replayed"] = measure.replayed_seconds(call, device)
    return found


def test_speed(case, contender, device, results, pytestconfig):
    try:
        with contest.precision_of(contender):
            prepared, call = checked_call(case, contender, device)
            if results is not None:
                found = measurements(
                    case, contender, prepared, call, device, pytestconfig.getoption
                )
                results.add(case, contender, prepared.work, found)
    except torch.OutOfMemoryError:
        if contender.startswith(OURS):
            raise
    else:
        return
    # Skip outside the `except` block, whose traceback keeps the peer's tensors alive.
    pytest.skip(f"{contender} ran out of memory")
