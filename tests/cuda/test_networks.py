"""Each network trains and predicts without mixing the host's tensors with the GPU's."""

import pytest
import torch

from models.data.labels import Labels
from models.data.preprocess import Preprocessing
from models.frontends.base import Inputs
from models.networks import NETWORKS, network_class
from tests.cuda import emulation
from tests.cuda.counting import counting, kernels_on_the_cpu
from tests.cuda.pretend import pretended_gpu

LABELS = Labels(("fault", "severity"), tuple((f, s) for f in "ab" for s in "12"))
CASES = [(name, recipe, {}) for name in NETWORKS for recipe in ("default", "paper")]
OTHER_MTAGCNS = [{"nodes": "bands"}, {"nodes": "channels", "attention": "se"}]
CASES += [("mtagcn", "default", settings) for settings in OTHER_MTAGCNS]


@pytest.fixture(autouse=True)
def emulated_cuda(request, backend):
    if backend.name != "cuda" or not emulation.requested(request.config):
        pytest.skip("simulates a GPU under the CUDA emulator")
    with kernels_on_the_cpu():
        yield


def example(name, recipe, settings, device):
    """A network of two channels, a batch with two of its groups of windows, and their targets."""
    kind = network_class(name)
    form = Preprocessing(512, 12000.0, channels=2)
    network = kind(LABELS, form, **kind.recipes[recipe].settings | settings).to(device)
    size = 2 * max(network.context, network.group)
    lengths = torch.full((size // network.context,), network.context)
    given = (
        torch.randn(size, 2, 512),
        lengths,
        torch.full((size,), 1500.0),
        torch.randint(2, (size, 2)),
    )
    windows, lengths, rpm, targets = (x.to(device) for x in given)
    return network, Inputs(windows, lengths, 12000.0, rpm), targets


@pytest.mark.parametrize(("name", "recipe", "settings"), CASES)
def test_all_tensors_are_on_the_gpu(name, recipe, settings):
    with pretended_gpu() as device:
        network, inputs, targets = example(name, recipe, settings, device)
        assert not any(loss.is_cpu for loss in network(inputs, targets).losses.values())
        with torch.no_grad():
            assert not network.eval()(inputs).scores.is_cpu


@pytest.mark.parametrize(
    ("name", "recipe", "settings"), [case for case in CASES if network_class(case[0]).replayable]
)
def test_a_step_that_is_replayed_never_waits(name, recipe, settings):
    network, inputs, targets = example(name, recipe, settings, "cpu")
    with counting() as counts:
        sum(network(inputs, targets).losses.values()).backward()
    assert counts.waits == 0, counts
