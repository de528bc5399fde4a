"""Dense projections. Once the sparse part is fast, these are most of a layer's time.

Graph layers multiply tall, thin matrices, on which torch's CPU matmul can fall to a fifth of the
processor's peak speed. So the CPU has its own kernel, while GPUs use torch's matmul.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from ...checks import check_floats
from ...dispatch import differentiable, primitive, product_type
from ...dispatch.precision import is_autocast
from ...dispatch.sizes import is_below

# Calling our kernel and its backward from Python costs about 40 µs more than calling torch's, so
# products with fewer multiplications than this are left to torch.
_TINY = 2**19
# With more rows than this, a BLAS library may split the weight gradient's sum between threads, and
# its rounding would then depend on the number of threads. Such products always use our kernel.
_FEW_ROWS = 512


def _plain_matmul(left: Sequence[Tensor], right: Sequence[Tensor], bias: Tensor | None) -> Tensor:
    out = bias
    for a, b in zip(left, right, strict=True):
        out = a @ b if out is None else torch.addmm(out, a, b)
    assert out is not None
    return out


def _flops(left: list[Tensor], right: list[Tensor], _: Tensor | None) -> int:
    return sum(2 * a.numel() * b.shape[1] for a, b in zip(left, right, strict=True))


@primitive(_plain_matmul, _flops)
def _matmul(kernels: Any, left: list[Tensor], right: list[Tensor], bias: Tensor | None) -> Tensor:
    """Σ left[p] @ right[p] + bias, for matrices of any strides."""
    out = left[0].new_empty(left[0].shape[0], right[0].shape[1])
    kernels.matmul(left, right, bias if bias is None else bias.contiguous(), out)
    return out


def _unpack(x: Tensor, count: int, rest: Sequence[Tensor]) -> tuple[list[Tensor], Sequence[Tensor]]:
    """Splits the arguments (x, *rest) into the first `count`, the inputs, and then the weights."""
    return [x, *rest[: count - 1]], rest[count - 1 :]


class _Linear(torch.autograd.Function):
    """`linear_sum` if `count`, the number of inputs, is above 1, and otherwise `linear_each`.

    The two share a class because the input gradient of each has the form of the other.
    """

    @staticmethod
    def forward(ctx: Any, x: Tensor, count: int, bias: Tensor | None, *rest: Tensor) -> Any:
        ctx.count = count
        ctx.save_for_backward(x, *rest)
        xs, weights = _unpack(x, count, rest)
        if count > 1:
            return (_matmul(xs, [w.t() for w in weights], bias),)
        return tuple(_matmul(xs, [w.t()], None if p else bias) for p, w in enumerate(weights))

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        saved, count, needed = ctx.saved_tensors, ctx.count, ctx.needs_input_grad
        xs, weights = saved[:count], saved[count:]
        grad_bias = None
        if needed[2]:
            ones = grads[0].new_ones(1, 1).expand(1, grads[0].shape[0])
            grad_bias = _matmul([ones], [grads[0]], None).squeeze(0)
        if count == 1:
            grad_xs = [_matmul(list(grads), list(weights), None) if needed[0] else None]
        else:
            wanted = zip(weights, (needed[0], *needed[3:]), strict=False)
            grad_xs = [_matmul([grads[0]], [w], None) if need else None for w, need in wanted]
        grad_weights = [
            _matmul([grads[p % len(grads)].t()], [xs[p % count]], None) if need else None
            for p, need in enumerate(needed[2 + count :])
        ]
        return grad_xs[0], None, grad_bias, *grad_xs[1:], *grad_weights


def _plain_linear(x: Tensor, count: int, bias: Tensor | None, *rest: Tensor) -> Sequence[Tensor]:
    if count == 1:
        return [functional.linear(x, w, None if p else bias) for p, w in enumerate(rest)]
    xs, weights = _unpack(x, count, rest)
    return [_plain_matmul(xs, [w.t() for w in weights], bias)]


_linear = differentiable(_Linear, _matmul, _plain_linear, autocasts=True)


def _is_tiny(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> bool:
    """Whether to use torch's product. False for invalid arguments, which `_apply` then reports."""
    if not (isinstance(x, Tensor) and isinstance(weight, Tensor)):
        return False
    if not (x.dtype == weight.dtype and x.dim() and weight.dim() == 2):
        return False
    (outputs, inputs), size = weight.shape, x.numel()
    if not (is_below(size * outputs, _TINY) and size <= _FEW_ROWS * inputs):
        return False
    bias_fits = bias is None or (isinstance(bias, Tensor) and bias.shape == (outputs,))
    return bias_fits and x.shape[-1] == inputs


def _apply(xs: Sequence[Tensor], weights: Sequence[Tensor], bias: Tensor | None) -> list[Tensor]:
    x = xs[0]
    check_floats("linear", "x", x)
    for p, weight in enumerate(weights):
        given = xs[p % len(xs)]
        outputs = weights[0].shape[0] if p and len(xs) > 1 else "out"  # summed terms must agree
        check_floats("linear", "weight", weight, (outputs, "in"))
        check_floats("linear", "x", given, (*x.shape[:-1], weight.shape[1]), like=weight)
        if given.dtype != weight.dtype and not is_autocast(given):
            raise ValueError(f"linear: x must be {weight.dtype}, as the weights, got {given.dtype}")
    if bias is not None:
        check_floats("linear", "bias", bias, weights[0].shape[:1], like=x)
    dtype = product_type(x)
    if dtype != x.dtype:
        xs, weights = [t.to(dtype) for t in xs], [t.to(dtype) for t in weights]
        bias = None if bias is None else bias.to(dtype)
        return [out.to(x.dtype) for out in _apply(xs, weights, bias)]
    if x.dim() == 2:
        return list(_linear(x, len(xs), bias, *xs[1:], *weights))
    outs = _apply([given.unsqueeze(0).flatten(0, -2) for given in xs], weights, bias)
    return [out.reshape(*x.shape[:-1], out.shape[1]) for out in outs]


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """A linear projection, x weightᵀ + bias, as in `torch.nn.functional.linear`.

    On a CPU it runs on a kernel that is tuned for many rows and few channels.

    Args:
        x: [..., in].
        weight: [out, in].
        bias: [out].

    Returns:
        [..., out].
    """
    if _is_tiny(x, weight, bias):
        return functional.linear(x, weight, bias)
    return _apply([x], [weight], bias)[0]


def linear_sum(
    xs: Sequence[Tensor], weights: Sequence[Tensor], bias: Tensor | None = None
) -> Tensor:
    """A sum of linear projections, Σₚ xs[p] weights[p]ᵀ + bias.

    This equals one `linear` of the concatenated inputs, but nothing is concatenated.

    Args:
        xs: Tensors [..., inₚ], which differ only in their last axis.
        weights: One matrix [out, inₚ] for each input.
        bias: [out].

    Returns:
        [..., out].
    """
    if len(xs) != len(weights):
        raise ValueError(f"linear_sum: {len(xs)} inputs need as many weights, got {len(weights)}")
    if not weights:
        raise ValueError("linear_sum: needs at least one input, got none")
    # torch would broadcast terms of different shapes, so leave those to `_apply` to report.
    others = range(1, len(xs))
    is_tiny = _is_tiny(xs[0], weights[0], bias)
    for p in others:
        is_tiny = (
            is_tiny
            and _is_tiny(xs[p], weights[p])
            and xs[p].shape[:-1] == xs[0].shape[:-1]
            and weights[p].shape[0] == weights[0].shape[0]
        )
    if not is_tiny:
        return _apply(xs, weights, bias)[0]
    out = functional.linear(xs[0], weights[0], bias)
    for p in others:
        x, weight = xs[p], weights[p]
        out = out.addmm(x, weight.t()) if x.dim() == 2 else out + functional.linear(x, weight)
    return out


def linear_each(x: Tensor, weights: Sequence[Tensor], bias: Tensor | None = None) -> list[Tensor]:
    """Several linear projections of one input: x weights[p]ᵀ for each p.

    The backward pass is faster than that of separate `linear` calls, because it writes the gradient
    of `x` once and does not add up one tensor per weight.

    Args:
        x: [..., in].
        weights: Matrices [outₚ, in].
        bias: [out₀], which is added to the first result only.

    Returns:
        A list with one tensor [..., outₚ] for each weight.
    """
    if all(_is_tiny(x, weight, None if p else bias) for p, weight in enumerate(weights)):
        return list(_plain_linear(x, 1, bias, *weights))
    return _apply([x], weights, bias)
