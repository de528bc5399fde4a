"""The networks: their sizes, that they learn, what they depend on, and their building blocks."""

from itertools import pairwise
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from models.data.labels import Labels, learn_labels
from models.data.preprocess import Preprocessing
from models.data.segment import whole
from models.diagnosis.checkpoint import load_model, save_model
from models.diagnosis.familiarity import Familiarity
from models.diagnosis.model import Model
from models.frontends.magnitudes import Magnitudes
from models.networks import NETWORKS, network_class
from models.networks.bands import BandGraph
from models.networks.base import Output
from models.networks.blocks import Conv
from models.networks.dbn import RBM
from models.networks.graphs import PathGraph
from models.networks.recipe import Recipe
from models.networks.strided import StridedBlock
from models.training.team import Team
from models.training.trainer import Trainer
from tests.models.samples import RATE, inputs, recording

PAIRS = (("ok", "none"), *((f, s) for f in ("a", "b", "c") for s in ("1", "2", "3")))
LABELS = Labels(("fault", "severity"), PAIRS)
FAULTS = Labels(("fault",), (("a",), ("b",), ("c",)))
VARIANTS = [
    *((name, {}) for name in NETWORKS),
    ("mtagcn", {"nodes": "channels", "attention": "se"}),
    ("mtagcn", {"nodes": "bands"}),
    ("mtagcn", {"frames": None, "residual": False, "joint_loss": False, "rhythm": False}),
    ("chebyat", {"symmetrize": "literal", "bands": None, "rhythm": False}),
    ("s-chebynet", {"symmetrize": "literal"}),
]


def new_model(name, window=151, labels=LABELS, **settings):
    torch.manual_seed(0)
    narrow = {"width": 32} if network_class(name).context > 1 else {}
    familiarity = Familiarity(np.zeros((1, 2), np.float32), 1.0)
    settings = network_class(name).recipes["default"].settings | narrow | settings
    return Model(name, settings, labels, Preprocessing(window, RATE), familiarity)


def tones(seed):
    """Four classes, each a tone of its own in noise."""
    recordings = [recording(f, 2000, seed, severity=s) for f in "ab" for s in "12"]
    for index, one in enumerate(recordings):
        one.signal += np.float32(4 * np.sin((0.3 + 0.7 * index) * np.arange(2000)))
    return [whole(one) for one in recordings]


def new_trainer(name, epochs):
    split = SimpleNamespace(train=tones(0), validation=tones(1))
    labels = learn_labels([s.recording.source for s in split.train], ("fault", "severity"))
    model = new_model(name, 131, labels)
    data = SimpleNamespace(split=split, preprocessing=model.preprocessing, stride=65)
    recipe = Recipe("adam", 5e-3, batch=16 * model.network.context, anneal=True)
    return Trainer(model, data, recipe, epochs, 0, Team(torch.device("cpu")))


def dense(*widths):
    """The number of parameters in a stack of dense layers with these widths."""
    return sum((inputs + 1) * outputs for inputs, outputs in pairwise(widths))


def convs(inputs, *shapes):
    """The parameters of Conv blocks given as (channels, kernel), with bias and BatchNorm."""
    return sum((a * k + 3) * b for (a, _), (b, k) in pairwise([(inputs, 0), *shapes]))


def fields(inputs, width):
    """The parameters of MRFGCN's `ReceptiveFields`: three ChebConvs, and BatchNorm."""
    return ((1 + 2 + 3) * inputs + 3 + 3 * 2) * width


def two_layers(layer):
    """The parameters of a `TwoLayers` network whose graph layer has `layer` of them."""
    return 2 * (layer + 2 * 1024) + dense(1024, 512, 10)


# Each network's number of parameters, with four faults, four severities and ten classes.
SIZES = {
    "mtagcn": 70_200,
    "m1": 52_586,
    "m2": 70_200 - 2 * 3 * 3,
    "mtcnn": convs(1, (16, 12), (16, 12), (24, 9), (24, 9), (32, 6))
    + 2 * (convs(32, (32, 6), (64, 3)) + dense(64, 4)),
    "jlcnn": convs(1, (8, 3), *[(16, 3)] * 5) + 2 * dense(16 * 16, 128, 4),
    "mrfgcn": 2 * convs(1, (16, 15), (32, 3), (64, 3), (128, 3))
    + 2 * (dense(128, 256) + fields(256, 400) + fields(1200, 100) + dense(300, 256, 4)),
    "dbn": 2 * (dense(512, 256, 128, 64, 4) + 512 + 256 + 128),
    "chebyat": 9_487_902,
    "s-chebya": 9_487_902 - dense(10, 1024),
    "s-chebynet": two_layers(3 * 1024**2 + 1024),
    "chebynet": two_layers(3 * 1024**2 + 1024),
    "gat": two_layers(1024**2 + 3 * 1024),
    "gcn": two_layers(1024**2 + 1024),
    "gin": two_layers(dense(1024, 1024, 1024)),
    "graphsage": two_layers(2 * 1024**2 + 1024),
}


@pytest.mark.parametrize("name", SIZES)
def test_sizes_under_the_papers_recipe(name):
    kind = network_class(name)
    with torch.device("meta"):
        network = kind(LABELS, Preprocessing(1024, RATE), **kind.recipes["paper"].settings)
    assert sum(parameter.numel() for parameter in network.parameters()) == SIZES[name]


@pytest.mark.parametrize(("name", "entry"), NETWORKS.items())
def test_every_network_takes_both_recipes_and_its_flags(name, entry):
    recipes = network_class(name).recipes
    assert set(recipes) == {"default", "paper"}
    assert set(entry.flags) <= set(new_model(name, 1024, **recipes["default"].settings).settings)


@pytest.mark.parametrize("name", NETWORKS)
def test_every_network_learns_and_reloads(name, tmp_path):
    trainer = new_trainer(name, epochs=8 if name == "dbn" else 4 if "chebynet" in name else 2)
    for epoch in range(1, trainer.epochs + 1):
        trainer.train_epoch(epoch, lambda: True)
    assert trainer.validate()["accuracy"] > 0.9
    save_model(trainer.model, tmp_path)
    signals = [segment.signal for segment in tones(2)]
    expected = trainer.model.score(signals).scores
    np.testing.assert_array_equal(load_model(tmp_path, "cpu").score(signals).scores, expected)


@pytest.mark.parametrize(("name", "settings"), VARIANTS)
def test_every_parameter_learns_even_without_severities(name, settings):
    network = new_model(name, **settings).network
    targets = torch.tensor([[0, 0], [1, 2], [1, 2], [2, -1], [3, 1], [3, 1]])
    windows, lengths = torch.randn(6, 151), torch.tensor([1, 2, 1, 2])
    output = network(inputs(windows, lengths), targets)
    sum(output.losses.values()).backward()
    learnt = [p for p in network.parameters() if p.requires_grad]
    assert output.scores.shape == (6, 10) and len(output.features) == 6
    assert all(p.grad.isfinite().all() for p in learnt)
    assert all(p.grad.any() for p in learnt if p.dim() > 1)
    targets[:, 1] = -1
    assert all(
        loss.isfinite() for loss in network(inputs(windows, lengths), targets).losses.values()
    )


@pytest.mark.parametrize("window", [128, 2049])
@pytest.mark.parametrize("name", NETWORKS)
def test_every_network_works_with_one_task_any_window_and_a_file_of_one_window(name, window):
    model = new_model(name, window, FAULTS)
    windows = torch.randn(2, window)
    losses = model.network(inputs(windows), torch.tensor([[0], [2]])).losses
    assert sum(losses.values()).isfinite()
    for signal in (windows[0].numpy(), np.zeros(window + 5, np.float32)):
        scores = model.score([signal]).scores
        assert scores.shape == (1, 3) and np.isfinite(scores).all()


@pytest.mark.parametrize("name", ["mtcnn", "jlcnn", "mrfgcn", "dbn"])
def test_a_long_window_hardly_enlarges_the_networks_that_mtagcn_is_compared_with(name):
    network = new_model(name, 32_767).network
    assert sum(parameter.numel() for parameter in network.parameters()) < 1.2 * SIZES[name]
    assert network(inputs(torch.randn(2, 32_767))).scores.isfinite().all()


@pytest.mark.parametrize(("name", "settings"), VARIANTS)
def test_scores_ignore_gain_and_depend_on_the_batch_only_if_the_network_says_so(name, settings):
    network = new_model(name, **settings).network.double().eval()
    windows, lengths = torch.randn(6, 151, dtype=torch.double), torch.tensor([1, 3, 2])
    together = network(inputs(windows, lengths)).scores
    torch.testing.assert_close(network(inputs(40 * windows + 3, lengths)).scores, together)
    for path in (slice(0, 1), slice(1, 4)):
        alone = network(inputs(windows[path], [path.stop - path.start])).scores
        assert torch.allclose(alone, together[path], rtol=1e-7, atol=1e-7) == (network.group == 1)


@pytest.mark.parametrize("recipe", ["default", "paper"])
@pytest.mark.parametrize("name", NETWORKS)
def test_every_network_sees_the_level_and_phase_between_channels(name, recipe):
    kind, form = network_class(name), Preprocessing(128, RATE, channels=3)
    torch.manual_seed(0)
    narrow = {"width": 32} if kind.context > 1 else {}
    network = kind(FAULTS, form, **kind.recipes[recipe].settings | narrow).double().eval()
    windows = torch.randn(1, 1, 128, dtype=torch.double).repeat(1, 3, 1)
    plain = network(inputs(windows)).features
    for factor in (2.0, -1.0):
        changed = windows * torch.tensor([[1], [factor], [1]])
        assert not torch.allclose(network(inputs(changed)).features, plain, rtol=1e-9, atol=1e-9)


def test_mrfgcn_is_scored_on_mixed_batches_and_answers_in_order(monkeypatch):
    model, seen = new_model("mrfgcn", 128), []

    def echo(batch):
        windows = batch.windows[:, 0]
        seen.append(windows[:, 0] // 10_000)
        return Output(windows[:, :1], windows[:, 1:2], {})

    monkeypatch.setattr(model.network, "forward", echo)
    signals = [np.arange(40 * 128, dtype=np.float32) + 10_000 * i for i in range(3)]
    scored = model.score(signals, features=True)
    assert [len(owners) for owners in seen] == [30] * 4
    assert all(owners.long().bincount().max() < 20 for owners in seen)
    np.testing.assert_array_equal(scored.scores[:, 0], np.concatenate(signals)[::128])
    np.testing.assert_array_equal(scored.features, scored.scores + 1)
    np.testing.assert_array_equal(scored.owners, np.repeat([0, 1, 2], 40))


def test_symmetrising_changes_chebynet():
    batch = inputs(torch.randn(5, 151), [5])
    plain, symmetrised = (new_model(n).network.eval() for n in ("chebynet", "s-chebynet"))
    symmetrised.load_state_dict(plain.state_dict())
    assert not torch.allclose(plain(batch).scores, symmetrised(batch).scores)


@pytest.mark.parametrize("gaussian", [True, False])
def test_an_rbms_gradient_is_that_of_one_step_contrastive_divergence(gaussian):
    rbm, v0 = RBM(5, 3, gaussian), torch.rand(7, 5)
    torch.nn.init.normal_(rbm.visible_bias)
    torch.manual_seed(1)
    loss = rbm.contrastive_divergence(v0)
    loss.backward()
    torch.manual_seed(1)
    v1 = rbm(v0).bernoulli() @ rbm.up.weight + rbm.visible_bias
    v1 = v1 if gaussian else v1.sigmoid()
    torch.testing.assert_close(loss, (v1 - v0).square().mean())
    torch.testing.assert_close(-35 * rbm.up.weight.grad, rbm(v0).T @ v0 - rbm(v1).T @ v1)
    torch.testing.assert_close(-35 * rbm.up.bias.grad, (rbm(v0) - rbm(v1)).sum(0))
    torch.testing.assert_close(-35 * rbm.visible_bias.grad, (v0 - v1).sum(0))


def test_the_dbn_pretrains_layer_by_layer_and_then_fine_tunes():
    trainer, moved = new_trainer("dbn", epochs=1), []
    trainer.steps = 12

    def record_which_layers_learn():
        moved.append([bool(r.up.weight.grad.any()) for r in trainer.model.network.models[0].rbms])
        return True

    assert trainer.train_epoch(1, record_which_layers_learn)["pretraining"] > 0
    assert moved == np.eye(3, dtype=bool).tolist() + [[True] * 3] * 9


def test_the_dbn_resumes_in_the_middle_of_pretraining():
    unbroken, resumed = new_trainer("dbn", epochs=6), new_trainer("dbn", epochs=6)
    unbroken.train_epoch(1, lambda: True)
    resumed.restore({name: tensor.clone() for name, tensor in unbroken.state().items()})
    losses = [trainer.train_epoch(2, lambda: True) for trainer in (unbroken, resumed)]
    assert losses[0] == losses[1] and losses[0]["pretraining"] > 0
    torch.testing.assert_close(resumed.state(), unbroken.state(), rtol=0, atol=0)


@pytest.mark.parametrize(("kernel", "stride"), [(3, 1), (12, 2), (6, 2), (9, 3)])
def test_a_strided_block_matches_torchs_convolution(kernel, stride):
    block, x = StridedBlock(4, 6, kernel, stride), torch.randn(3, 51, 4)
    plain = torch.conv1d(x.mT, block.conv.weight[:, :, 0], None, stride, (kernel - 1) // 2)
    expected = torch.nn.functional.batch_norm(plain, None, None, training=True).relu().mT
    torch.testing.assert_close(block(x), expected)
    assert block.steps(51) == expected.shape[1]


def test_the_channels_last_convolution_matches_torchs():
    x, conv = torch.randn(3, 50, 4), Conv(4, 6, 5)
    expected = torch.conv1d(x.mT, conv.weight, conv.bias, padding=2)
    torch.testing.assert_close(conv(x), expected.mT)


def test_the_spectrum_keeps_the_mean_square():
    x = torch.randn(3, 128)
    spectrum = Magnitudes(Preprocessing(128, RATE))(inputs(x))
    torch.testing.assert_close(spectrum.square().mean(1), x.square().mean(1))


def test_the_band_graph_mixes_only_bands_that_vary_together():
    torch.manual_seed(0)
    levels = torch.randn(1, 200, 2).repeat_interleave(6, 2) + 0.3 * torch.randn(1, 200, 12)
    changed = levels + (torch.arange(12) == 0)  # raising a band does not change its correlations
    difference = (BandGraph()(changed) - BandGraph()(levels)).unflatten(2, (3, 12))
    assert (difference[..., 1, 1:6].abs() > 0.1).all()
    assert difference[..., 6:].abs().max() < 1e-4


def test_path_weights_follow_eq_3():
    x = torch.tensor([[0.0], [1], [4], [9], [5], [5]])  # distances 1 and 3; a lone node; σ = 0
    graph = PathGraph()(x, torch.tensor([0, 0, 0, 1, 2, 2]))
    assert graph.edge_index.tolist() == [[0, 1, 4], [1, 2, 5]]
    np.testing.assert_allclose(graph.weight, np.exp([-1 / 8, -9 / 8, 0]), rtol=1e-6)
