"""A deferred tensor behaves like an ordinary one: hooks, in-place writes, custom autograd, etc."""

import copy
import gc
import pickle
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch_geometric.nn as pyg
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint
from torch_geometric.utils import scatter, softmax

import fastgraph as fg
from tests.compare import assert_close
from tests.pyg.compare import assert_all_close, assert_unchanged, outcome
from tests.pyg.custom_layer import EDGES, NODES, WIDTH, Cube, Layer, example


class Reverse(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x

    @staticmethod
    def backward(ctx, grad):
        return -grad


class StraightThrough(torch.autograd.Function):
    """Never reads the tensor that gets the gradient."""

    @staticmethod
    def forward(ctx, unread, shown):
        return shown

    @staticmethod
    def backward(ctx, grad):
        return grad, None


class DoubleInPlace(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.mark_dirty(x)
        return x.mul_(2)

    @staticmethod
    def backward(ctx, grad):
        return 2 * grad


class ThroughNumpy(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        assert x.data_ptr()
        return torch.from_numpy(2 * x.numpy())

    @staticmethod
    def backward(ctx, grad):
        return 2 * grad


SCRIPTS = torch.jit.CompilationUnit("""
def product(a, b):
    return a.sin() * b

def double(a):
    a.mul_(2)
    return a
""")


def without_grad(function, context=torch.no_grad):
    with context():
        return function()


def then(*values):
    """Returns its last argument, so that a lambda can run several statements."""
    return values[-1]


# Each message function gets the layer `s`, x_i and x_j as `i` and `j`, and edge weights `w`.


def hook_early(s, i, j, w):
    j.register_hook(lambda grad: 3 * grad)
    return s.lin(j) * w


def hook_late(s, i, j, w):
    h = s.lin(j - i)
    out = (h * w).relu().cumsum(1)
    h.register_hook(lambda grad: grad.flip(1))
    j.register_hook(lambda grad: 3 * grad)
    return out + j


def hook_on_a_view(s, i, j, w):
    v = j.view(-1, 2, 2)
    out = v * w.view(-1, 1, 1)
    v.register_hook(lambda grad: 3 * grad)
    return out.flatten(1) + j


def forces(s, i, j, w):
    d = j - i
    energy = s.lin(d).tanh().square().sum()
    return torch.autograd.grad(energy, d, create_graph=True)[0] * w


def write_through_a_view(s, i, j, w):
    before, left, right = j * w, j[:, :2], j.view(-1, 2, 2)
    left.mul_(3)
    return before.detach() + j + right.flatten(1)


def write_under_a_view(s, i, j, w):
    h = j + i
    a, b = h[:, :2], h[..., 2:]
    h += 1
    return torch.cat([b, a], 1)


def write_after_use(s, i, j, w):
    h = s.lin(j)
    later = h + i
    h[:, 0] = 5
    return later * h


def write_to_an_edge_operand(s, i, j, w):
    e = w.repeat(1, WIDTH)
    h = torch.cat([j + e, e], 1)
    e.zero_()
    return h


def write_to_the_source(s, i, j, w):
    s.x.detach().numpy()[:] = 7
    return (j - i) * w


def write_to_a_weight(s, i, j, w):
    with torch.no_grad():
        h = s.lin((i + j).relu())
        s.lin.weight.mul_(2), s.lin.bias.add_(1)
    return h * j


def write_to_the_index(s, i, j, w):
    h = j - i
    s.index.copy_(s.index.flip(0))
    return h.detach() * s.lin.bias


def in_a_thread(s, i, j, w):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(lambda: s.lin(j * w).sin()).result() + j


def under_autocast(s, i, j, w):
    h = s.lin(j.relu() + i)
    with torch.autocast("cpu", torch.bfloat16):
        return h * j


MESSAGES = {
    "a function": lambda s, i, j, w: Cube.apply(j) * w,
    "a function of a form": lambda s, i, j, w: Cube.apply(s.lin(j - i).relu()) + j * w,
    "a function of a view": lambda s, i, j, w: Cube.apply(j.view(-1, 2, 2)).flatten(1) + j,
    "a function that returns its input": lambda s, i, j, w: Reverse.apply(j) * w + j,
    "a function that does not read": lambda s, i, j, w: StraightThrough.apply(j * w, i.cumsum(1)),
    "a function in place": lambda s, i, j, w: then(DoubleInPlace.apply(j), j * w),
    "a function in numpy": lambda s, i, j, w: ThroughNumpy.apply(j + i) * w,
    "a script": lambda s, i, j, w: SCRIPTS.product(j * w, s.lin(i)) + j,
    "a script in place": lambda s, i, j, w: then(h := j + i, SCRIPTS.double(j), h + j),
    "read without grad": lambda s, i, j, w: without_grad(lambda: j.abs().max()) * j * w,
    "used without grad": lambda s, i, j, w: j * w + without_grad(lambda: s.lin(j) + i),
    "read in inference mode": lambda s, i, j, w: (
        without_grad(lambda: float((j * i).sum()), torch.inference_mode) * j
    ),
    "detached": lambda s, i, j, w: j * w + j.detach() * i + (j - i).data,
    "a checkpoint": lambda s, i, j, w: (
        checkpoint(lambda a, b: s.lin(a - b).sin(), j, i * w, use_reentrant=False) + j
    ),
    "a checkpoint's closure": lambda s, i, j, w: checkpoint(
        lambda: s.lin(j * w).sin() * s.lin(s.x)[s.index], use_reentrant=False
    ),
    "vmap": lambda s, i, j, w: torch.vmap(lambda a, b: a.sin() * b)(j, i * w),
    "func.grad": lambda s, i, j, w: torch.func.grad(lambda a: (a * i).sin().sum())(j * w),
    "compiled": lambda s, i, j, w: torch.compile(lambda a: a.sin() * 2, backend="eager")(j * w) + j,
    "activations in place": lambda s, i, j, w: F.leaky_relu(s.lin(j).add_(i), 0.3, True) * w,
    "the same object": lambda s, i, j, w: then(h := j + i, F.dropout(h, 0.0).mul_(2), h.relu_(), h),
    "a weight in place": lambda s, i, j, w: then(h := j.detach() * w, w.mul_(2), h),
    "an output argument": lambda s, i, j, w: then(
        without_grad(lambda: torch.add(i, 1, out=j)), j * w
    ),
    "a shape in place": lambda s, i, j, w: (j * w).unsqueeze_(1).squeeze(1),
    "dropout": lambda s, i, j, w: s.lin(F.dropout(j * w, 0.5)),
    "batch norm": lambda s, i, j, w: s.norm(s.lin(j - i) + i).relu(),
    "across edges": lambda s, i, j, w: (j - j.mean(0)) * j.softmax(0) + j.flip(0) + j[:1] + j.T.T,
    "softmax": lambda s, i, j, w: softmax((i * j).sum(-1), s.index).view(-1, 1) * j,
    "gathers and scatters": lambda s, i, j, w: (
        scatter(j * w, s.index, 0, NODES, "max")[s.index]
        - scatter(i, s.index, 0, NODES, "mean")[s.index]
    ),
    "lists and copies": lambda s, i, j, w: then(
        repr(j), h := pickle.loads(pickle.dumps(i.detach())), h * j.new_tensor(j.tolist()) * j
    ),
    "indexing": lambda s, i, j, w: s.x[s.index - NODES] * j + s.x[s.index.flip(0)],
    "complex": lambda s, i, j, w: (1j * j).exp().real,
    "comparisons": lambda s, i, j, w: torch.where(j - i > 0, j, 2 * i) * (j == i),
    "other types": lambda s, i, j, w: (j.float() * w).double() + j * (w > 0) + j * (w > 0).long(),
    **{
        f.__name__.replace("_", " "): f
        for f in (
            *(hook_early, hook_late, hook_on_a_view, forces, in_a_thread, under_autocast),
            *(write_through_a_view, write_under_a_view, write_after_use, write_to_an_edge_operand),
            *(write_to_the_source, write_to_a_weight),
        )
    },
}


@pytest.mark.parametrize("name", MESSAGES)
@pytest.mark.parametrize("aggr", ["sum", "mean"])
def test_a_message_gives_the_same_outputs_and_gradients(name, aggr):
    layer, inputs = Layer(MESSAGES[name], aggr), example()
    fast = assert_unchanged(layer, *inputs)
    if name not in ("forces", "func.grad") and not name.startswith("hook"):
        for context in (torch.no_grad, torch.inference_mode):
            with context():
                assert_all_close(outcome(fast, inputs), outcome(layer, inputs))


def test_a_write_to_the_index():
    x, edge_index, w = example()
    assert_unchanged(
        Layer(write_to_the_index), x, w, call=lambda m, x, w: m(x, edge_index.clone(), w)
    )


def test_a_reentrant_checkpoint():
    def message(s, i, j, w):
        return checkpoint(lambda a: s.lin(a).sin(), j * w, use_reentrant=True) + j

    def call(model, x, edge_index, w):
        model(x, edge_index, w).square().sum().backward()
        return x.grad, w.grad, model.lin.weight.grad

    assert_unchanged(Layer(message), *example(), call=call)


@pytest.mark.parametrize("name", ["batch norm", "softmax", "a function of a form", "hook late"])
def test_a_checkpoint_around_the_layer(name):
    call = lambda model, *inputs: checkpoint(model, *inputs, use_reentrant=False)  # noqa: E731
    assert_unchanged(Layer(MESSAGES[name]), *example(), call=call)


@pytest.mark.parametrize("name", ["batch norm", "softmax", "a function of a form", "forces"])
def test_second_derivatives(name):
    def call(model, x, edge_index, w):
        return torch.autograd.grad(model(x, edge_index, w).sin().sum(), x, create_graph=True)

    assert_unchanged(Layer(MESSAGES[name]), *example(), call=call)


def test_a_backward_hook_on_a_submodule():
    layer = Layer(lambda s, i, j, w: s.lin(j - i).relu() + j)
    layer.lin.register_full_backward_hook(lambda _, inputs, outputs: (2 * inputs[0],))
    assert_unchanged(layer, *example())


def test_an_update_of_the_edges_feeds_a_fused_message():
    class Updating(pyg.MessagePassing):
        def forward(self, x, edge_index, w):
            w = self.edge_updater(edge_index, x=x)
            return self.propagate(edge_index, x=x, w=w), w

        def edge_update(self, x_i, x_j):
            return (x_i * x_j).sum(-1, keepdim=True).sigmoid()

        def message(self, x_j, w):
            return x_j * w

    assert "weighted aggregate" in fg.fusion_report(assert_unchanged(Updating(), *example()))


def keep(s, x):
    s.kept.append(x)
    return x


KEEPING = {
    "a source": lambda s, i, j, w: s.lin(keep(s, j)) * w,
    "a view": lambda s, i, j, w: keep(s, j.view(-1, 2, 2)).flatten(1) * w + j,
    "an intermediate": lambda s, i, j, w: s.lin(keep(s, j - i).relu()) * w + j,
    "two intermediates": lambda s, i, j, w: keep(s, s.lin(keep(s, j - i) * w)).tanh(),
    "before an unfused op": lambda s, i, j, w: (keep(s, j + i) * w).cumsum(1),
    "the message": lambda s, i, j, w: keep(s, s.lin(j * w)),
}


@pytest.mark.parametrize("name", KEEPING)
def test_a_tensor_that_outlives_the_call_has_its_values_and_gradient(name):
    def call(model, x, edge_index, w):
        out = model(x, edge_index, w)
        model.x.detach().zero_()
        kept = model.kept
        grads = torch.autograd.grad(out.square().sum(), kept, retain_graph=True)
        kept[0].register_hook(lambda grad: 2 * grad)
        copies = [copy.deepcopy(kept[0].detach()), torch.tensor(kept[0].tolist(), dtype=x.dtype)]
        return out, kept, grads, copies

    assert_unchanged(Layer(KEEPING[name]), *example(), call=call)


def test_a_kept_tensor_is_an_ordinary_one():
    layer = fg.accelerate(Layer(KEEPING["an intermediate"]))
    layer(*example())
    assert type(layer.kept[0]) is torch.Tensor


def test_code_that_reads_raw_memory_gets_an_error():
    def raw(x):
        return torch.from_dlpack(torch.utils.dlpack.to_dlpack(x))

    with pytest.raises(RuntimeError, match="data pointer"):
        fg.accelerate(Layer(lambda s, i, j, w: raw(j)))(*example())
    assert_unchanged(Layer(lambda s, i, j, w: raw((h := j * w).contiguous()) * h + j), *example())


def test_an_exception_closes_the_scope_and_kept_tensors_stay_readable():
    def message(s, i, j, w):
        keep(s, j * w)
        raise KeyError

    layer, (x, edge_index, w) = fg.accelerate(Layer(message)), example()
    with pytest.raises(KeyError):
        layer(x, edge_index, w)
    assert not torch.overrides.has_torch_function((x,))
    assert_close(layer.kept[0] + 0, x[edge_index[0]] * w)


def test_one_layer_in_several_threads():
    layer, cases = pyg.EdgeConv(torch.nn.Linear(2 * WIDTH, 3)), [example()[:2] for _ in range(16)]
    want = [layer(*case) for case in cases]
    fg.accelerate(layer)
    with ThreadPoolExecutor(4) as pool:
        assert_all_close(list(pool.map(lambda case: layer(*case), cases)), want)


def test_a_layer_inside_a_message():
    class Outer(Layer):
        def __init__(self):
            super().__init__(lambda s, i, j, w: s.inner(j * w, chain, w[:-1, 0]) + j)
            self.inner = pyg.GraphConv(WIDTH, WIDTH)

    chain = torch.stack([torch.arange(EDGES - 1), torch.arange(1, EDGES)])
    assert_unchanged(Outer(), *example())


def test_nothing_stays_alive_after_a_step():
    layer, (x, edge_index, _) = fg.accelerate(pyg.EdgeConv(pyg.MLP([2 * WIDTH, 3, 3]))), example()
    gc.collect()
    gc.disable()
    try:
        before = sum(isinstance(x, torch.Tensor | fg.Graph) for x in gc.get_objects())
        edges = edge_index.clone()
        torch.autograd.grad(layer(x, edges).sum(), list(layer.parameters()))
        del edges
        assert sum(isinstance(x, torch.Tensor | fg.Graph) for x in gc.get_objects()) == before
    finally:
        gc.enable()
    weight = weakref.ref(layer.nn.lins[0].weight)
    del layer
    gc.collect()
    assert weight() is None


def test_edges_that_are_modified_after_propagate():
    class Rewiring(pyg.MessagePassing):
        def forward(self, x, edge_index):
            array = (edge_index := edge_index.clone()).numpy()
            out = self.propagate(edge_index, x=x).detach()
            array[0] = array[1]
            return out, x[edge_index[0]]

    assert_unchanged(Rewiring(), *example()[:2])
