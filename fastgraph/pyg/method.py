"""Overrides a method on a single layer instance, so that its class is not modified."""

import inspect
import sys
from types import MethodType
from typing import Any

from .internals import is_original


class Method:
    """A callable that is stored on `layer` and shadows the method called `name`.

    To `inspect` and TorchScript, it looks like the original method.
    """

    name = ""

    def __init__(self, layer: Any) -> None:
        self.layer = layer
        self.replaced = vars(layer).get(self.name)  # what the user had set on the layer, if any
        self.__module__ = getattr(self.original(), "__module__", None)  # type: ignore[assignment]

    def original(self) -> Any:
        if self.replaced is not None:
            return self.replaced
        return getattr(type(self.layer), self.name).__get__(self.layer)

    def plain(self, *args: Any, **kwargs: Any) -> Any:
        """Calls the original method."""
        if self.replaced is not None:
            return self.replaced(*args, **kwargs)
        return getattr(type(self.layer), self.name)(self.layer, *args, **kwargs)

    def wraps_pyg_method(self) -> bool:
        """Whether the original is the method of PyG's `MessagePassing`, and not an override."""
        return self.replaced is None and is_original(type(self.layer), self.name)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """Poses as a real method to `inspect`, or TorchScript could not find the source code."""
        return MethodType if sys._getframe(1).f_globals is vars(inspect) else type(self)

    def __getattr__(self, name: str) -> Any:
        if name == "__wrapped__":
            return self.original()
        if name in _FUNCTION_ATTRIBUTES:
            return getattr(self.original(), name)
        raise AttributeError(name)


_FUNCTION_ATTRIBUTES = frozenset(dir(Method.plain)) | {
    "__func__",
    "__self__",
    "_torchscript_modifier",
}


def is_untouched(layer: Any, name: str) -> bool:
    """Whether the user has set no method of this name on the layer itself."""
    method = layer.__dict__.get(name)
    return method is None or (isinstance(method, Method) and method.replaced is None)
