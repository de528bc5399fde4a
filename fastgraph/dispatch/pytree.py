"""Pytree support, so that objects such as `Graph` can be exported, transformed and cached."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.utils import _pytree as pytree

from .modes import cacheable, exporting


def cacheable_copy(container: Any) -> Any:
    """A deep copy of `container` that can be cached for later calls.

    Returns None under export or `torch.func`, whose tensors are invalid after the call.
    """
    if exporting() or torch._C._are_functorch_transforms_active():
        return None
    return pytree.tree_map_only(torch.Tensor, lambda x: cacheable(x, copy=True), container)


def register_container(
    kind: type, names: Sequence[str], flatten: Callable[..., Any], unflatten: Callable[..., Any]
) -> None:
    """Registers the class `kind` as a pytree node.

    `flatten` returns an object's children, one for each of `names`, and its remaining state.
    `unflatten` rebuilds the object from those two.
    """

    def flatten_with_keys(container: Any) -> tuple[list[Any], Any]:
        parts, state = flatten(container)
        return list(zip(map(pytree.GetAttrKey, names), parts, strict=True)), state

    pytree.register_pytree_node(
        kind,
        flatten,
        unflatten,
        serialized_type_name=f"fastgraph.{kind.__name__}",
        flatten_with_keys_fn=flatten_with_keys,
    )
