"""Replaying a training step, with a stand-in for CUDA graphs where there is no GPU."""

import contextlib
import copy
from types import SimpleNamespace
from typing import NamedTuple
from unittest import mock

import pytest
import torch
from torch import nn

import fastgraph as fg
from models.training import replay


class Batch(NamedTuple):
    points: torch.Tensor
    extra: torch.Tensor | None = None


class Network(nn.Module):
    """Has running statistics, random numbers, a graph and a parameter without a gradient."""

    def __init__(self, waits=False):
        super().__init__()
        self.norm, self.conv, self.unused = nn.BatchNorm1d(4), fg.nn.ChebConv(4, 3, 2), nn.PReLU()
        self.waits = waits

    def forward(self, batch, targets):
        x = nn.functional.dropout(self.norm(batch.points), 0.2)
        out = self.conv(x, fg.topk_graph(x, 3))
        if self.waits:
            assert out.sum().item() != 0
        losses = {"fault": nn.functional.cross_entropy(out, targets), "size": out.square().mean()}
        return SimpleNamespace(losses=losses)


def train(start, replays, sizes=(12,) * 4, device="cpu", between=lambda network: None):
    """The losses and final state, and the notes."""
    torch.manual_seed(1)
    network, notes, history = copy.deepcopy(start).to(device), [], []
    gradients = replay.Gradients(network, replays, notes.append)
    optimizer = torch.optim.SGD(network.parameters(), 0.1, momentum=0.9)
    for size in sizes:
        points, targets = torch.randn(size, 4).to(device), torch.randint(3, (size,)).to(device)
        history.append(torch.stack(list(gradients(Batch(points), targets).values())))
        optimizer.step()
        optimizer.zero_grad()
        between(network)
    return [*history, *network.state_dict().values()], notes


class StandIn:
    """Like a CUDA graph, a replay reads the recorded tensors and refills the recorded results."""

    def __init__(self, monkeypatch, fault=None):
        self.captures, self.replays, self.fault, self.steps = 0, 0, fault, None
        eager = replay.Gradients._eager

        def watched(steps, arguments):
            self.steps = steps
            return eager(steps, arguments)

        monkeypatch.setattr(replay.Gradients, "_eager", watched)
        monkeypatch.setattr(replay, "capture", self.capture)

    def capture(self, function, device):
        self.captures += 1
        function()
        if self.fault == "fails":
            raise RuntimeError("operation not permitted when stream is capturing\nmore")
        losses, parameters = function(), list(self.steps.network.parameters())
        gradients = [p.grad for p in parameters]

        def again():
            self.replays += 1
            held = [p.grad for p in parameters]
            for name, loss in function().items():
                losses[name].copy_(loss)
            for parameter, recorded, before in zip(parameters, gradients, held, strict=True):
                if recorded is not None and self.fault != "is stale":
                    recorded.copy_(parameter.grad)
                parameter.grad = before

        return again, losses


def assert_same_training(got, want):
    assert all(torch.equal(a, b) for a, b in zip(got, want, strict=True))


def test_replayed_training_is_the_same_training(monkeypatch):
    network, graphs = Network(), StandIn(monkeypatch)
    got, notes = train(network, True)
    assert_same_training(got, train(network, False)[0])
    assert (graphs.captures, graphs.replays, notes) == (1, 5, [])


@pytest.mark.parametrize(
    ("fault", "reason"), [("fails", "stream is capturing"), ("is stale", "from the step itself")]
)
def test_a_bad_capture_leaves_the_same_training_and_one_note(monkeypatch, fault, reason):
    network, graphs = Network(), StandIn(monkeypatch, fault)
    got, notes = train(network, True)
    assert_same_training(got, train(network, False)[0])
    assert graphs.captures == 1 and len(notes) == 1 and notes[0].endswith(reason)


def test_new_shapes_are_recorded_but_not_for_ever(monkeypatch):
    network, graphs, sizes = Network(), StandIn(monkeypatch), (9, 9, 12, 9, 12, 9, 12)
    got, notes = train(network, True, sizes)
    assert_same_training(got, train(network, False, sizes)[0])
    assert graphs.captures == replay.MOST_CAPTURES and "keep changing" in notes[0]


def test_a_parameter_that_has_moved_is_recorded_again(monkeypatch):
    def move(network):
        network.conv.bias.data = network.conv.bias.data.clone()

    graphs = StandIn(monkeypatch)
    train(Network(), True, (12, 12), between=move)
    assert graphs.captures == 2


@pytest.mark.parametrize("failing_call", [None, 2, 3])
def test_a_capture_restores_torchs_settings(monkeypatch, failing_call):
    cuda = mock.create_autospec(torch.cuda)  # holds each call to its real signature
    cuda.default_generators = [mock.create_autospec(torch.Generator())]
    cuda.current_device.return_value = cuda.get_sync_debug_mode.return_value = 0
    for context in (cuda.device, cuda.stream, cuda.graph):
        context.return_value = contextlib.nullcontext()
    function = mock.Mock(side_effect=[RuntimeError if n == failing_call else n for n in (1, 2, 3)])
    with mock.patch.object(torch, "cuda", cuda), contextlib.suppress(RuntimeError):
        assert replay.capture(function, torch.device("cuda"))[1] == 3
    assert function.call_count == (failing_call or 3)
    assert cuda.graph.called == (failing_call != 2)
    assert cuda.set_sync_debug_mode.call_args_list == [mock.call("error"), mock.call(0)]
    assert cuda.default_generators[0].graphsafe_set_state.called == bool(failing_call)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("waits", [False, True])
def test_on_a_real_gpu(waits):
    network = Network(waits)
    got, notes = train(network, True, device="cuda")
    torch.testing.assert_close(got, train(network, False, device="cuda")[0], rtol=1e-3, atol=1e-4)
    assert len(notes) == waits
