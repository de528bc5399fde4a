"""Chooses whether to apply a linear projection before or after aggregating over the edges."""

from collections.abc import Callable, Sequence

from torch import Tensor

from ...dispatch import add_to, has_gradient
from .products import linear_each, linear_sum


def mix_and_project(
    x: Tensor,
    weights: Sequence[Tensor | None],
    bias: Tensor | None,
    spread: Callable[[Tensor], Sequence[Tensor]],
    collect: Callable[[Sequence[Tensor | None]], Tensor],
    save_copy: bool = False,
) -> Tensor:
    """Computes Σₖ Mₖ x weights[k]ᵀ + bias, where M₀ = I and each other Mₖ is an N x N operator.

    (M x) Wᵀ equals M (x Wᵀ), so the operators are applied to whichever has fewer channels, the
    input or the output.

    Args:
        x: [..., N, F].
        weights: Each [out, F]. The first may be None, to leave its term out.
        bias: [out], or None.
        spread: Maps x to [M₀ x, M₁ x, ...]. Used when the projection comes last.
        collect: Maps [u₀, u₁, ...] to Σ Mₖ uₖ, where u₀ is None if its weight is. Used when the
            projection comes first.
        save_copy: Save a copy of `x` for the backward pass, so the caller may change `x` in place.
    """
    present = [weight for weight in weights if weight is not None]
    outputs, inputs = present[0].shape
    if outputs >= inputs:
        return linear_sum(spread(x)[-len(present) :], present, bias)
    if save_copy and has_gradient(*present):
        x = x.clone()
    if weights[0] is not None:
        return collect(linear_each(x, present, bias))
    out = collect([None, *linear_each(x, present)])
    return add_to(out, None if bias is None else bias.to(out.dtype))
