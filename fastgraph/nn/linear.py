"""The dense layer, and the tests of whether a graph layer may fuse it with an aggregation."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.modules.lazy import LazyModuleMixin
from torch.nn.parameter import UninitializedParameter, is_lazy

from ..checks import check_count
from ..dispatch import is_plain
from ..dispatch.modules import is_ordinary, is_patched, parameter, remember_forwards
from ..dispatch.placeholders import Placeholder
from ..ops.dense import linear


def glorot_(weight: Tensor) -> None:
    """Glorot's uniform initialisation, with the last two axes as the fans."""
    bound = (6 / (weight.shape[-2] + weight.shape[-1])) ** 0.5
    torch.nn.init.uniform_(weight, -bound, bound)


class Linear(torch.nn.Linear):
    """`torch.nn.Linear`, computed on a CPU by fastgraph's matmul.

        out = input Wᵀ + b

    Args:
        in_features, out_features: The sizes of the last axis of the input and of the result.
        bias: Whether to add b.
        device, dtype: Those of the parameters.

    Shapes:
        input [..., in_features] gives [..., out_features].
    """

    glorot = False  # otherwise torch's initialisation, which is PyG's default too

    @property
    def in_channels(self) -> int:
        return self.in_features

    @property
    def out_channels(self) -> int:
        return self.out_features

    def reset_parameters(self) -> None:
        if self.in_features == 0:  # no random numbers are drawn
            if self.bias is not None:
                torch.nn.init.zeros_(self.bias)
        elif not self.glorot:
            super().reset_parameters()
        else:
            glorot_(self.weight)
            if self.bias is not None:
                bound = self.in_features**-0.5
                torch.nn.init.uniform_(self.bias, -bound, bound)

    def forward(self, input: Tensor) -> Tensor:
        weight = self.weight
        if is_patched(torch.nn.Linear) or not is_ordinary(weight) or isinstance(input, Placeholder):
            return super().forward(input)
        return linear(input, weight, self.bias)


LINEARS = remember_forwards(torch.nn.Linear, Linear)


class _LazyLinear(LazyModuleMixin, Linear):
    """Takes its input size from its first call or from a checkpoint, then becomes a `Linear`."""

    cls_to_become = Linear  # type: ignore[assignment]

    def initialize_parameters(self, input: Tensor) -> None:  # type: ignore[override]
        if is_lazy(self.weight):
            self.in_features = int(input.shape[-1])
            with torch.inference_mode(False):  # so that the weight can be trained
                self.weight.materialize((self.out_features, self.in_features))  # type: ignore[attr-defined]
                self.reset_parameters()
        self.in_features = self.weight.shape[1]

    def reset_parameters(self) -> None:
        if not is_lazy(self.weight):
            self.in_features = self.weight.shape[1]
            super().reset_parameters()


def projection(op: str, inputs: int, outputs: int, bias: bool, glorot: bool = True) -> Linear:
    """A `Linear` from [..., inputs] to [..., outputs] that is initialised as PyG's is.

    Args:
        op: The name that error messages start with.
        inputs: The input size, or -1 to take it from the first call.
        outputs, bias: As in `torch.nn.Linear`.
        glorot: Glorot's initialisation, or else torch's.
    """
    inputs = check_count(op, "in_channels", inputs, least=-1)
    outputs = check_count(op, "out_channels", outputs, least=1)
    layer = (Linear if inputs > 0 else _LazyLinear)(0, outputs, bias)  # draws no random numbers
    layer.glorot, layer.in_features = glorot, max(inputs, 0)
    if inputs > 0:
        layer.weight = torch.nn.Parameter(torch.empty(outputs, inputs))
    else:
        layer.weight = UninitializedParameter()
    layer.reset_parameters()
    return layer


_TRUSTED: list[type] = list(LINEARS)


def trust_linear(kind: type) -> None:
    """Registers another library's class, whose `forward` is x weightᵀ + bias, as safe to fuse."""
    if kind not in _TRUSTED:
        _TRUSTED.extend(remember_forwards(kind))


def has_plain_forward(layer: Any) -> bool:
    """Whether the `forward` of `layer`'s class is just x Wᵀ + b."""
    return type(layer) in _TRUSTED and not (is_patched(type(layer)) or is_patched(torch.nn.Linear))


def is_plain_linear(layer: Any) -> bool:
    """Whether `layer` computes x Wᵀ + b and nothing else, so that an op may do it instead.

    A projection that is hooked, patched, replaced or still lazy must be called, as PyG calls it.
    """
    if not is_plain(layer, _TRUSTED) or is_patched(torch.nn.Linear):
        return False
    return is_ordinary(parameter(layer, "weight"))


def fusable_weights(op: str, x: Tensor, *layers: Any, bias: bool = False) -> list[Tensor] | None:
    """The weights of projections of `x`, or None if the layers must be called instead.

    `bias` means that the caller adds the first layer's bias. If any other bias would be lost, the
    result is None.
    """
    weights = []
    for position, layer in enumerate(layers):
        if not is_plain_linear(layer):
            return None
        if (position or not bias) and parameter(layer, "bias") is not None:
            return None
        weight = parameter(layer, "weight")
        if x.shape[-1] != weight.shape[1]:
            wanted, got = int(weight.shape[1]), int(x.shape[-1])
            raise ValueError(f"{op}: x must have {wanted} features, got {got}")
        weights.append(weight)
    return weights


def add_bias(out: Tensor, bias: Tensor | None) -> Tensor:
    return out if bias is None else out + bias
