"""Faster replacements for torch calls on ordinary tensors: linear layers, gathers and scatters.

Each function in `SHORTCUTS` takes the scope and the call's arguments. It returns the result, or
None to leave the call to torch.
"""

import contextlib
from functools import partial
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch.nn import Parameter, functional

from ...checks import FLOAT_TYPES
from ...dispatch import can_wait
from ...dispatch.placeholders import may_defer
from ...dispatch.precision import is_autocast
from ..dense import linear
from .calls import named
from .edges import TARGET, as_rows

if TYPE_CHECKING:
    from .scope import Scope


def is_float(x: Any) -> bool:
    """Whether `x` is an ordinary dense tensor of floats, and not empty."""
    return (
        type(x) in (Tensor, Parameter)
        and x.dtype in FLOAT_TYPES
        and x.layout == torch.strided
        and not (x.is_nested or x.is_meta)
        and x.numel() > 0
    )


def cpu_linear(x: Any, weight: Any, bias: Any = None) -> Tensor | None:
    """`functional.linear` on our CPU matmul, or None if the user could notice a difference."""
    if not (is_float(x) and is_float(weight) and x.is_cpu and weight.is_cpu and may_defer()):
        return None
    if x.dim() < 2 or weight.dim() != 2 or x.shape[-1] != weight.shape[1] or is_autocast(x):
        return None
    if bias is not None and not (is_float(bias) and bias.shape == weight.shape[:1]):
        return None
    if any(t is not None and t.dtype != x.dtype for t in (weight, bias)):
        return None
    if torch.is_grad_enabled() and x.requires_grad != weight.requires_grad:
        if x.requires_grad:  # torch would not save x for backward, so the user may modify it
            return None
        weight = weight.clone()
    return linear(x, weight, bias)


def _linear(scope: "Scope", *args: Any, **kwargs: Any) -> Tensor | None:
    if len(args) < 2 or len(args) + len(kwargs) > 3 or set(kwargs) - {"bias"}:
        return None
    x, weight, edges = args[0], args[1], scope.edges
    if torch.is_grad_enabled() and not scope.settings_unchanged():
        return None  # activation checkpointing will repeat the call outside the scope
    on_edges = edges and is_float(x) and x.dim() == 2 and x.shape[0] == edges.count
    if not (
        edges and on_edges and is_float(weight) and scope.settings_unchanged() and edges.checked
    ):
        return cpu_linear(*args, **kwargs)
    if x.shape[1] < weight.shape[0]:  # narrow edge features are cheap to copy
        return scope.handle(functional.linear, (scope.adopt(x.clone()), *args[1:]), kwargs)
    out = cpu_linear(*args, **kwargs)
    return None if out is None else scope.adopt(out)


def _matmul(scope: "Scope", x: Any = None, matrix: Any = None, **more: Any) -> Tensor | None:
    if more or not (is_float(x) and is_float(matrix) and matrix.dim() == 2):
        return None
    return cpu_linear(x, matrix.t()) if scope.settings_unchanged() else None


def _gru_cell(scope: "Scope", *args: Any, **more: Any) -> Tensor | None:
    if more or len(args) != 6 or not (is_float(args[0]) and is_float(args[1])):
        return None
    x, state, weight_x, weight_state, bias_x, bias_state = args
    if x.dim() != 2 or len(x) != len(state) or not scope.settings_unchanged():
        return None
    from_x, from_state = (
        cpu_linear(x, weight_x, bias_x),
        cpu_linear(state, weight_state, bias_state),
    )
    if from_x is None or from_state is None or from_x.shape != from_state.shape:
        return None
    sizes = [2 * state.shape[1], state.shape[1]]
    (gates_x, new_x), (gates_state, new_state) = from_x.split(sizes, 1), from_state.split(sizes, 1)
    reset, keep = (gates_x + gates_state).sigmoid().chunk(2, 1)
    return torch.addcmul(new_x, reset, new_state).tanh().lerp(state, keep)


def _index_select(scope: "Scope", *args: Any, **kwargs: Any) -> Tensor | None:
    edges = scope.edges
    if edges is None or kwargs or len(args) != 3:
        return None
    x, dim, index = args
    if not (is_float(x) and x.dim() > 1 and type(index) is Tensor and x.device == index.device):
        return None
    if index.shape != (edges.count,) or index.dtype not in (torch.int64, torch.int32):
        return None
    if not (isinstance(dim, int) and dim in (0, -x.dim()) and scope.settings_unchanged()):
        return None
    if edges.checked is None:
        return None
    if (side := edges.side_of(index)) is not None:
        fits = x.shape[0] == edges.graph.size[side]
        return scope.gather(x, side, 0, torch.clone, share=False) if fits else None
    if x.dim() == 3 and can_wait(index) and ((index >= 0) & (index < len(x))).all():
        return scope.look_up(x, index)
    return None


def _getitem(scope: "Scope", x: Any, key: Any) -> Tensor | None:
    """x[index] and edge_index[:, mask], as gathers: torch's advanced indexing is slow on a CPU."""
    has_columns = type(key) is tuple and len(key) == 2 and type(key[0]) is slice
    index = key[1] if has_columns else key
    if type(index) is not Tensor or index.dim() != 1 or type(x) not in (Tensor, Parameter):
        return None
    is_rows = not has_columns and index.dtype in (torch.int64, torch.int32)
    if is_rows and (deferred := _index_select(scope, x, 0, index)) is not None:
        return deferred
    if not (x.is_cpu and index.is_cpu and x.layout == torch.strided and x.is_contiguous()):
        return None
    if is_rows and is_float(x) and x.dim() and scope.settings_unchanged():
        with contextlib.suppress(IndexError, RuntimeError):  # negative indices are left to torch
            return x.index_select(0, index)
    is_mask = has_columns and key[0] == slice(None) and index.dtype == torch.bool
    if is_mask and x.dtype == torch.int64 and x.shape == (2, len(index)) and may_defer():
        return x.gather(1, index.nonzero().T.expand(2, -1))
    return None


def _reduced(
    scope: "Scope", out: Any, dim: Any, index: Any, src: Any, reduce: str, flat: bool
) -> Any:
    """The fused result of scattering `src` into zeros like `out`, if `index` is the target index.

    `flat` means that `index` is [E], as for `index_add`, and not broadcast to the shape of `src`.
    """
    edges = scope.edges
    if edges is None or not (is_float(out) and isinstance(src, Tensor) and isinstance(dim, int)):
        return None
    if not -src.dim() <= dim < src.dim() or src.dim() < 2:
        return None
    axis = dim % src.dim()
    if edges.side_of(index, 0 if flat else axis) != TARGET or edges.checked is None:
        return None
    shape = (*src.shape[:axis], edges.graph.size[TARGET], *src.shape[axis + 1 :])
    if index.shape != ((edges.count,) if flat else src.shape) or out.shape != shape:
        return None
    if (out.dtype, out.device) != (src.dtype, src.device):
        return None
    return scope.reduce(src, reduce, axis)


def _scatter_add(flat: bool, in_place: bool, scope: "Scope", *args: Any, **more: Any) -> Any:
    total = None if more or len(args) != 4 else _reduced(scope, *args, "sum", flat)  # type: ignore[call-arg]
    if total is None:
        return None
    return args[0].add_(total) if in_place else args[0] + total


def _scatter_extreme(scope: "Scope", *args: Any, **options: Any) -> Tensor | None:
    reduce = options.get("reduce")
    if len(args) != 4 or options != {"reduce": reduce, "include_self": False}:
        return None
    if reduce not in ("amax", "amin") or not is_float(args[0]) or args[0].requires_grad:
        return None
    found = _reduced(scope, *args, reduce[1:], False)  # type: ignore[call-arg]
    if found is None or scope.edges is None:
        return None
    out, isolated = args[0], scope.edges.isolated(TARGET)
    if isolated is not None:
        found = torch.where(as_rows(isolated, out.dim()).movedim(0, args[1]), out.detach(), found)
    return out.copy_(found)


SHORTCUTS: dict[Any, Any] = {
    functional.linear: _linear,
    torch.gru_cell: _gru_cell,
    Tensor.__getitem__: _getitem,
    Tensor.scatter_reduce_: _scatter_extreme,
    **dict.fromkeys(named("matmul __matmul__"), _matmul),
    **dict.fromkeys(named("index_select"), _index_select),
    **{
        func: partial(_scatter_add, name.startswith("index"), name.endswith("_"))
        for name in ("scatter_add", "scatter_add_", "index_add", "index_add_")
        for func in named(name)
    },
}
