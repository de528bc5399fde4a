"""`accelerate`, which finds a model's PyG layers and attaches our methods to each."""

import warnings
from typing import TypeVar

from torch.nn import Module

from ..nn import Layer
from ..nn.linear import has_plain_forward
from .attach import attach
from .internals import is_from_pyg, message_passing, register_modules

M = TypeVar("M", bound=Module)


def accelerate(model: M) -> M:
    """Speeds up every PyG layer in `model` in place, including your own `MessagePassing` layers.

    Each layer keeps its class, parameters, hooks and results, and also accepts a `Graph` in place
    of `edge_index`. Linear layers between them run on fastgraph's CPU matmul. `fusion_report` shows
    what was fused. If PyG's internals are not as expected, the layers run as before, and a warning
    says why.

    Args:
        model: Any module. One without PyG layers is left unchanged.

    Returns:
        `model` itself.
    """
    if not isinstance(model, Module):
        raise TypeError(f"accelerate: model must be a torch.nn.Module, got {type(model).__name__}")
    modules = dict(model.named_modules())
    layers = [m for m in modules.values() if message_passing(m) or isinstance(m, Layer)]
    if not any(is_from_pyg(kind) for module in modules.values() for kind in type(module).__mro__):
        return model
    register_modules()
    # Linear layers inside a graph layer are left alone, because that layer's fusion handles them.
    inside = {part for layer in layers for part in layer.modules()}
    left = [
        f"  {name or 'the model'} ({type(module).__name__}): {reason}"
        for name, module in modules.items()
        if not (module in inside and has_plain_forward(module)) and (reason := attach(module))
    ]
    if left:
        warnings.warn("\n".join(["accelerate left these layers as they are:", *left]), stacklevel=2)
    return model
