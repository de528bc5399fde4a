"""Every kernel compiles for NVIDIA and AMD. The interpreter accepts code that would not."""

import os
import re
import sys

import pytest
import torch

if os.environ.get("TRITON_INTERPRET") == "1":
    pytest.skip("a process that interprets kernels cannot compile them", allow_module_level=True)
triton = pytest.importorskip("triton")

from tests.triton import launches  # noqa: E402
from tests.triton.compiler import SHARED_MEMORY, TARGETS, compiling  # noqa: E402

F32, F16, BF16 = torch.float32, torch.float16, torch.bfloat16
NODES = 20_000

# Between them, these start every kernel, and take each side of its main compile-time branches.
ON_ALL_TARGETS = [
    (launches.topk, F32, 32, 16, "euclidean"),
    (launches.topk, BF16, 512, 10, "dot"),
    (launches.step, F32, 64, True),
    (launches.step, BF16, 1, False),
    (launches.edge_dot, F16, 50),
    (launches.row_max, F32, 64),
    (launches.attention, F32, 4, 32, "gat", True),
    (launches.attention, BF16, 8, 8, "v2", True),
    (launches.attention, F16, 4, 16, "dot", True),
    (launches.edge_softmax, 3),
    (launches.graphs,),
    (launches.scales,),
    (launches.farthest, F32, 3),
    (launches.unit_rows, 10),
    (launches.edge_add, BF16, 64, False),
    (launches.activation_sum, F32, 64, "gelu", True),
    (launches.topk, F32, 3, 16, "cosine"),
]
ON_HOPPER = [
    (launches.topk, F32, 3, 16, "euclidean"),
    (launches.recurrence, F32, 32),
    (launches.step_by_head, F16, 4, 16),
    (launches.weighted_min, 3, 20),
    (launches.edge_add, F32, 7, True),
    (launches.activation_sum, BF16, 128, "softplus", True),
    (launches.activation_sum, F16, 50, "tanh", False),
    (launches.activation_sum, F32, 3, "leaky_relu", False),
    (launches.topk, F16, 2, 200, "euclidean"),
    (launches.topk, F32, 2, 40, "dot"),
    (launches.topk, F32, 5, 40, "dot"),
    (launches.topk, F32, 64, 128, "cosine"),
    (launches.farthest, F16, 40),
    (launches.step, F32, 50, False),
    (launches.step, F16, 256, True),
    (launches.attention, F16, 3, 20, "gat", False),
    (launches.attention, F32, 1, 7, "gat", False),
    (launches.attention, F32, 1, 64, "v2", False),
    (launches.attention, F32, 4, 1024, "gat", False),
    (launches.attention, F32, 1, 5000, "v2", False),
    (launches.attention, F32, 4, 32, "dot", False),
]
CASES = [(t, case) for t in TARGETS for case in ON_ALL_TARGETS] + [("sm_90", c) for c in ON_HOPPER]


def compile_cases(target, cases, nodes=NODES):
    with compiling(target) as kernels:
        for launcher, *shape in cases:
            launcher(nodes, *shape)
    return kernels


def label(value):
    return value if isinstance(value, str) else "-".join([value[0].__name__, *map(str, value[1:])])


@pytest.mark.parametrize(("target", "case"), CASES, ids=label)
def test_fits_on_chip_and_uses_no_atomics(target, case):
    kernels = compile_cases(target, [case])
    assert kernels
    for kernel in kernels:
        assert kernel.shared <= SHARED_MEMORY[target], kernel.name
        assert kernel.spilled == 0, kernel.name
        atomics = re.findall(r"\b(?:atom|red)\.\S+|\w*_atomic_\w+", kernel.assembly)
        if kernel.name in ("_count_before", "_sort_keys"):  # they count edges, in integers
            atomics = [name for name in atomics if re.search(r"f(16|32|64)", name)]
        assert not atomics, kernel.name


@pytest.mark.parametrize("target", TARGETS)
def test_every_kernel_is_compiled(target):
    modules = [m for name, m in sys.modules.items() if re.match(r"fastgraph\..*triton", name)]
    functions = [f for m in modules for f in vars(m).values() if isinstance(f, triton.JITFunction)]
    entry_points = {f.__name__ for f in functions if f.do_not_specialize}
    assert {kernel.name for kernel in compile_cases(target, ON_ALL_TARGETS)} == entry_points


@pytest.mark.parametrize(
    ("target", "product", "wide_load"),
    [
        ("sm_80", "mma.sync", "ld.global.v4"),
        ("sm_90", "wgmma.mma_async", "ld.global.v4"),
        ("gfx942", "v_mfma", "load_dwordx4"),
    ],
)
def test_uses_tensor_cores_and_wide_loads(target, product, wide_load):
    kernels = compile_cases(target, [ON_ALL_TARGETS[0], ON_ALL_TARGETS[2], ON_ALL_TARGETS[6]])
    assembly = {kernel.name: kernel.assembly for kernel in kernels}
    assert product in assembly["_sweep"]
    for name in ("_select", "_step", "_attention", "_attention_summary", "_attention_sources"):
        assert wide_load in assembly[name], name


def test_other_sizes_of_graph_compile_nothing_new():
    usual = set(compile_cases("sm_90", ON_ALL_TARGETS))
    assert set(compile_cases("sm_90", ON_ALL_TARGETS, 100_003)) <= usual
    for nodes in (1, 17):  # small searches skip the filter, and so compile a kernel of their own
        assert set(compile_cases("sm_90", ON_ALL_TARGETS[2:-1], nodes)) <= usual
    small = compile_cases("sm_90", ON_ALL_TARGETS[:1], 64)
    assert [kernel.name for kernel in small] == ["_scan"] and small[0].spilled == 0
