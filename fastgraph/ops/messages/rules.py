"""Rules, which apply a torch op to forms symbolically.

A rule takes the op's arguments, with a `Form` in place of each deferred tensor. It returns the form
of the result, or None if it does not apply, in which case the op runs on real tensors. All the
forms are on the same graph and have the edge axis first, except in `multiply_moved`.
"""

from collections.abc import Callable
from numbers import Real
from typing import Any

import torch
from torch import Tensor

from ...dispatch.precision import is_autocast
from ..aggregate import edge_dot
from .edges import SOURCE, TARGET, Edges
from .forms import Affine, Cat, Form, MovedAxis, Sum, Total, merge
from .nonlinear import Activated, Product


def on_nodes(func: Callable[..., Tensor], *args: Any, **kwargs: Any) -> Form | None:
    """Runs a row-wise op on the node tensors, if its forms are all x[j] or all x[i]."""
    forms = [arg for arg in args if isinstance(arg, Form)]
    if not forms or any(isinstance(value, Form | Tensor) for value in kwargs.values()):
        return None
    edges, dims = forms[0].edges, len(forms[0].shape)
    if any(len(form.shape) != dims for form in forms):
        return None
    if not all(_is_constant(arg, dims) for arg in args if isinstance(arg, Tensor)):
        return None
    for side in (SOURCE, TARGET):
        if all(form.node_tensor(side) is not None for form in forms):
            operands = [
                arg.node_tensor(side) if isinstance(arg, Form) else _snapshot(edges, arg)
                for arg in args
            ]
            out = func(*operands, **kwargs)
            if not out.is_floating_point():
                return None
            return Sum(edges, *((out, None) if side == SOURCE else (None, out)))
    return None


def _snapshot(edges: Edges, x: Any) -> Any:
    return edges.snapshot(x) if isinstance(x, Tensor) else x


def _is_constant(x: Any, dims: int) -> bool:
    """Whether `x` is the same for every edge when broadcast against a form with `dims` axes."""
    if isinstance(x, Tensor):
        return x.dim() < dims or (x.dim() == dims and x.shape[0] == 1)
    return isinstance(x, Real)


def cast(form: Form, dtype: torch.dtype) -> Form:
    if form.dtype == dtype:
        return form
    if isinstance(form, Cat):
        return Cat(*(cast(part, dtype) for part in form.parts))
    if form.node_tensor(SOURCE) is not None or form.node_tensor(TARGET) is not None:
        return form.as_sum().map(lambda x: x.to(dtype))
    return Sum(form.edges, edge=form.build().to(dtype))


def _as_form(edges: Edges, x: Form | Tensor, dtype: torch.dtype) -> Form:
    return cast(x if isinstance(x, Form) else Sum(edges, edge=edges.snapshot(x)), dtype)


def _is_built(x: Form | Tensor) -> bool:
    """Whether `x` is a real tensor or an already built form, so that fusing would gain nothing."""
    return isinstance(x, Tensor) or x.built is not None


def _form_and_constant(a: Any, b: Any) -> tuple[Form, Tensor] | None:
    """Returns (form, constant) if those are the operands, and the constant broadcasts to it."""
    form, other = (a, b) if isinstance(a, Form) else (b, a)
    if isinstance(other, Form) or not _is_constant(other, len(form.shape)) or _is_built(form):
        return None
    if not isinstance(other, Tensor):
        return form, torch.tensor(other, dtype=torch.float64, device="cpu")
    fits = all(c in (1, f) for c, f in zip(other.shape[::-1], form.shape[::-1], strict=False))
    return (form, form.edges.snapshot(other)) if fits and other.dtype == form.dtype else None


def _are_edge_tensors(a: Any, b: Any) -> bool:
    """Whether both operands are floats with a row per edge, and their rows broadcast."""
    if not (isinstance(a, Form | Tensor) and isinstance(b, Form | Tensor)):
        return False
    return (
        len(a.shape) == len(b.shape) > 1
        and a.shape[0] == b.shape[0]
        and a.dtype.is_floating_point
        and b.dtype.is_floating_point
        and all(m == n or 1 in (m, n) for m, n in zip(a.shape, b.shape, strict=True))
    )


def _scaled(form: Form, factor: Tensor) -> Form:
    """`form` times a factor that is the same for every edge."""
    if isinstance(form, Sum) and form.separable().edge is None:
        return form.separable().map(lambda x: x * factor)
    if isinstance(form, Product):
        for part, rest in form.orders:
            if part.row == form.row and isinstance(part, Sum) and part.edge is None:
                return Product(_scaled(part, factor), rest)
    return Affine(form, form.row, lambda x: x * factor)


def _shifted(form: Form, constant: Tensor) -> Form:
    """`form` plus a constant that is the same for every edge."""
    if isinstance(form, Sum) and (parts := form.separable()).on_nodes:
        source, target, edge = parts.terms
        if target is not None:
            return Sum(form.edges, source, target + constant, edge)
        return Sum(form.edges, source + constant, None, edge)  # type: ignore[operator]
    return Affine(form, form.row, lambda x: x, constant)


def negate(form: Form) -> Form | None:
    if isinstance(form, Sum):
        return form.map(torch.neg, form.safe, form.opposite) if form.on_nodes else None
    return Affine(form, form.row, torch.neg)


def add(a: Any, b: Any, subtract: bool = False) -> Form | None:
    if (found := _form_and_constant(a, b)) is not None:
        form, constant = found
        if subtract and form is b:
            return _shifted(negate(form), constant)  # type: ignore[arg-type]
        return _shifted(form, -constant if subtract else constant)
    if not _are_edge_tensors(a, b) or a.shape != b.shape:
        return None
    if not any(isinstance(x, Sum | Total | Product) and not _is_built(x) for x in (a, b)):
        return None
    edges, dtype = (a if isinstance(a, Form) else b).edges, torch.promote_types(a.dtype, b.dtype)
    left, right = _as_form(edges, a, dtype), _as_form(edges, b, dtype)
    opposite = subtract and any(
        left.node_tensor(side) is not None and left.node_tensor(side) is right.node_tensor(1 - side)
        for side in (0, 1)
    )
    if subtract:
        right = negate(right) or Sum(edges, edge=-right.build())
    parts = [p for form in (left, right) for p in (form.parts if type(form) is Total else [form])]
    sums = [part for part in parts if isinstance(part, Sum)]
    merged = [merge(sums)] if len(sums) > 1 else sums
    if opposite:
        merged[0].opposite = True
    rest = [part for part in parts if not isinstance(part, Sum)]
    return Total(*merged, *rest) if rest else merged[0]


def multiply(a: Any, b: Any) -> Form | None:
    if (found := _form_and_constant(a, b)) is not None:
        return _scaled(*found)
    if not _are_edge_tensors(a, b) or (_is_built(a) and _is_built(b)):
        return None
    for x, other in ((a, b), (b, a)):
        is_source = (
            isinstance(x, Form) and x.node_tensor(SOURCE) is not None and x.shape == other.shape
        )
        if isinstance(other, Tensor) and other.shape[-1] > 1 and not is_source:
            return None  # the snapshot of an [E, F] operand would cost as much as the product
        if is_source and isinstance(other, Product) and other.dtype == x.dtype:
            for source, rest in other.orders:
                if source.node_tensor(SOURCE) is not None:
                    return Product(
                        Sum(x.edges, x.node_tensor(SOURCE) * source.node_tensor(SOURCE)), rest
                    )  # type: ignore[operator]
    edges, dtype = (a if isinstance(a, Form) else b).edges, torch.promote_types(a.dtype, b.dtype)
    return Product(_as_form(edges, a, dtype), _as_form(edges, b, dtype))


def multiply_moved(a: Any, b: Any) -> Form | None:
    """The rule for a form such as [B, E, F] times a tensor with one weight per edge."""
    form, weight = (a, b) if isinstance(a, MovedAxis) else (b, a)
    if not isinstance(weight, Tensor) or weight.dtype != form.dtype:
        return None
    dims, edges = len(form.shape), form.edges
    shape = (*[1] * (dims - weight.dim()), *weight.shape)
    if shape != tuple(edges.count if axis == form.axis else 1 for axis in range(dims)):
        return None
    column = Sum(edges, edge=edges.snapshot(weight).reshape(-1, *[1] * (dims - 1)))
    return MovedAxis(Product(form.inner, column), form.axis)


def divide(a: Any, b: Any) -> Form | None:
    if not isinstance(a, Form) or _is_built(a):
        return None
    if isinstance(b, Real):  # the inverse of a tiny divisor would overflow
        return multiply(a, 1 / float(b)) if 1e-4 < abs(b) < 1e30 else None  # type: ignore[operator]
    return None


def activate(name: str, x: Form, negative_slope: float = 0.01) -> Form | None:
    if not isinstance(negative_slope, Real) or (name == "softplus" and _autocasts(x)):
        return None
    return Activated(x.as_sum(), name, float(negative_slope))


def _autocasts(form: Form) -> bool:
    """Whether autocast is on, which may change the result dtype of a sum or a softplus."""
    return is_autocast(form.edges.graph.incoming.col)


def concatenate(tensors: Any, dim: int = 0) -> Form | None:
    first = next(x for x in tensors if isinstance(x, Form))
    dims, dtype = len(first.shape), first.dtype
    if dims < 2 or dim not in (-1, dims - 1) or all(map(_is_built, tensors)):
        return None
    for x in tensors:
        if x.shape[:-1] != first.shape[:-1] or not x.shape[-1] or not x.dtype.is_floating_point:
            return None
        dtype = torch.promote_types(dtype, x.dtype)
    forms = [_as_form(first.edges, x, dtype) for x in tensors]
    return Cat(*(p for form in forms for p in (form.parts if type(form) is Cat else [form])))


def stack(tensors: Any, dim: int = 0) -> Form | None:
    """The rule for `torch.stack`: `Sum`s that have the same terms are stacked on the nodes."""
    if not all(isinstance(x, Sum) and x.edge is None for x in tensors):
        return None
    kinds = {(x.shape, x.dtype, x.source is None, x.target is None) for x in tensors}
    if len(kinds) > 1 or not isinstance(dim, int) or not 0 < dim <= len(tensors[0].shape):
        return None
    sides = ([x.terms[side] for x in tensors] for side in (SOURCE, TARGET))
    source, target = (None if terms[0] is None else torch.stack(terms, dim) for terms in sides)
    return Sum(tensors[0].edges, source, target, safe=all(x.safe for x in tensors))


def total(x: Form, dim: int = 0, keepdim: bool = False) -> Form | None:
    """The rule for `sum` over a feature axis. The sum of x[i] * y[j] becomes `edge_dot`."""
    dims = len(x.shape)
    if not isinstance(dim, int) or not -dims < dim < dims or dim == 0 or _is_built(x):
        return None
    dim %= dims
    row = (*x.row[: dim - 1], *[1] * keepdim, *x.row[dim:])
    if isinstance(x, Product) and dim == dims - 1 and dims <= 3:
        for left, right in x.orders:
            target, source = left.node_tensor(TARGET), right.node_tensor(SOURCE)
            if target is not None and source is not None and left.row == right.row:
                x.edges.log.fused.append("edge_dot")
                dots = edge_dot(target, source, x.edges.graph).reshape(-1, *row)
                # Cast to the dtype that torch's `sum` would give, which autocast may widen.
                return Sum(x.edges, edge=dots.to(dots.new_zeros(1).sum().dtype))
    if _autocasts(x):
        return None
    if isinstance(x, Sum) and x.separable().edge is None:
        return x.separable().map(lambda term: term.sum(dim, keepdim))
    return Affine(x, row, lambda rows: rows.sum(dim, keepdim)) if dim < dims - 1 else None
