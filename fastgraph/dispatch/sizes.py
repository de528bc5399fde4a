"""Helpers for sizes: integers in eager mode, symbolic when compiled, and tensors when traced."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .modes import exporting

# The limit on nodes, edges and k. Indices are 32 bits wide, and kernels round sizes up to a block.
MAX_SIZE = 2**31 - 1024


def size_condition_holds(condition: Any) -> bool:
    """Evaluates a condition on sizes.

    If the compiler cannot decide it, this returns True and the compiled code asserts it at runtime.
    """
    if not torch.compiler.is_dynamo_compiling() and type(condition) is bool:
        return condition
    if not torch.compiler.is_compiling():
        return bool(condition)
    # This import is slow, so it waits until the compiler has loaded the module anyway.
    from torch.fx.experimental.symbolic_shapes import guard_or_true

    if not guard_or_true(condition):
        return False
    torch._check(condition)
    return True


def is_known(size: int) -> bool:
    """Whether code may branch on `size`. When compiling, a data-dependent size is unknown."""
    if not torch.compiler.is_compiling():
        return True
    from torch.fx.experimental.symbolic_shapes import guard_or_false

    return guard_or_false(size > 1) or guard_or_false(size <= 1)


def is_below(size: Any, limit: int) -> bool:
    """Whether `size` < `limit`. Always False when compiling, to avoid a recompilation per size."""
    return not torch.compiler.is_dynamo_compiling() and type(size) is int and size < limit


def is_size(value: Any) -> bool:
    return isinstance(value, (int, torch.SymInt)) or (torch.is_tensor(value) and exporting())


def is_within(size: Any, least: int) -> bool:
    """Whether `least` <= size <= `MAX_SIZE`. Always True on export, to leave sizes unbounded."""
    if not torch.compiler.is_dynamo_compiling() and type(size) is int:
        return least <= size <= MAX_SIZE
    return exporting() or size_condition_holds((least <= size) & (size <= MAX_SIZE))


def smaller(a: Any, b: Any) -> Any:
    """The smaller of two sizes."""
    if torch.jit.is_tracing():
        return torch.minimum(torch.as_tensor(a), torch.as_tensor(b))
    return torch.sym_min(a, b) if torch.compiler.is_compiling() else min(a, b)


def count_from(value: Tensor, most: int) -> Any:
    """Reads a scalar tensor as a size, which must lie in [0, most]. This waits for a GPU."""
    if torch.jit.is_tracing():
        return value.long()
    count = value.long().item()
    if torch.compiler.is_compiling():
        torch._check(count >= 0)
        torch._check(count <= most)
    return count


def call_on_rows(network: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """Calls `network(x)`, for `x` [..., rows, F] whose number of rows may depend on the data.

    To compile a batch norm, torch must be able to prove that it gets at least two rows. So if the
    number is unknown, `x` is padded to at least two rows, and the padding is cut from the result.
    """
    rows = x.shape[-2]
    if is_known(rows):
        return network(x)
    padded = torch.cat([x, x.new_zeros(*x.shape[:-2], 2, x.shape[-1])], -2)
    kept = count_from(torch.full((), rows, dtype=torch.int64).clamp_min(2), rows + 2)
    torch._check(kept >= 2)
    torch._check(kept >= rows)
    torch._check(kept <= MAX_SIZE)  # torch's own bound can overflow ONNX's int64
    return network(padded.narrow(-2, 0, kept)).narrow(-2, 0, rows)
