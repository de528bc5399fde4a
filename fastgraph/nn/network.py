"""Inspects the network that a user gives to a layer such as GINConv or EdgeConv."""

from collections.abc import Callable
from typing import Any

from torch import Tensor, nn

from ..dispatch import is_plain
from ..dispatch.modules import remember_forwards
from .linear import is_plain_linear

Network = Callable[[Tensor], Tensor]

_SEQUENCES = remember_forwards(nn.Sequential)
_BATCH_NORMS = remember_forwards(nn.BatchNorm1d)
_ROW_BY_ROW = remember_forwards(
    *(nn.Identity, nn.ReLU, nn.LeakyReLU, nn.PReLU, nn.ELU, nn.GELU, nn.SiLU, nn.Tanh, nn.Sigmoid),
    *(nn.Dropout, nn.LayerNorm),
)


def reset(network: Any) -> None:
    """Calls the network's `reset_parameters` or, if it has none, its children's, as PyG does."""
    if hasattr(network, "reset_parameters"):
        network.reset_parameters()
    elif isinstance(network, nn.Module):
        for child in network.children():
            reset(child)


def stages_of(network: Network) -> list[Any]:
    """The layers of a plain `Sequential`, or else a list of just `network`."""
    return list(network) if is_plain(network, _SEQUENCES) else [network]  # type: ignore[call-overload]


def first_linear(stages: list[Any]) -> nn.Linear | None:
    """The first stage if it is a plain dense layer, which can run before aggregating."""
    return stages[0] if stages and is_plain_linear(stages[0]) else None


def is_row_by_row(stages: list[Any]) -> bool:
    """Whether each output row depends only on its input row, unlike in a training batch norm."""
    return all(
        is_plain_linear(stage)
        or is_plain(stage, _ROW_BY_ROW)
        or (is_plain(stage, _BATCH_NORMS) and not stage.training and stage.track_running_stats)
        for stage in stages
    )
