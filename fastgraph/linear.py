"""Dense projections. Once the sparse part is fast, these are most of a layer's time.

Graph layers multiply tall, thin matrices, on which torch's CPU matmul can fall to a fifth of the
processor's peak. So the CPU has a kernel of its own; GPUs keep torch's.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from .backends import backward_by_reference, on_gpu_kernels, use_reference
from .checks import check_floats
from .primitive import distinct, has_gradient, primitive

# Calling our kernel and its backward from Python costs some 40 µs more than calling torch's. The
# kernel wins that back only above about a million multiplications.
_TINY = 2**19
_FEW_ROWS = 512  # beyond, a BLAS may split the weight gradient's sum, and its bits, by thread
_FAST_BFLOAT16 = torch.backends.cpu.get_cpu_capability() == "AVX512"  # else torch has no kernel


def _is_tiny(x: Tensor, weight: Tensor) -> bool:
    """Also false for a mismatch, which the longer way reports."""
    return (
        not torch.compiler.is_compiling()  # a branch on the size would mean compiling again
        and isinstance(x, Tensor)
        and x.dtype == weight.dtype
        and x.shape[-1:] == weight.shape[1:]
        and x.numel() * weight.shape[0] < _TINY
        and x.numel() <= _FEW_ROWS * weight.shape[1]
    )


def _plain(left: Sequence[Tensor], right: Sequence[Tensor], bias: Tensor | None) -> Tensor:
    out = bias
    for a, b in zip(left, right, strict=True):
        out = a @ b if out is None else torch.addmm(out, a, b)
    assert out is not None
    return out


@primitive
def _matmul(kernels: Any, left: list[Tensor], right: list[Tensor], bias: Tensor | None) -> Tensor:
    """Σ left[p] @ right[p] + bias, for matrices of any strides."""
    out = left[0].new_empty(left[0].shape[0], right[0].shape[1])
    kernels.matmul(left, right, bias if bias is None else bias.contiguous(), out)
    return out


class _Linear(torch.autograd.Function):
    """Many inputs summed into one output, or one input fanned out: each is the other's backward."""

    @staticmethod
    def forward(ctx: Any, count: int, bias: Tensor | None, *tensors: Tensor) -> tuple[Tensor, ...]:
        ctx.count = count
        ctx.save_for_backward(*tensors)
        return tuple(_project(_matmul, tensors[:count], [w.t() for w in tensors[count:]], bias))

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        saved, count, needed = ctx.saved_tensors, ctx.count, ctx.needs_input_grad
        xs, weights = saved[:count], saved[count:]
        matmul = _plain if backward_by_reference(grads[0]) else _matmul
        grad_bias = None
        if needed[1]:
            ones = grads[0].new_ones(1, 1).expand(1, grads[0].shape[0])
            grad_bias = matmul([ones], [grads[0]], None).squeeze(0)
        if count == 1:
            grad_xs = [matmul(list(grads), list(weights), None) if needed[2] else None]
        else:
            wanted = zip(weights, needed[2:], strict=False)
            grad_xs = [matmul([grads[0]], [w], None) if need else None for w, need in wanted]
        grad_weights = [
            matmul([grads[p % len(grads)].t()], [xs[p % count]], None) if need else None
            for p, need in enumerate(needed[2 + count :])
        ]
        return None, grad_bias, *grad_xs, *grad_weights


def _project(
    matmul: Any, xs: Sequence[Tensor], right: Sequence[Tensor], bias: Tensor | None
) -> list[Tensor]:
    if len(xs) > 1:
        return [matmul(list(xs), list(right), bias)]
    return [matmul([xs[0]], [w], None if p else bias) for p, w in enumerate(right)]


def _apply(xs: Sequence[Tensor], weights: Sequence[Tensor], bias: Tensor | None) -> list[Tensor]:
    x = xs[0]
    autocast = not x.is_meta and torch.is_autocast_enabled(x.device.type)
    for p, weight in enumerate(weights):
        given = xs[p % len(xs)]
        check_floats("linear", "x", given, (*x.shape[:-1], weight.shape[1]), like=weight)
        if given.dtype != weight.dtype and not autocast:
            raise ValueError(f"linear: x must be {weight.dtype}, as the weights, got {given.dtype}")
    lead = x.shape[:-1]
    if x.dim() != 2:
        xs = [given.unsqueeze(0).flatten(0, -2) for given in xs]
    torch_is_faster = x.dtype == torch.bfloat16 and _FAST_BFLOAT16
    plain = autocast or torch_is_faster or on_gpu_kernels(x) or use_reference(x)
    if not plain and x.element_size() == 2:  # torch's own can be twenty times slower
        xs, weights = [t.float() for t in xs], [t.float() for t in weights]
        bias = None if bias is None else bias.float()
        outs = [out.to(x.dtype) for out in _apply(xs, weights, bias)]
    elif plain:
        outs = _project(_plain, xs, [w.t() for w in weights], bias)
    elif not has_gradient(*xs, *weights, bias):
        # With no gradient to record, torch.compile miscounts the arguments of `_Linear.forward`.
        outs = _project(_matmul, xs, [w.t() for w in weights], bias)
    else:
        outs = list(_Linear.apply(len(xs), bias, *distinct(*xs, *weights)))
    return outs if x.dim() == 2 else [out.reshape(*lead, out.shape[1]) for out in outs]


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """x Wᵀ + bias, for `x` [..., in] and `weight` [out, in]."""
    if _is_tiny(x, weight):
        return functional.linear(x, weight, bias)
    return _apply([x], [weight], bias)[0]


def linear_sum(
    xs: Sequence[Tensor], weights: Sequence[Tensor], bias: Tensor | None = None
) -> Tensor:
    """Σ xs[p] weights[p]ᵀ + bias, written once and without concatenating."""
    if not all(map(_is_tiny, xs, weights)):
        return _apply(xs, weights, bias)[0]
    out = functional.linear(xs[0], weights[0], bias)
    for x, weight in zip(xs[1:], weights[1:], strict=True):
        out = out.addmm(x, weight.t()) if x.dim() == 2 else out + functional.linear(x, weight)
    return out


def linear_each(x: Tensor, weights: Sequence[Tensor], bias: Tensor | None = None) -> list[Tensor]:
    """[x Wᵀ for W in weights], with `bias` added to the first. x's gradient is written once."""
    if not all(_is_tiny(x, weight) for weight in weights):
        return _apply([x], weights, bias)
    return [functional.linear(x, w, None if p else bias) for p, w in enumerate(weights)]
