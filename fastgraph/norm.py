"""Batch normalisation, ReLU and max pooling as one op.

After a fast graph layer, torch's three are most of a block's time on a CPU: each writes a tensor
of its own, forward and backward. So the CPU has a kernel for them; GPUs and compilers keep torch's.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn import BatchNorm1d, functional

from .backends import backward_by_reference
from .checks import check_count, check_floats, on_cpu_kernels
from .primitive import dense, differentiate, has_gradient, primitive

_OP = "batch_norm_relu"


@primitive
def _moments(kernels: Any, x: Tensor) -> Tensor:
    """[2, C]: the mean and biased variance of `x` [rows, C]."""
    moments = x.new_empty(2, x.shape[1])
    kernels.moments(x.contiguous(), moments)
    return moments


@primitive
def _norm_relu(kernels: Any, inputs: list[Tensor], eps: float, pool: int) -> Tensor:
    """`inputs` are x [B, T, C], the moments, the weight and the bias."""
    sequences, steps, width = inputs[0].shape
    out = inputs[0].new_empty(sequences, -(-steps // pool), width)
    kernels.norm_relu(*dense(*inputs), eps, pool, out)
    return out


@primitive
def _norm_relu_backward(
    kernels: Any, inputs: list[Tensor], eps: float, pool: int, own_moments: bool, grad: Tensor
) -> tuple[Tensor, Tensor]:
    """The gradients of x, and of the weight and bias as [2, C]."""
    grads = inputs[0].new_empty(inputs[0].shape), inputs[1].new_empty(inputs[1].shape)
    kernels.norm_relu_backward(*dense(*inputs), eps, pool, own_moments, grad.contiguous(), *grads)
    return grads


def _relu_and_pool(rows: Tensor, like: Tensor, pool: int) -> Tensor:
    """In plain torch, from `like`'s normalised rows. Pooling takes a channels-last image."""
    y = rows.relu().view(like.shape)
    if pool == 1:
        return y
    image = y.unsqueeze(0).flatten(0, -3).unsqueeze(1).permute(0, 3, 1, 2)
    pooled = functional.max_pool2d(image, (1, pool), ceil_mode=True).permute(0, 2, 3, 1)
    return pooled.reshape(*y.shape[:-2], *pooled.shape[2:])


class _NormReLU(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, options: tuple[float, int, bool], *inputs: Tensor) -> Tensor:
        ctx.options = options
        ctx.save_for_backward(*inputs)
        return _norm_relu(list(inputs), *options[:2])

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, moments, weight, bias = inputs = ctx.saved_tensors
        eps, pool, own_moments = ctx.options
        if not backward_by_reference(grad):
            grad_x, affine = _norm_relu_backward(list(inputs), eps, pool, own_moments, grad)
            return None, grad_x, None, affine[0], affine[1]

        def plain(x: Tensor, weight: Tensor, bias: Tensor) -> list[Tensor]:
            mean, variance = (x.mean((0, 1)), x.var((0, 1), False)) if own_moments else moments
            return [_relu_and_pool((x - mean) * (variance + eps).rsqrt() * weight + bias, x, pool)]

        grads = differentiate(plain, [x, weight, bias], [grad])
        return None, grads[0], None, *grads[1:]


def _track(norm: Any, moments: Tensor, rows: int) -> None:
    """Updates the running statistics as `BatchNorm1d` does."""
    count = norm.num_batches_tracked.add_(1)
    share = 1 / int(count) if norm.momentum is None else norm.momentum
    norm.running_mean.lerp_(moments[0], share)
    norm.running_var.lerp_(moments[1] * (rows / (rows - 1)), share)


def _kernel_serves(x: Tensor, norm: BatchNorm1d, own_moments: bool) -> bool:
    """Otherwise torch does the work, or says what is wrong."""
    state = (norm.weight, norm.bias, norm.running_mean, norm.running_var)
    return (
        on_cpu_kernels(x)
        and x.element_size() > 2
        and x.numel() > own_moments * x.shape[-1]
        and norm.eps > 0
        and all(t is None or (t.dtype == x.dtype and t.is_cpu) for t in state)
    )


def batch_norm_relu(x: Tensor, norm: BatchNorm1d, pool: int = 1) -> Tensor:
    """`norm` over the last axis of `x`, then ReLU, then the maximum of every `pool` rows.

    Args:
        x: [..., T, C]: nodes or time steps, by channels.
        norm: Holds the parameters and running statistics, which are used and updated as its own
            `forward` would. Its hooks are not called.
        pool: The number of consecutive rows that give one. The last run may be shorter.

    Returns:
        [..., ceil(T / pool), C].
    """
    if not isinstance(norm, BatchNorm1d):
        raise TypeError(f"{_OP}: norm must be a torch.nn.BatchNorm1d, got {type(norm).__name__}")
    check_floats(_OP, "x", x)
    check_floats(_OP, "x", x, (*x.shape[:-2], "T", norm.num_features))
    pool = check_count(_OP, "pool", pool, least=1)
    rows, mean, variance = x.flatten(0, -2), norm.running_mean, norm.running_var
    own_moments = norm.training or mean is None
    if not _kernel_serves(x, norm, own_moments):
        return _relu_and_pool(BatchNorm1d.forward(norm, rows), x, pool)

    steps, width = x.shape[-2:]
    if own_moments:
        moments = _moments(rows.detach())
        if norm.training and norm.track_running_stats:
            _track(norm, moments, len(rows))
    else:
        moments = torch.stack([mean, variance])  # type: ignore[list-item]
    weight = x.new_ones(width) if norm.weight is None else norm.weight
    bias = x.new_zeros(width) if norm.bias is None else norm.bias
    inputs, pool = [rows.reshape(-1, steps, width), moments, weight, bias], min(pool, steps)
    if has_gradient(x, weight, bias):
        out = _NormReLU.apply((norm.eps, pool, own_moments), *inputs)
    else:
        out = _norm_relu(inputs, norm.eps, pool)
    return out.view(*x.shape[:-2], -1, width)
