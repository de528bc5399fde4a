"""What only a real GPU shows. Without one these skip, except the test of repeatability."""

import contextlib
import subprocess
import sys

import pytest
import torch

import fastgraph as fg
from fastgraph.ops.neighbors.op import find_neighbors
from tests.compare import assert_close
from tests.graphs import awkward_edges
from tests.ops.test_topk import AWKWARD, METRICS, assert_exact

SEARCHES = [("cosine", 16, False), ("euclidean", 3, True), ("euclidean", 40, True)]


@pytest.fixture
def gpu(backend):
    if backend.device != "cuda":
        pytest.skip("needs a GPU")
    return backend


class Step:
    """A training step from the neighbour search to the gradients, through every primitive."""

    def __init__(self, device, metric="cosine", width=16, batched=False, points=3000, dropout=0.0):
        self.metric = metric
        self.x = torch.randn(points, width, device=device, requires_grad=True)
        self.batch = torch.randint(3, (points,), device=device) if batched else None
        layers = [
            fg.nn.ChebConv(width, 16, 3),
            fg.nn.GATConv(16, 8, heads=2, dropout=dropout),
            fg.nn.GATv2Conv(16, 8, heads=2, dropout=dropout),
            fg.nn.SAGEConv(16, 8, aggr="max"),
        ]
        self.layers = torch.nn.ModuleList(layers).to(device)

    def forward(self):
        graph, h = fg.topk_graph(self.x, 8, self.metric, self.batch), self.x
        for layer in self.layers:
            h = layer(h, graph)
        return h

    def __call__(self):
        h = self.forward()
        grads = torch.autograd.grad(h.square().sum(), [self.x, *self.layers.parameters()])
        return [h.detach(), *grads]

    def load(self, x):
        self.x.detach().copy_(x)


def assert_all_close(got, want):
    for a, b in zip(got, want, strict=True):
        assert_close(a, b)


# Triton's widths with directions in two parts, in one, and streamed; CUDA's of one slab to five.
@pytest.mark.parametrize("width", [24, 64, 150])
@pytest.mark.parametrize("metric", METRICS)
def test_real_tensor_cores_drop_no_neighbour(gpu, metric, width):
    """With the shared suite's few candidates, Triton would score every pair and skip its filter."""
    kinds = [*AWKWARD.values(), lambda x: x * 1e-3 + 1, lambda x: x.sign() * (1 + x.abs() / 999)]
    for kind in kinds:
        x = kind(torch.randn(4200, width))
        assert_exact(gpu, x[-70:], 7, metric, x[:-70])
    if metric != "cosine":
        x = torch.randint(2, (4200, width)).float()
        assert_exact(gpu, x[-70:], 7, metric, x[:-70], ties=True)


@pytest.mark.parametrize("width", [3, 64])
def test_a_search_that_fills_the_gpu(gpu, width):
    """Small whole numbers score exactly, so every index is known, and a race would change one."""
    points, k = 40_000, 16
    x = torch.randint(-20, 21, (points, width), device=gpu.device).double()
    index, score = fg.topk_neighbors(x.float(), k, "euclidean", loop=True)
    length, column = x.square().sum(1), torch.arange(points, device=gpu.device)
    for rows in column.split(2000):
        cost = (length[rows, None] + length - 2 * x[rows] @ x.T).long()
        best = (cost * points + column).topk(k, largest=False).values
        assert torch.equal(index[rows], best % points)
        assert torch.equal(score[rows].long(), best // points)


@pytest.mark.parametrize("search", SEARCHES[:2])
def test_a_compiled_step(gpu, search):
    torch.compiler.reset()
    step = Step(gpu.device, *search)
    want = step()
    step.forward = torch.compile(step.forward, fullgraph=True, backend="aot_eager")
    assert_all_close(step(), want)


def test_the_same_bits_on_every_run(backend):
    if backend.name == "reference" or (backend.emulated and backend.name == "triton"):
        pytest.skip("the reference does not promise this, and the interpreter has one order")
    nodes = 60 if backend.emulated else 3000
    step = Step(backend.device, points=nodes, dropout=0.3)
    hubs = fg.Graph(awkward_edges(nodes, nodes, 8 * nodes, hub=5 * nodes), num_nodes=nodes)

    def run():
        torch.manual_seed(1)
        sums = [layer(step.x, hubs.to(backend.device)) for layer in step.layers]
        return [*step(), *sums, *torch.autograd.grad(sum(y.sum() for y in sums), step.x)]

    first = run()
    for _ in range(10 if backend.device == "cuda" else 1):
        assert all(torch.equal(a, b) for a, b in zip(first, run(), strict=True))


@pytest.mark.parametrize("search", SEARCHES)
def test_nothing_waits_for_the_gpu(gpu, search):
    step = Step("cuda", *search, dropout=0.3)
    step()  # Triton compiles here
    torch.cuda.set_sync_debug_mode("error")
    try:
        results = step()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert all(result.isfinite().all() for result in results)


@pytest.mark.parametrize("search", SEARCHES)
def test_a_captured_step_replays_on_new_points(gpu, search):
    step, side = Step("cuda", *search), torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        step()
    torch.cuda.synchronize()
    captured = torch.cuda.CUDAGraph()
    with torch.cuda.graph(captured, stream=side):
        results = step()
    for _ in range(2):
        step.load(torch.randn_like(step.x))
        captured.replay()
        assert_all_close(results, step())


@pytest.mark.parametrize("search", SEARCHES)
def test_a_side_stream(gpu, search):
    step, side = Step("cuda", *search), torch.cuda.Stream()
    want, x = step(), step.x.detach().clone()
    step.load(torch.zeros_like(x))
    torch.cuda.synchronize()
    with torch.cuda.stream(side):
        torch.cuda._sleep(10**9)  # a kernel on any other stream would run before its input is there
        step.load(x)
        got = step()
    side.synchronize()
    assert_all_close(got, want)


def test_a_device_that_is_not_the_current_one(gpu):
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    step = Step("cuda:0")
    want = step()
    step.x = step.x.detach().to("cuda:1").requires_grad_()
    step.layers.to("cuda:1")
    assert_all_close(step(), want)
    assert torch.cuda.current_device() == 0


def test_using_only_the_second_gpu_leaves_the_first_alone(gpu):
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    program = """if True:
        import torch, fastgraph as fg
        x = torch.randn(3000, 8, device="cuda:1", requires_grad=True)
        fg.aggregate(x, fg.topk_graph(x, 4)).sum().item()
        assert not torch._C._cuda_hasPrimaryContext(0)
    """
    subprocess.run([sys.executable, "-c", program], check=True)


def test_a_captured_step_sorts_new_edges(gpu):
    x = torch.randn(2000, 8, device="cuda")
    edges = torch.randint(2000, (2, 9000), device="cuda")
    fg.aggregate(x, edges)  # Triton compiles here
    with torch.cuda.graph(captured := torch.cuda.CUDAGraph()):
        out = fg.aggregate(x, edges)
    edges.random_(2000)
    captured.replay()
    assert_close(out, fg.aggregate(x, edges))


def test_no_room_for_scratch_raises_and_the_next_call_works(gpu):
    base = torch.randn(2**21, 64, device="cuda")
    torch.cuda.empty_cache()
    room = torch.cuda.memory_reserved() + 2**25  # for the results, but not the filter's copy
    torch.cuda.set_per_process_memory_fraction(room / torch.cuda.mem_get_info()[1])
    held = []  # earlier tests can leave large free blocks that `empty_cache` cannot give back
    try:
        with contextlib.suppress(torch.OutOfMemoryError):
            while True:
                held.append(base.new_empty(2**25))
        with pytest.raises(torch.OutOfMemoryError):
            find_neighbors("test", base[:256], base, 1, "euclidean")
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    index = find_neighbors("test", base[:256], base, 1, "euclidean").index
    assert index.flatten().tolist() == list(range(256))


def test_offsets_past_32_bits(gpu):
    nodes, width = 2**22 + 2, 1024
    if torch.cuda.mem_get_info()[0] < 3 * nodes * width * 2:
        pytest.skip("needs 26 GB on the GPU")
    x = torch.zeros(nodes, width, dtype=torch.float16, device="cuda")
    x[-1] = torch.randn(width)
    graph = fg.Graph(torch.tensor([[nodes - 1], [nodes - 2]], device="cuda"), num_nodes=nodes)
    scores = torch.zeros(nodes, 8, device="cuda")
    out = fg.gat_attention(x.view(nodes, 8, -1), scores, scores, graph)
    assert torch.equal(out[-2].flatten(), x[-1])
    del out
    assert torch.equal(fg.aggregate(x, graph)[-2], x[-1])


def test_a_bad_index_raises_and_leaves_the_gpu_usable(gpu):
    x = torch.randn(4, 3, device="cuda")
    with pytest.raises(IndexError, match="got 4"):
        fg.chebyshev_basis(x, torch.tensor([[0], [4]], device="cuda"), 2)
    assert fg.chebyshev_basis(x, torch.tensor([[0], [3]], device="cuda"), 2).isfinite().all()
