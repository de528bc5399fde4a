"""Checks that each contender agrees with fastgraph, then times it."""

import functools

import torch

from benchmarks import measure
from benchmarks.case import EAGER, OURS, RAW


@functools.lru_cache(maxsize=1)
def prepared_with_our_result(case, device):
    torch.manual_seed(0)
    prepared = case.prepare(device)
    ours = case.contenders[0]
    return prepared, prepared.compared[ours]() if prepared.compared else prepared.calls[ours]()()


def assert_agree(got, want, tolerance):
    """Rounding may swap a near tie between neighbours, so a thousandth of the values may differ."""
    got, want = (torch.as_tensor(x).cpu().flatten().double() for x in (got, want))
    assert got.shape == want.shape
    close = (got - want).abs() <= tolerance * want.abs().max().clamp_min(1)
    assert close.double().mean() >= 0.999


def test_speed(benchmark, case, contender, device, results, pytestconfig):
    prepared, ours = prepared_with_our_result(case, device)
    call = measure.finished(prepared.calls[contender](), device)
    result = call()  # also the warm-up
    assert_agree(
        prepared.compared[contender]() if prepared.compared else result, ours, prepared.tolerance
    )

    quick = pytestconfig.getoption("quick")
    rounds = int((0.3 if quick else 0.7) / measure.seconds(call))
    benchmark.pedantic(call, rounds=min(max(rounds, 1 if quick else 3), 2000))
    row = results.setdefault((case.group, case.name), {"seconds": {}, "peak": {}, "kept": {}})
    row["seconds"][contender] = benchmark.stats.stats.min
    row["work"] = prepared.work
    if case.memory and contender in (OURS, RAW, EAGER):
        row["peak"][contender] = measure.peak_bytes(call, device)
        if case.group == "kept for backward":
            graph = prepared.graph_bytes if contender == OURS else 0  # a Graph's are there already
            row["kept"][contender] = measure.kept_bytes(call, prepared.inputs) - graph
