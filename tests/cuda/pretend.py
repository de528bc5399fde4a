"""A simulated GPU device, which makes mixing devices an error under emulation too.

An emulated back end takes CPU tensors, so a tensor that nobody moved to the GPU goes unnoticed,
and so do the branches that only a GPU takes. Here each tensor's memory is labelled as the host's or
the GPU's, and every torch call from Python is held to a real GPU's rules. Backward passes and
compiled code are not seen.
"""

import contextlib
import sys
from unittest import mock

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from fastgraph.dispatch import backends

GPU = torch.device("cpu", 1)  # torch ignores the index
_MAY_MIX = {"copy_", "view_as", "expand_as", "reshape_as", "__set__", "grad", "backward"}
_MAY_MIX |= {"_has_compatible_shallow_copy_type", "module_load"}
_INDEXING = {"__getitem__", "__setitem__", "index_put", "index_put_"}  # these take host indices
_MOVES = {"to", "cpu", "type_as"}


def _memory(x):
    """The object that holds the label: the storage, or a sparse tensor itself."""
    with torch._C.DisableTorchFunction():
        if x.layout != torch.strided:
            return x
        is_plain = type(x) in (torch.Tensor, torch.nn.Parameter) and torch._C._has_storage(x)
        return x.untyped_storage() if is_plain and x.is_cpu else None


def _on_gpu(x):
    """True, False, or None for a tensor that was created outside this mode."""
    return getattr(_memory(x), "on_gpu", None)


def _tensors(*values):
    return [leaf for leaf in tree_leaves(values) if isinstance(leaf, torch.Tensor)]


def _require_one_device(name, tensors):
    with torch._C.DisableTorchFunction():
        places = {_on_gpu(x) for x in tensors if x.dim() > 0 or _on_gpu(x)}
    if {True, False} <= places:
        raise RuntimeError(f"{name}: expected all tensors to be on the same device")


def _destination(name, arguments, keywords):
    """Whether a call names the GPU or the host for its result, or None if it names neither."""
    given = [*arguments[1:], keywords.get("device")] if name in _MOVES else [keywords.get("device")]
    for value in given:
        if isinstance(value, (str, torch.device)):
            return torch.device(value) == GPU
        if isinstance(value, torch.Tensor):
            return _on_gpu(value)
    return False if name == "cpu" else None


def _for_torch(value):
    is_gpu = isinstance(value, (str, torch.device)) and str(value) == str(GPU)
    return "cpu" if is_gpu else value


class _Labels(TorchFunctionMode):
    def __torch_function__(self, function, types, arguments=(), keywords=None):
        name, keywords = getattr(function, "__name__", ""), keywords or {}
        if torch.compiler.is_compiling() or function is torch.device:
            return function(*arguments, **keywords)
        inputs = _tensors(arguments, keywords)
        if name == "_parse_to":  # the arguments of a module's `to`
            device, *rest = function(*arguments, **keywords)
            return GPU if inputs and _on_gpu(inputs[0]) else device, *rest
        if name == "__get__" and _memory(inputs[0]) is not None and _on_gpu(inputs[0]) is not False:
            pretended = {"device": GPU, "is_cpu": False}
            if (attribute := getattr(function.__self__, "__name__", "")) in pretended:
                return pretended[attribute]
        if name in ("numpy", "__array__") and _on_gpu(inputs[0]) and not keywords.get("force"):
            raise TypeError("can't convert a GPU's tensor to numpy")
        if name in _INDEXING and _on_gpu(inputs[0]):
            _require_one_device(name, [inputs[0], *_tensors(arguments[2:3])])
        elif name not in _MAY_MIX | _MOVES:
            _require_one_device(name, inputs)

        labels, place = {_on_gpu(x) for x in inputs}, _destination(name, arguments, keywords)
        if place and keywords.get("generator") is not None:
            raise RuntimeError(f"{name}: expected a generator on the GPU")
        if name in _MOVES | {"as_tensor"} and inputs and place not in (None, _on_gpu(inputs[0])):
            arguments = (inputs[0].clone(), *arguments[1:])
        result = function(
            *map(_for_torch, arguments), **{k: _for_torch(v) for k, v in keywords.items()}
        )

        if place is None and (True in labels or None not in labels):
            place = True in labels
        for memory in map(_memory, _tensors(result)):
            if memory is not None and getattr(memory, "on_gpu", None) is None:
                memory.on_gpu = place
        return result


class _CheckedKernels:
    def __init__(self, kernels):
        self.kernels = kernels

    def __getattr__(self, name):
        def call(*arguments):
            tensors = _tensors(arguments)
            _require_one_device(name, tensors)
            if tensors[0].is_floating_point() and _on_gpu(tensors[0]) is False:
                raise ValueError(f"{name}: the kernels take tensors on a GPU")
            return getattr(self.kernels, name)(*arguments)

        return call


@contextlib.contextmanager
def pretended_gpu():
    """Yields the device's name."""
    primitives = sys.modules["fastgraph.dispatch.primitive"]

    def kernels_with(name, device_type, dtype, choice):
        kernels = backends.kernels_with(name, device_type, dtype, choice)
        return kernels and _CheckedKernels(kernels)

    def device_type(x):
        return "cpu" if x.is_cpu else "other" if x.is_meta else "cuda"

    with (
        mock.patch.multiple(primitives, kernels_with=kernels_with, _device_type=device_type),
        _Labels(),
    ):
        yield str(GPU)
