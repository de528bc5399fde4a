"""GAT's scores: the product of each head's features with that head's attention vectors."""

import torch
from torch import Tensor

from ...checks import check_floats
from ..dense import linear, linear_each


def _check_heads(op: str, att: Tensor, weight: Tensor | None) -> None:
    check_floats(op, "att", att, ("S", "H", "C"))
    if weight is not None:
        check_floats(op, "weight", weight, (att.shape[1] * att.shape[2], "in"), like=att)


def _score_weights(att: Tensor, weight: Tensor) -> Tensor:
    """Folds `att` into `weight`, giving a matrix [H * S, in] that maps x straight to the scores."""
    by_head = weight.reshape(att.shape[1], att.shape[2], weight.shape[1])
    return torch.bmm(att.transpose(0, 1), by_head).flatten(0, 1)


def head_scores(x: Tensor, att: Tensor, weight: Tensor | None = None) -> Tensor:
    """GAT's node scores: the dot product of each head's values with its attention vectors.

        score[n, h * S + s] = <att[s, h], value[n, h]>, where value = x weightᵀ

    The values themselves are not computed. Use `project_heads` to get them too.

    Args:
        x: [..., N, in]. Without `weight`, it is the values, [..., N, H * C].
        att: [S, H, C]: S attention vectors for each of H heads, such as a source and a target one.
        weight: The projection, [H * C, in].

    Returns:
        [..., N, H * S].
    """
    _check_heads("head_scores", att, weight)
    if weight is not None:
        return linear(x, _score_weights(att, weight))
    identity = torch.eye(att.shape[1], dtype=att.dtype, device=att.device)
    return linear(x, (att * identity[:, None, :, None]).flatten(2).flatten(0, 1))


def project_heads(x: Tensor, att: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    """GAT's projected values together with their `head_scores`.

        value = x weightᵀ
        score[n, h * S + s] = <att[s, h], value[n, h]>

    Args:
        x: [..., N, in].
        att: [S, H, C]: S attention vectors for each of H heads, such as a source and a target one.
        weight: The projection, [H * C, in].

    Returns:
        The values [..., N, H * C] and the scores [..., N, H * S].
    """
    _check_heads("project_heads", att, weight)
    if weight.shape[1] <= min(2 * weight.shape[0], 256):
        value, scores = linear_each(x, [weight, _score_weights(att, weight)])
        return value, scores
    # For a wide input, it is cheaper to compute the scores from the values than from x.
    value = linear(x, weight)
    return value, head_scores(value, att)
