"""TransformerConv against PyG, and what the attention layers take beyond PyG's inputs."""

import copy
from functools import partial

import pytest
import torch
import torch_geometric.nn as pyg
from hypothesis import given
from hypothesis import strategies as st
from torch.utils import checkpoint

import fastgraph as fg
from tests.compare import assert_close
from tests.graphs import awkward_edges, graphs
from tests.nn.oracle import assert_same, flags, flows, results, twins, widths

GATS = ["GATConv", "GATv2Conv"]
LAYERS = [*GATS, "TransformerConv"]
heads, edge_dims = st.integers(1, 3), st.sampled_from([None, 2])


@given(
    graphs(bipartite=True),
    st.tuples(widths, widths, widths),
    flags("concat", "beta", "bias", "root_weight", heads=heads, edge_dim=edge_dims, flow=flows),
    st.booleans(),
    st.sampled_from([None, True, False]),
)
def test_transformer_equals_pygs(backend, graph, sizes, options, pair, weights):
    edge_index, sources, targets = graph
    if not pair or options["flow"] == "target_to_source":
        edge_index, targets = edge_index[:, edge_index[1] < sources], sources
    x = torch.randn(sources, sizes[0])
    x, inputs = ((x, torch.randn(targets, sizes[1])), sizes[:2]) if pair else (x, sizes[0])
    edge_attr = options["edge_dim"] and torch.randn(edge_index.shape[1], 2)
    layers = twins("TransformerConv", inputs, sizes[2], **options)
    assert_same(backend, layers, x, edge_index, edge_attr, return_attention_weights=weights)


def test_transformer_on_a_sparse_matrix_and_on_a_graph(backend):
    edge_index, x = awkward_edges(7, 7, 20).unique(dim=1), torch.randn(7, 3)
    edge_attr = torch.randn(edge_index.shape[1], 2)
    matrix = torch.sparse_coo_tensor(
        edge_index.flip(0), edge_attr, (7, 7, 2), check_invariants=True
    )
    layers, given = twins("TransformerConv", 3, 2, 2, edge_dim=2), (x, edge_index, edge_attr)
    assert_close(layers[1](x.double(), matrix.double()), results(layers[0], given, {})[0])
    ours = (x, fg.Graph(edge_index, num_nodes=7), edge_attr)
    assert_same(backend, layers, *given, our_args=ours, return_attention_weights=True)


@pytest.mark.parametrize("inputs", [5, (5, 3), -1])
@pytest.mark.parametrize("options", [{"edge_dim": 3, "beta": True}, {"root_weight": False}])
def test_a_seed_gives_the_transformer_pygs_weights(inputs, options):
    x, states = (torch.randn(3, 5), torch.randn(3, 5 if inputs != (5, 3) else 3)), []
    edge_attr = torch.randn(4, 3) if "edge_dim" in options else None
    for module in (fg.nn, pyg):
        torch.manual_seed(3)
        layer = module.TransformerConv(inputs, 4, 2, **options)
        layer(x, torch.tensor([[0, 1, 2, 2], [1, 2, 0, 1]]), edge_attr)
        unused = () if layer.root_weight or inputs != -1 else "lin_skip"  # which stays lazy
        made = {k: v for k, v in layer.state_dict().items() if not k.startswith(unused)}
        states.append((made, list(layer.state_dict()), repr(layer)))
    torch.testing.assert_close(states[0][0], states[1][0])
    assert states[0][1:] == states[1][1:]


def test_the_transformer_drops_weights_only_in_training_and_returns_them_undropped():
    layer, x = fg.nn.TransformerConv(3, 2, 2, dropout=0.5), torch.randn(7, 3)
    call = partial(layer, x, awkward_edges(7, 7, 30), return_attention_weights=True)
    dropped, (_, weights) = call()
    layer.eval()
    assert torch.equal(call()[0], call()[0]) and not torch.allclose(call()[0], dropped)
    assert_close(weights, call()[1][1])


def test_the_transformer_refuses_inputs_that_do_not_fit():
    x, edge_index, edge_attr = torch.randn(4, 3), awkward_edges(4, 4, 6), torch.randn(6, 2)
    for edge_dim, arguments in [(2, (x, edge_index)), (None, (x, edge_index, edge_attr))]:
        with pytest.raises(ValueError, match="edge_attr must be given if and only if"):
            fg.nn.TransformerConv(3, 2, edge_dim=edge_dim)(*arguments)
    with pytest.raises(ValueError, match=r"must have shape \[sources, H, V\], got \[2, 4, 1, 2\]"):
        fg.nn.TransformerConv(3, 2)(x.expand(2, 4, 3), edge_index)


class ItemByItem(torch.nn.Module):
    """Calls a layer on each item of a batch, and stacks its outputs and weights."""

    def __init__(self, layer):
        super().__init__()
        self.layer = layer

    def forward(self, x, *rest, **options):
        first, second = x if isinstance(x, tuple) else (x, x)
        if first.dim() == 2:
            return self.layer(x, *rest, **options)
        items = [
            (item, None if second is None else second[b]) if isinstance(x, tuple) else item
            for b, item in enumerate(first)
        ]
        outs = [self(item, *rest, **options) for item in items]
        if torch.is_tensor(outs[0]):
            return torch.stack(outs)
        weights = torch.stack([out[1][1] for out in outs])
        return torch.stack([out[0] for out in outs]), (outs[0][1][0], weights)


@pytest.mark.parametrize("name", GATS)
@given(
    st.sampled_from([(1,), (3,), (2, 2)]),
    flags("concat", "bias", "residual", "add_self_loops", heads=heads, edge_dim=edge_dims),
    st.sampled_from(["one", "pair", "lone"]),
    flags("weights", "prepared"),
)
def test_a_batch_on_one_graph_equals_a_loop_over_pygs(backend, name, lead, options, form, call):
    targets, given = (
        6 if form == "one" else 4,
        {"return_attention_weights": call["weights"] or None},
    )
    edge_index, x = awkward_edges(6, targets, 14), torch.randn(*lead, 6, 3)
    if form == "lone" and name == "GATConv":
        x, given["size"] = (x, None), (6, 4)
    elif form != "one":
        x = (x, torch.randn(*lead, 4, 2))
    edge_attr = options["edge_dim"] and torch.randn(14, 2)
    theirs, ours = twins(name, 3 if form == "one" else (3, 2), 5, **options)
    prepared = call["prepared"] and lead != (1,)  # [1, N, F] is read as a graph of 1 N nodes
    graph = fg.Graph(edge_index, num_nodes=(6, targets)) if prepared else edge_index
    layers = (ItemByItem(theirs), ours)
    assert_same(backend, layers, x, edge_index, edge_attr, our_args=(x, graph, edge_attr), **given)


class Centred(torch.nn.Module):
    """A projection whose result depends on which rows it is given."""

    def __init__(self, linear):
        super().__init__()
        self.linear = linear

    def forward(self, x):
        return self.linear(x - x.mean(0)).tanh()


def watch(layer, how):
    """Changes every projection of `layer`. Returns the list that gets their names and inputs."""
    seen = []

    def note(name, x):
        seen.append((name, x.detach()))
        return x

    for name, child in list(layer.named_children()):
        if name == "aggr_module":
            continue
        if how == "patched":
            child.forward = lambda x, name=name, own=child.forward: own(note(name, x) - x.mean(0))
            continue
        if how == "replaced":
            setattr(layer, name, child := Centred(child))
        child.register_forward_hook(
            lambda _, args, out, name=name: out + note(name, args[0]).mean()
        )
    return seen


@pytest.mark.parametrize("how", ["hooked", "patched", "replaced"])
@pytest.mark.parametrize("form", ["one", "twice", "two widths"])
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("GATConv", {"residual": True}),
        ("GATConv", {"add_self_loops": False}),
        ("GATv2Conv", {"residual": True, "fill_value": 0.5}),
        ("GATv2Conv", {"share_weights": True}),
        ("TransformerConv", {"beta": True}),
    ],
)
def test_a_changed_projection_is_called_as_pyg_calls_it(name, options, form, how):
    x, inputs = torch.randn(6, 3).double(), 3
    if form == "two widths" and "share_weights" not in options:
        x, inputs = (x, torch.randn(6, 4).double()), (3, 4)
    elif form != "one":
        x = (x, x)
    given = (x, awkward_edges(6, 6, 14), torch.randn(14, 2).double())
    layers = twins(name, inputs, 2, 2, edge_dim=2, **options)
    theirs, ours = (watch(layer, how) for layer in layers)
    layers[0](*given), layers[1](*given)
    assert [name for name, _ in ours] == [name for name, _ in theirs] != []
    for (_, a), (_, b) in zip(ours, theirs, strict=True):
        assert_close(a, b)
    for a, b in zip(*(results(layer, given, {}) for layer in layers[::-1]), strict=True):
        assert_close(a, b)


@pytest.mark.parametrize("name", LAYERS)
@pytest.mark.parametrize("policy", ["MUST_SAVE", "PREFER_RECOMPUTE"])
def test_selective_checkpointing_and_an_output_changed_in_place(name, policy):
    layer = getattr(fg.nn, name)(3, 2, 2, dropout=0.3, edge_dim=2)
    given = (torch.randn(6, 3), awkward_edges(6, 6, 14), torch.randn(14, 2))

    def choose(_, op, *args, **options):
        saves = op.namespace == "fastgraph" or op._opname in ("mm", "addmm")
        return checkpoint.CheckpointPolicy[policy if saves else "PREFER_RECOMPUTE"]

    contexts = partial(checkpoint.create_selective_checkpoint_contexts, choose)
    plain, saving = copy.deepcopy(layer), copy.deepcopy(layer)
    plain.forward = lambda *given, own=plain.forward: own(*given).relu_()
    saving.forward = lambda *given, own=saving.forward: checkpoint.checkpoint(
        own, *given, use_reentrant=False, context_fn=contexts
    ).relu()
    found = []
    for model in (saving, plain):
        torch.manual_seed(1)
        found.append(results(model, given, {}))
    for a, b in zip(*found, strict=True):
        assert_close(a, b)
