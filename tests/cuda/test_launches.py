"""The host's time for a GPU call grows with its launches, so their number is held to a limit.

Each count is of a forward and a backward pass on the CUDA back end, at a size that users bring.
"""

import pytest
import torch

import fastgraph as fg
from fastgraph.dispatch import backends
from models.data.labels import Labels
from models.data.preprocess import Preprocessing
from models.frontends.base import Inputs
from models.networks import network_class
from tests.cuda import emulation
from tests.cuda.counting import counting, kernels_on_the_cpu


@pytest.fixture(autouse=True)
def emulated_cuda(request, backend):
    if backend.name != "cuda" or not emulation.requested(request.config):
        pytest.skip("counts the CUDA emulator's launches")
    emulator = backends.load("cuda")
    emulator.set_multiprocessors(132)  # an H100's: a smaller card gets a large search in more parts
    yield
    emulator.set_multiprocessors(2)


def counted(call):
    with kernels_on_the_cpu(), counting() as counts:
        call()
    return counts


def assert_within(call, launches, sorts, waits):
    counts = counted(call)
    found = counts.total(), counts.sorts, counts.waits
    print(found)
    assert found[0] <= launches and found[1] <= sorts and found[2] <= waits, (found, counts)


def gradient(layer, x, *arguments, outputs):
    grad = torch.randn(len(x), outputs)
    return lambda: torch.autograd.grad(layer(x, *arguments), [x, *layer.parameters()], grad)


def test_the_counter_sees_each_kind():
    x, graph = torch.randn(5, 2), fg.Graph(torch.tensor([[0], [1]]), num_nodes=5)
    with counting() as counts:
        fg.aggregate(x, graph).t().sort()[0].sum().item(), x[x > 0], x.tolist()
    assert counts["fastgraph"] >= 1 and (counts.sorts, counts.waits) == (1, 3)
    assert counts.total() - counts["fastgraph"] == 6


def test_skipping_the_emulated_kernels_changes_no_count():
    layer, x = fg.nn.ChebConv(5, 5, 3), torch.randn(420, 5, requires_grad=True)

    def call():
        torch.autograd.grad(layer(x, fg.topk_graph(x, 5)).sum(), x)

    with counting() as emulated:
        call()
    assert counted(call) == emulated


@pytest.mark.parametrize(("nodes", "sorts"), [(30, 0), (1000, 2)])
def test_a_graph(nodes, sorts):
    edge_index = torch.randint(nodes, (2, 4 * nodes))
    assert_within(lambda: fg.Graph(edge_index, num_nodes=nodes), 12, sorts, 1)


def test_a_topk_graph():
    x, grad = torch.randn(32, 1024, 10, requires_grad=True), torch.randn(2 * 32 * 1024 * 5)
    assert_within(lambda: torch.autograd.grad(fg.topk_graph(x, 5).slot_weight, x, grad), 30, 1, 0)


@pytest.mark.parametrize("nodes", [30, 1000])
@pytest.mark.parametrize("kind", ["ChebConv", "GATConv"])
def test_a_layer_on_a_new_edge_index(kind, nodes):
    layer = fg.nn.ChebConv(16, 16, 3) if kind == "ChebConv" else fg.nn.GATConv(16, 8, 2)
    x, edge_index = torch.randn(nodes, 16, requires_grad=True), torch.randint(nodes, (2, 4 * nodes))
    assert_within(gradient(layer, x, edge_index, outputs=16), 35, 2, 1)


@pytest.mark.parametrize(("hub", "launches"), [(None, (1, 1)), (1, (2, 1)), (0, (1, 2))])
def test_only_a_direction_with_a_hub_needs_a_second_launch(hub, launches):
    x, edge_index = torch.randn(1000, 16), torch.randint(1000, (2, 4000))
    if hub is not None:
        edge_index[hub, :1000] = 7
    graph = fg.Graph(edge_index, num_nodes=1000)
    sums = [counted(lambda g=g: fg.aggregate(x, g)) for g in (graph, graph.t())]
    assert tuple(counts.total() for counts in sums) == launches


@pytest.mark.parametrize("batched", [False, True])
def test_dynamic_edge_conv(batched):
    layer = fg.nn.DynamicEdgeConv(torch.nn.Sequential(torch.nn.Linear(6, 8), torch.nn.ReLU()), 10)
    x, batch = torch.randn(32 * 1024, 3, requires_grad=True), torch.arange(32 * 1024) // 1024
    assert_within(gradient(layer, x, batch if batched else None, outputs=8), 40, 1, 0)


@pytest.mark.parametrize(("recipe", "window"), [("paper", 1024), ("default", 4096)])
def test_an_mtagcn_step(recipe, window):
    """The step includes the optimiser. `models.train` can replay it only if it never waits."""
    labels = Labels(("fault", "severity"), tuple((f, s) for f in "ab" for s in "12"))
    kind = network_class("mtagcn")
    network = kind(labels, Preprocessing(window, 12000.0), **kind.recipes[recipe].settings)
    optimizer = torch.optim.Adam(network.parameters(), fused=True)
    size = kind.recipes[recipe].batch
    lengths = torch.ones(size, dtype=torch.int64)
    inputs = Inputs(torch.randn(size, 1, window), lengths, 12000.0, torch.zeros(size))
    targets = torch.randint(2, (size, 2))

    def step():
        optimizer.zero_grad()
        torch.stack(list(network(inputs, targets).losses.values())).sum().backward()
        optimizer.step()

    counted(step)  # the first step also creates the optimiser's state
    assert_within(step, 500, 3, 0)
