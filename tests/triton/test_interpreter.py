"""The checks added to the interpreter catch planted faults. Run with `--backend triton`."""

import os

import pytest
import torch

if os.environ.get("TRITON_INTERPRET") != "1":
    pytest.skip("needs the interpreter", allow_module_level=True)

import triton
import triton.language as tl
from triton.runtime.errors import InterpreterError

from fastgraph.ops.aggregate import triton as sparse
from fastgraph.ops.aggregate import triton_walk


@triton.jit
def copy(source, target, read_at, write_at):
    lane = tl.arange(0, 4)
    values = tl.load(source + tl.program_id(0) * read_at + lane)
    tl.store(target + tl.program_id(0) * write_at + lane, values)


def test_a_planted_out_of_bounds_read_is_caught(monkeypatch):
    """Runs the real `step` without its column mask. The result would still be right."""

    @triton.jit
    def read(x, index, live, column, width):
        return tl.load(x + index * width + column, live, 0.0)

    def product():
        ptr, col, edge = (torch.tensor(v, dtype=torch.int32) for v in ([0, 2], [0, 1], [0, 1]))
        x, out = torch.arange(6.0).view(2, 3), torch.empty(1, 3)
        sparse.step(ptr, col, edge, *[None] * 4, False, x, 1.0, *[None] * 3, out)
        return out.tolist()

    assert product() == [[3, 5, 7]]
    assert sparse.read is triton_walk.read
    monkeypatch.setattr(sparse, "read", read)
    with pytest.raises(InterpreterError, match="a load is out of bounds"):
        product()


@pytest.mark.parametrize(
    ("read_at", "write_at", "message"),
    [(5, 4, "a load is out"), (-1, 4, "a load is out"), (4, 5, "a store is out"), (4, 3, "race")],
)
def test_stray_accesses_are_caught(read_at, write_at, message):
    source, target = torch.randn(8), torch.empty(8)
    copy[(2,)](source, target, 4, 4)
    assert torch.equal(source, target)
    with pytest.raises(InterpreterError, match=message):
        copy[(2,)](source, target, read_at, write_at)


def test_reading_what_another_program_writes_is_caught():
    x = torch.randn(8)
    with pytest.raises(InterpreterError, match="race"):
        copy[(2,)](x, x, 0, 4)


def test_bfloat16_rounds_to_nearest():
    source, target = torch.randn(64), torch.empty(64, dtype=torch.bfloat16)
    copy[(16,)](source, target, 4, 4)
    assert torch.equal(target, source.bfloat16())
