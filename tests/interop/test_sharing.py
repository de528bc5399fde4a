"""Layers and graphs that are copied, saved, and used from workers and threads."""

import copy
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch.utils.data import DataLoader, Dataset

import fastgraph as fg
from tests.interop.zoo import MODELS, WIDTH, WITHOUT_NORM, example, outputs_and_gradients


def repickle(value):
    return pickle.loads(pickle.dumps(value))


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("duplicate", [copy.deepcopy, repickle])
def test_a_copy_computes_the_same(name, duplicate):
    model, inputs = MODELS[name](), example()
    want = model(*inputs)
    assert torch.equal(duplicate(model)(*inputs), want)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, repickle])
def test_copies_of_lazy_and_cached_layers_and_of_graphs(duplicate):
    layer, (x, *_) = fg.nn.GCNConv(-1, 3, cached=True), example()
    twin, graph = duplicate(layer), fg.topk_graph(x, 3)
    want = twin(x, graph)
    assert torch.nn.parameter.is_lazy(layer.lin.weight)
    assert torch.equal(duplicate(twin)(x, graph), want)
    layer.load_state_dict(twin.state_dict())
    assert torch.equal(layer(x, duplicate(graph)), want)


class Clouds(Dataset):
    """A data set whose `__getitem__` builds a graph and runs a layer on it."""

    def __init__(self):
        self.points, self.layer = torch.randn(4, 1500, WIDTH), fg.nn.GATConv(WIDTH, 8, 2)

    def __len__(self):
        return len(self.points)

    @torch.no_grad()
    def __getitem__(self, index):
        graph = fg.topk_graph(self.points[index], 8)
        return graph, self.layer(self.points[index], graph)


@pytest.fixture
def two_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(before)


@pytest.mark.usefixtures("two_threads")
@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_dataloader_workers(start):
    clouds = Clouds()
    want = [clouds[i] for i in range(len(clouds))]  # the parent's thread pool has now run
    loader = DataLoader(clouds, None, num_workers=1, multiprocessing_context=start, timeout=600)
    for (graph, out), (want_graph, want_out) in zip(loader, want, strict=True):
        assert torch.equal(graph.edge_index, want_graph.edge_index)
        assert torch.equal(graph.weight, want_graph.weight)
        torch.testing.assert_close(out, want_out)


@pytest.mark.usefixtures("two_threads")
def test_threads_share_layers():
    jobs = [(MODELS[name]().eval(), *example(300, 2000)) for name in MODELS]
    want = [outputs_and_gradients(*job) for job in jobs] * 2
    with ThreadPoolExecutor(4) as pool:
        got = list(pool.map(lambda job: outputs_and_gradients(*job), jobs * 2))
    torch.testing.assert_close(got, want)


def test_fastgraph_imports_neither_pyg_nor_the_compiler(pytestconfig):
    script = (
        "import sys, torch, fastgraph as fg\n"
        "layer = fg.accelerate(fg.nn.GATConv(2, 2))\n"
        "x = torch.randn(5, 2)\n"
        "layer(x, fg.knn_graph(x, 2)).sum().backward()\n"
        "print(*sys.modules)"
    )
    root = pytestconfig.rootpath
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, cwd=root)
    assert done.returncode == 0, done.stderr
    assert not {"torch_geometric", "scipy", "torch._dynamo"} & set(done.stdout.split())


@pytest.mark.usefixtures("two_threads")
@pytest.mark.parametrize("name", WITHOUT_NORM)
def test_results_are_identical_for_any_thread_count(name):
    if fg.backend() == "reference":
        pytest.skip("only the kernels promise this")
    model, inputs = MODELS[name](), example(2000, 20_000)
    want = outputs_and_gradients(model, *inputs)
    torch.set_num_threads(1)
    torch.testing.assert_close(outputs_and_gradients(model, *inputs), want, rtol=0, atol=0)
