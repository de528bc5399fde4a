"""Tables of torch functions: which have rules, and which may modify or keep their arguments."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from ..aggregate.activation import ACTIVATIONS
from . import dense, norm, rules, views
from .forms import Form

Rule = Callable[..., Form | None]


def named(names: str) -> frozenset[Any]:
    """All torch functions, tensor methods and properties with these space-separated names."""
    spaces = (Tensor, torch, functional)
    found = [getattr(s, name) for name in names.split() for s in spaces if hasattr(s, name)]
    return frozenset(x if callable(x) else getattr(x, "__get__", None) for x in found) - {None}


METADATA = named(
    "size dim ndimension numel nelement element_size is_floating_point is_complex get_device "
    "__len__ shape dtype device ndim layout requires_grad is_cuda is_cpu is_sparse"
)
CONSTRUCTORS = named("new_zeros new_ones new_empty new_full new_tensor")
# These hand a tensor's memory to another library, whose writes cannot be intercepted.
EXPOSING = named("numpy __array__ __dlpack__")
PRODUCTS = named("mul __mul__ __rmul__")
SPLITS = named("chunk split")

# Common steps of an MLP that return a new tensor. Their result is wrapped as a deferred tensor
# again, so that a `Linear` after them can still be moved behind the sum over edges.
DEFERRED_AGAIN = named("layer_norm batch_norm dropout elu prelu mish gelu")

# Maps each in-place op to its out-of-place equivalent.
OUT_OF_PLACE = {
    func: getattr(functional if name in ("leaky_relu", "elu") else torch, name)
    for name in ("add", "sub", "mul", "div", "relu", "leaky_relu", "elu", "sigmoid", "tanh")
    for func in named(f"{name}_ __i{name}__")
}

_ELEMENTWISE = named(
    "abs neg __neg__ exp expm1 log log1p sqrt rsqrt square reciprocal sin cos erf sign add __add__ "
    "__radd__ sub __sub__ __rsub__ mul __mul__ __rmul__ div __truediv__ pow __pow__ clamp clip "
    "clamp_min clamp_max maximum minimum elu selu celu mish relu6 hardtanh hardswish logsigmoid "
    + " ".join(ACTIVATIONS)
)


def _over_an_axis(func: Any, x: Any, dim: Any = None, *more: Any, **options: Any) -> Form | None:
    if not isinstance(dim, int) or dim % len(x.shape) == 0:
        return None
    return rules.on_nodes(func, x, dim, *more, **options)


def _layer_norm(x: Any, shape: Any, weight: Any = None, bias: Any = None, eps: Any = 1e-5) -> Any:
    if not isinstance(x, Form) or len(shape) >= len(x.shape):
        return None
    return rules.on_nodes(functional.layer_norm, x, shape, weight, bias, eps)


def _activate(name: str, x: Form, *more: Any, **options: Any) -> Form | None:
    settings = (*more, *options.values())
    if name == "leaky_relu" and len(settings) == 1:
        return rules.activate(name, x, settings[0])
    is_default = settings in ((), ("none",)) or (name == "softplus" and more == (1, 20))
    return rules.activate(name, x) if is_default else None


def _with_signature(rule: Rule, count: int, keywords: str = "") -> Rule:
    """Restricts `rule` to calls with `count` positional arguments and the optional `keywords`."""
    names = keywords.split()

    def checked(*args: Any, **kwargs: Any) -> Form | None:
        rest = names[len(args) - count :]
        fits = count <= len(args) <= count + len(names) and all(k in rest for k in kwargs)
        return rule(*args, **kwargs) if fits else None

    return checked


_TABLE: list[tuple[Any, Rule]] = [
    *(([func], partial(rules.on_nodes, func)) for func in _ELEMENTWISE),
    *(([f], partial(_over_an_axis, f)) for f in named("sum mean amax amin softmax log_softmax")),
    *((named(name), partial(_activate, name)) for name in ACTIVATIONS),
    (named("add __add__ __radd__"), _with_signature(rules.add, 2)),
    (named("sub __sub__"), _with_signature(partial(rules.add, subtract=True), 2)),
    (named("__rsub__"), _with_signature(lambda a, b: rules.add(b, a, subtract=True), 2)),
    (PRODUCTS, _with_signature(rules.multiply, 2)),
    (named("div __truediv__"), _with_signature(rules.divide, 2)),
    (named("neg __neg__"), _with_signature(rules.negate, 1)),
    (named("cat concat"), _with_signature(rules.concatenate, 1, "dim")),
    (named("stack"), _with_signature(rules.stack, 1, "dim")),
    (named("sum"), _with_signature(rules.total, 1, "dim keepdim")),
    (named("linear"), _with_signature(dense.project, 2, "bias")),
    (named("matmul __matmul__"), _with_signature(dense.matmul, 2)),
    (named("bmm"), _with_signature(dense.batched_matmul, 2)),
    (
        [functional.batch_norm],
        _with_signature(norm.batch_norm, 3, "weight bias training momentum eps"),
    ),
    ([functional.layer_norm], _with_signature(_layer_norm, 2, "weight bias eps")),
]

# For each function, the rules to try in turn.
RULES = {
    func: [rule for among, rule in _TABLE if func in among] for funcs, _ in _TABLE for func in funcs
}
VIEWS: dict[Any, Rule] = {
    Tensor.__getitem__: views.index,
    **{f: partial(views.reshape, f) for f in named("view reshape flatten unflatten")},
    **{f: partial(views.reshape, f) for f in named("squeeze unsqueeze")},
}

# These keep a reference to a tensor, its memory or its autograd node, or ask about its layout.
_KEEPING = named(
    "register_hook retain_grad backward numpy data_ptr const_data_ptr untyped_storage storage "
    "record_stream as_subclass stride is_contiguous is_set_to"
)
_OPERATORS = named(
    "__add__ __radd__ __sub__ __rsub__ __mul__ __rmul__ __truediv__ __rtruediv__ __pow__ __rpow__ "
    "__matmul__ __rmatmul__ __neg__ __getitem__ __eq__ __ne__ __lt__ __le__ __gt__ __ge__"
)


def writes(func: Any, kwargs: dict[str, Any]) -> bool:
    """Whether a call may modify a tensor in place, judging by its name and keyword arguments."""
    name = getattr(func, "__name__", "")
    if name.startswith("__"):
        return name == "__setitem__" or (name.startswith("__i") and name != "__invert__")
    return name.endswith("_") or bool(kwargs.get("inplace")) or kwargs.get("out") is not None


def only_reads(func: Any, kwargs: dict[str, Any]) -> bool:
    """Whether this is a built-in torch function that neither modifies nor keeps its arguments."""
    name = getattr(func, "__name__", "")
    if func in _KEEPING or writes(func, kwargs):
        return False
    if func in _OPERATORS or name.startswith(("linalg_", "special_")):
        return True
    return not name.startswith("_") and func in named(name)
