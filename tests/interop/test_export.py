"""`torch.export` and ONNX, run on other sizes than they were traced with."""

import io

import onnxruntime
import pytest
import torch
from torch.export import Dim

import fastgraph as fg
from tests.compare import assert_close
from tests.interop.zoo import MODELS, WIDTH, example

NODES, EDGES = Dim("nodes", min=4), Dim("edges")
SHAPES = ({0: NODES}, {1: EDGES}, {0: EDGES})
# The ONNX exporter runs `torch.export` first, so `test_export` leaves these models out.
TO_ONNX = ["cheb-topk", "gcn", "gat-knn", "gatv2", "sage", "gin", "edge-knn", "dynamic"]


def to_onnx(model):
    """The model as a function that runs in onnxruntime."""
    program = torch.onnx.export(model, example(), dynamic_shapes=SHAPES, verbose=False)
    session = onnxruntime.InferenceSession(
        program.model_proto.SerializeToString(), providers=["CPUExecutionProvider"]
    )

    def run(*inputs):
        feed = dict(zip(("x", "edge_index", "weight"), inputs, strict=True))
        feed = {given.name: feed[given.name].numpy() for given in session.get_inputs()}
        return torch.from_numpy(session.run(None, feed)[0])

    return run


@pytest.mark.parametrize("name", [name for name in MODELS if name not in TO_ONNX])
def test_export(name):
    model = MODELS[name]().eval()
    program = torch.export.export(model, example(), dynamic_shapes=SHAPES)
    assert not any("fastgraph" in str(node.target) for node in program.graph.nodes)
    inputs = example(14, 51)
    assert_close(program.module()(*inputs), model(*inputs))


@pytest.mark.parametrize("name", TO_ONNX)
def test_onnx(name):
    model = MODELS[name]().eval()
    run, inputs = to_onnx(model), example(14, 51)
    assert_close(run(*inputs), model(*inputs))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ["cheb-topk", "gcn", "gat", "dynamic"])
def test_tracing(name):
    model, inputs = MODELS[name]().eval(), example(14, 51)
    assert_close(torch.jit.trace(model, example(), check_trace=False)(*inputs), model(*inputs))


def test_a_graph_as_an_input_of_a_saved_program():
    layer, (x, edge_index, weight) = fg.nn.GCNConv(WIDTH, 3), example()
    file = io.BytesIO()
    program = torch.export.export(layer, (x, fg.Graph(edge_index, weight, 9)))
    program.example_inputs = None
    torch.export.save(program, file)
    other = fg.Graph(*example()[1:], 9)
    assert_close(torch.export.load(file).module()(x, other), layer(x, other))


@pytest.mark.parametrize("bad", [-1, 9, 2**32])
def test_an_exported_program_rejects_a_bad_index(bad):
    x, edge_index, weight = example()
    program = torch.export.export(MODELS["edge"](), (x, edge_index, weight)).module()
    edge_index[0, 3] = bad
    with pytest.raises((IndexError, RuntimeError), match="out of"):
        program(x, edge_index, weight)
