"""Batch normalisation, ReLU and max pooling as one op.

Run separately, the three ops each write a full tensor in the forward and the backward pass. On a
CPU that is most of the time of a network block, so the CPU has a fused kernel. GPUs and compiled
code use torch's ops.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn import BatchNorm1d, functional

from ...checks import check_count, check_floats
from ...dispatch import contiguous, differentiable, differentiate, primitive

_OP = "batch_norm_relu"
# Calling the kernels from Python costs about 130 µs more than calling torch's ops. They are faster
# from this many elements on, or from an eighth as many with pooling, which is slow in torch.
_SMALL = 2**19


def _sequences(x: Tensor) -> Tensor:
    """Reshapes [..., T, C] to a contiguous [B, T, C]."""
    x = x.contiguous()
    return x if x.dim() == 3 else x.view(-1, *x.shape[-2:])


def _relu_and_pool(rows: Tensor, like: Tensor, pool: int) -> Tensor:
    """ReLU and pooling in plain torch, of normalised `rows` that are first reshaped as `like`.

    The pooling treats them as a channels-last image of height 1, which avoids a transposed copy.
    """
    y = rows.relu().view(like.shape)
    if pool == 1:
        return y
    image = y.unsqueeze(0).flatten(0, -3).unsqueeze(1).permute(0, 3, 1, 2)
    pooled = functional.max_pool2d(image, (1, pool), ceil_mode=True).permute(0, 2, 3, 1)
    return pooled.reshape(*y.shape[:-2], *pooled.shape[2:])


def _plain_moments(x: Tensor) -> Tensor:
    rows = x.flatten(0, -2)
    return torch.stack([rows.mean(0), rows.var(0, False)])


def _plain_norm_relu(inputs: list[Tensor], eps: float, pool: int) -> Tensor:
    x, (mean, variance), weight, bias = inputs
    return _relu_and_pool((x - mean) * (variance + eps).rsqrt() * weight + bias, x, pool)


def _plain_backward(
    inputs: list[Tensor], eps: float, pool: int, own_moments: bool, grad: Tensor
) -> tuple[Tensor, Tensor]:
    def forward(x: Tensor, weight: Tensor, bias: Tensor) -> list[Tensor]:
        moments = _plain_moments(x) if own_moments else inputs[1]
        return [_plain_norm_relu([x, moments, weight, bias], eps, pool)]

    grads: Any = differentiate(forward, [inputs[0], *inputs[2:]], [grad])
    return grads[0], torch.stack(grads[1:])


@primitive(_plain_moments)
def _moments(kernels: Any, x: Tensor) -> Tensor:
    """Returns [2, C]: the mean and the biased variance of each channel of `x` [..., C]."""
    moments = x.new_empty(2, x.shape[-1])
    kernels.moments(x.contiguous().flatten(0, -2), moments)
    return moments


@primitive(_plain_norm_relu)
def _norm_relu(kernels: Any, inputs: list[Tensor], eps: float, pool: int) -> Tensor:
    """`inputs` are x [..., T, C], the moments, the weight and the bias."""
    x = inputs[0]
    out = x.new_empty(*x.shape[:-2], -(-x.shape[-2] // pool), x.shape[-1])
    kernels.norm_relu(_sequences(x), *contiguous(*inputs[1:]), eps, pool, _sequences(out))
    return out


@primitive(_plain_backward)
def _norm_relu_backward(
    kernels: Any, inputs: list[Tensor], eps: float, pool: int, own_moments: bool, grad: Tensor
) -> tuple[Tensor, Tensor]:
    """Returns the gradient of x, and the gradients of the weight and bias stacked as [2, C].

    `own_moments` says that the moments were computed from x, so the gradient flows through them.
    """
    grad_x, affine = inputs[0].new_empty(inputs[0].shape), inputs[1].new_empty(inputs[1].shape)
    given = (_sequences(inputs[0]), *contiguous(*inputs[1:]), eps, pool, own_moments)
    kernels.norm_relu_backward(*given, _sequences(grad), _sequences(grad_x), affine)
    return grad_x, affine


class _NormReLU(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, options: tuple[float, int, bool], *rest: Tensor) -> Tensor:
        ctx.options = options
        ctx.save_for_backward(x, *rest)
        return _norm_relu([x, *rest], *options[:2])

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        eps, pool, own_moments = ctx.options
        grad_x, affine = _norm_relu_backward(list(ctx.saved_tensors), eps, pool, own_moments, grad)
        return grad_x, None, None, *affine.unbind()


_fused = differentiable(_NormReLU, _norm_relu)


def _track(norm: Any, moments: Tensor, rows: int) -> None:
    """Updates the running statistics as `BatchNorm1d` does."""
    count = norm.num_batches_tracked
    if count is not None:
        count.add_(1)
    if norm.running_mean is None:  # test-time adaptation methods remove the running statistics
        return
    momentum = norm.momentum
    if momentum is None:  # a cumulative average
        momentum = 0.0 if count is None else 1 / int(count)
    mean, variance = moments.unbind()
    norm.running_mean.lerp_(mean, momentum)
    norm.running_var.lerp_(variance * (rows / (rows - 1)), momentum)


def _uses_kernel(x: Tensor, norm: BatchNorm1d, pool: int) -> bool:
    """Whether to use the fused kernel. If not, torch's ops run, and report any invalid input."""
    return (
        _norm_relu.beats_torch(x, x.numel() * (8 if pool > 1 else 1) >= _SMALL)
        and x.numel() > x.shape[-1]
        and norm.eps > 0
        and all(
            t is None or (t.dtype == x.dtype and t.device == x.device)
            for t in (norm.weight, norm.bias, norm.running_mean, norm.running_var)
        )
    )


def batch_norm_relu(x: Tensor, norm: BatchNorm1d, pool: int = 1) -> Tensor:
    """Batch normalisation over the last axis of `x`, then ReLU, then max pooling over rows.

        y = relu((x - mean) / √(variance + eps) * weight + bias)
        out[..., t, :] = max of y[..., t * pool : (t + 1) * pool, :] over its rows

    Args:
        x: [..., T, C], with T nodes or time steps and C channels.
        norm: Provides the parameters and running statistics, which are used and updated as in its
            own `forward`. Its hooks are not called.
        pool: The size and stride of the pooling window. The last window may be shorter.

    Returns:
        [..., ceil(T / pool), C].
    """
    if not isinstance(norm, BatchNorm1d):
        raise TypeError(f"{_OP}: norm must be a torch.nn.BatchNorm1d, got {type(norm).__name__}")
    check_floats(_OP, "x", x)
    check_floats(_OP, "x", x, (*x.shape[:-2], "T", norm.num_features))
    pool = check_count(_OP, "pool", pool, least=1)
    if not _uses_kernel(x, norm, pool):
        return _relu_and_pool(BatchNorm1d.forward(norm, x.flatten(0, -2)), x, pool)

    x, (steps, width) = x.contiguous(), x.shape[-2:]
    mean, variance = norm.running_mean, norm.running_var
    own_moments = norm.training or mean is None
    if own_moments:
        moments = _moments(x.detach())
        if norm.training and norm.track_running_stats:
            _track(norm, moments, x.numel() // width)
    else:
        moments = torch.stack([mean, variance])  # type: ignore[list-item]
    weight = x.new_ones(width) if norm.weight is None else norm.weight
    bias = x.new_zeros(width) if norm.bias is None else norm.bias
    return _fused(x, (norm.eps, min(pool, steps), own_moments), moments, weight, bias)
