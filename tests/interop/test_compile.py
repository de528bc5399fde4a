"""`torch.compile(fullgraph=True, dynamic=True)`, and the primitives as registered ops."""

import pytest
import torch
import torch._inductor.config
from torch.utils._python_dispatch import TorchDispatchMode

import fastgraph as fg
from tests.compare import assert_close
from tests.interop.zoo import MODELS, WIDTH, example, outputs_and_gradients


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()


def compiled(model, backend="aot_eager"):
    return torch.compile(model, fullgraph=True, dynamic=True, backend=backend)


def assert_compiles_once(model, backend="aot_eager"):
    fast = compiled(model, backend)
    for call, size in enumerate([(9, 23), (14, 51), (30, 17)]):
        inputs = example(*size)
        with torch.compiler.set_stance("fail_on_recompile" if call else "default"):
            got = outputs_and_gradients(fast, *inputs)
        for a, b in zip(got, outputs_and_gradients(model, *inputs), strict=True):
            assert_close(a, b)


@pytest.mark.parametrize("name", MODELS)
def test_compiles_once_for_all_sizes(name):
    assert_compiles_once(MODELS[name]())


def test_a_new_environment_variable_does_not_recompile(monkeypatch):
    x, edge_index = torch.ones(3, 2), torch.tensor([[0, 1], [1, 2]])
    fast = compiled(fg.aggregate, "eager")
    expected = fast(x, edge_index)
    monkeypatch.setenv("AN_UNRELATED_VARIABLE", "1")
    with torch.compiler.set_stance("fail_on_recompile"):
        assert torch.equal(fast(x, edge_index), expected)


def test_inductor():
    class Network(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.sage, self.gat = fg.nn.SAGEConv(WIDTH, 6, "sum"), fg.nn.GATv2Conv(6, 3, 2)

        def forward(self, x, edge_index, weight):
            return self.gat(self.sage(x, fg.topk_graph(x, 3, "dot", symmetric=False)), edge_index)

    # Probing the processor and precompiling headers take longer than this model's few loops do.
    quick = {"cpp.vec_isa_ok": False, "cpp_cache_precompile_headers": False, "compile_threads": 1}
    with torch._inductor.config.patch(quick):
        assert_compiles_once(Network(), "inductor")


def test_prepared_graphs_as_inputs():
    layer = fg.nn.ChebConv(WIDTH, 3, 2)
    fast = compiled(layer)
    for call, size in enumerate([(9, 23), (14, 51)]):
        x, edge_index, weight = example(*size)
        graph = fg.Graph(edge_index, weight, size[0])
        with torch.compiler.set_stance("fail_on_recompile" if call else "default"):
            assert_close(fast(x, graph), layer(x, graph))
    with pytest.raises(Exception, match="ChebConv: the graph must have 13 sources"):
        fast(x[:-1], graph)


def test_dropout_and_returned_weights():
    layer, (x, edge_index, _) = fg.nn.GATConv(WIDTH, 3, 2, dropout=0.5), example()
    results = []
    for call in (layer, compiled(layer)):
        torch.manual_seed(1)
        results.append(call(x, edge_index, return_attention_weights=True))
    torch.testing.assert_close(*results)


def test_lazy_and_cached_layers():
    layer, (x, edge_index, _) = fg.nn.GCNConv(-1, 3, cached=True), example()
    fast = compiled(layer)
    assert_close(fast(x, edge_index), layer(x, edge_index))


@pytest.mark.parametrize("name", ["gcn", "edge"])
def test_a_compiled_layer_checks_its_indices(name):
    fast, (x, edge_index, weight) = compiled(MODELS[name]()), example()
    for bad in (-1, 9, 2**32):
        edge_index[1, 3] = bad
        with torch.no_grad(), pytest.raises(IndexError, match=rf"in \[0, 9\), got {bad}"):
            fast(x, edge_index, weight)


class Calls(TorchDispatchMode):
    """Records each op that is called, with its arguments."""

    def __init__(self):
        super().__init__()
        self.seen = []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        self.seen.append((op, args))
        return op(*args, **(kwargs or {}))


def calls_of_every_model():
    with Calls() as calls:
        for make in MODELS.values():
            outputs_and_gradients(make(), *example())
    return calls.seen


@pytest.mark.usefixtures("no_product_is_tiny")
def test_opcheck():
    if fg.backend() == "reference":
        pytest.skip("the reference calls no primitive")
    calls = {op: args for op, args in calls_of_every_model() if op.namespace == "fastgraph"}
    assert {"step", "topk", "attention_backward", "matmul"} <= {op._opname for op in calls}
    for op, args in calls.items():
        detached = torch.utils._pytree.tree_map_only(torch.Tensor, torch.Tensor.detach, args)
        torch.library.opcheck(op, detached)


def test_no_op_sums_floats_with_a_nondeterministic_scatter():
    if fg.backend() == "reference":
        pytest.skip("the reference scatters")
    for op, args in calls_of_every_model():
        if any(name in str(op) for name in ("index_add", "scatter", "index_put")):
            assert not args[0].is_floating_point(), op
