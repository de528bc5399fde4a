import numpy as np
import pytest
import torch

from models.data.labels import Labels
from models.networks import NETWORKS, network_class
from models.networks.blocks import Conv, max_pool, spectrum
from models.networks.graphs import PathGraph
from models.networks.mtagcn import GraphBlock

PAIRS = (("ok", "none"), *((f, s) for f in ("a", "b", "c") for s in ("1", "2", "3")))
LABELS = Labels(("fault", "severity"), PAIRS)
VARIANTS = [
    ("mtagcn", {}),
    ("mtagcn", {"nodes": "channels", "attention": "se"}),
    ("chebyat", {"width": 32}),
    ("chebyat", {"width": 32, "symmetrize": "literal"}),
]


def build(name, window=150, **settings):
    torch.manual_seed(0)
    return network_class(name)(LABELS, window, **settings)


def size(module):
    return sum(parameter.numel() for parameter in module.parameters())


def test_sizes():
    mtagcn = build("mtagcn", 1024)
    blocks = [module for module in mtagcn.modules() if isinstance(module, GraphBlock)]
    assert (size(mtagcn), size(mtagcn) - sum(map(size, blocks))) == (70_200, 52_586)
    assert size(build("chebyat", 1024)) == 9_487_902


@pytest.mark.parametrize("name", NETWORKS)
def test_every_network_has_both_recipes(name):
    assert set(network_class(name).recipes) == {"default", "paper"}


@pytest.mark.parametrize(("name", "settings"), VARIANTS)
def test_every_parameter_learns_even_without_severities(name, settings):
    network = build(name, **settings)
    targets = torch.tensor([[0, 0], [1, 2], [1, 2], [2, -1], [3, 1], [3, 1]])
    windows, lengths = torch.randn(6, 150), torch.tensor([1, 2, 1, 2])
    output = network(windows, lengths, targets)
    sum(output.losses.values()).backward()
    assert output.scores.shape == (6, 10) and len(output.losses) == 2
    assert all(p.grad.isfinite().all() for p in network.parameters())
    assert all(p.grad.any() for p in network.parameters() if p.dim() > 1)
    targets[:, 1] = -1
    assert all(loss.isfinite() for loss in network(windows, lengths, targets).losses.values())


@pytest.mark.parametrize(("name", "settings"), VARIANTS)
def test_a_prediction_depends_on_neither_its_batch_nor_the_gain(name, settings):
    network = build(name, **settings).double().eval()
    windows = torch.randn(6, 150, dtype=torch.double)
    together = network(windows, torch.tensor([1, 3, 2])).scores
    torch.testing.assert_close(network(windows[:1], torch.tensor([1])).scores, together[:1])
    torch.testing.assert_close(
        network(40 * windows[1:4] + 3, torch.tensor([3])).scores, together[1:4]
    )


def test_channels_last_blocks_match_torchs():
    x, conv = torch.randn(3, 50, 4), Conv(4, 6, 5)
    expected = torch.conv1d(x.mT, conv.weight, conv.bias, padding=2)
    torch.testing.assert_close(conv(x), expected.mT)
    torch.testing.assert_close(max_pool(x, 4), torch.max_pool1d(x.mT, 4, ceil_mode=True).mT)


def test_the_spectrum_keeps_the_mean_square():
    x = torch.randn(3, 128)
    torch.testing.assert_close(spectrum(x).square().mean(1), x.square().mean(1))


def test_path_weights_follow_eq_3():
    x = torch.tensor([[0.0], [1], [4], [9], [5], [5]])  # distances 1 and 3; a lone node; σ = 0
    graph = PathGraph()(x, torch.tensor([0, 0, 0, 1, 2, 2]))
    assert graph.edge_index.tolist() == [[0, 1, 4], [1, 2, 5]]
    np.testing.assert_allclose(graph.weight, np.exp([-1 / 8, -9 / 8, 0]), rtol=1e-6)
