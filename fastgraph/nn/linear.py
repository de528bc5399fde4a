"""The dense layer, alone and as the holder of a graph layer's weights."""

import torch
from torch import Tensor
from torch.nn.modules.lazy import LazyModuleMixin
from torch.nn.parameter import UninitializedParameter, is_lazy

from ..checks import check_count
from ..linear import linear


def glorot_(weight: Tensor) -> None:
    """Glorot's uniform initialisation, with the last two axes as the fans."""
    bound = (6 / (weight.shape[-2] + weight.shape[-1])) ** 0.5
    torch.nn.init.uniform_(weight, -bound, bound)


class Linear(torch.nn.Linear):
    """`torch.nn.Linear`, [..., in] to [..., out], on fastgraph's CPU matmul."""

    glorot = False  # otherwise torch's initialisation, which is PyG's default too

    @property
    def in_channels(self) -> int:
        return self.in_features

    @property
    def out_channels(self) -> int:
        return self.out_features

    def reset_parameters(self) -> None:
        if self.in_features == 0:  # nothing is drawn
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
        return linear(input, self.weight, self.bias)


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
    """The counterpart of PyG's `Linear`. It is lazy unless `inputs` is positive."""
    inputs = check_count(op, "in_channels", inputs, least=-1)
    outputs = check_count(op, "out_channels", outputs, least=1)
    layer = (Linear if inputs > 0 else _LazyLinear)(0, outputs, bias)  # empty, so nothing is drawn
    layer.glorot, layer.in_features = glorot, max(inputs, 0)
    if inputs > 0:
        layer.weight = torch.nn.Parameter(torch.empty(outputs, inputs))
    else:
        layer.weight = UninitializedParameter()
    layer.reset_parameters()
    return layer


def weight_of(op: str, layer: torch.nn.Module | None, x: Tensor) -> Tensor:
    """The weight that `layer` would apply to `x`, for use in a fused product."""
    if not isinstance(layer, Linear):
        raise TypeError(
            f"{op}: the layer reads its projections' weights directly, so each must be a "
            f"fastgraph.nn.Linear, got {type(layer).__name__}"
        )
    if isinstance(layer, _LazyLinear) or layer._forward_pre_hooks:  # as pruning and norms use
        layer(x)  # sets the weight
    weight = layer.weight
    if x.shape[-1] != weight.shape[1]:
        wanted, got = int(weight.shape[1]), int(x.shape[-1])
        raise ValueError(f"{op}: x must have {wanted} features, got {got}")
    return weight
