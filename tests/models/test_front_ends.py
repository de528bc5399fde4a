"""What each front end shows, and what it must not depend on."""

import math

import numpy as np
import pytest
import torch

from models.data.preprocess import Preprocessing
from models.data.windows import in_order
from models.frontends import FRONT_ENDS, front_end_class
from models.frontends.base import as_inputs
from models.frontends.orders import ORDERS, Orders
from models.frontends.relations import BANDS, Relations
from tests.models.samples import RATE, inputs

FORM = Preprocessing(4096, RATE)


def tones(hertz, amplitudes, phase=0.0):
    """One window of harmonics of `hertz`. `amplitudes` maps each order to its amplitude."""
    time = torch.arange(FORM.window) / RATE
    waves = (a * torch.sin(2 * math.pi * k * hertz * time + phase) for k, a in amplitudes.items())
    return sum(waves).unsqueeze(0)


def shares(windows, **known):
    """Each order's share of the power, according to the `Orders` front end."""
    found = Orders(FORM)(inputs(windows, rate=RATE, **known))[0].exp()
    return dict(zip(ORDERS, found.tolist(), strict=True))


@pytest.mark.parametrize(("window", "channels"), [(128, 1), (193, 3), (4096, 2), (128, 64)])
@pytest.mark.parametrize("name", FRONT_ENDS)
def test_features_ignore_offset_and_batch_and_only_the_level_depends_on_gain(
    name, window, channels
):
    torch.manual_seed(0)
    front = front_end_class(name)(Preprocessing(window, RATE, 4800, channels=channels))
    windows = torch.randn(3, channels, window, dtype=torch.double)
    width, front = front.width, front.double()
    features = front(inputs(windows))
    assert features.shape == (3, width)
    shift = 2 * math.log(1e-6) if name == "level" else 0
    offsets = torch.rand(channels, 1, dtype=torch.double)
    torch.testing.assert_close(front(inputs(1e-6 * windows + offsets)), features + shift)
    torch.testing.assert_close(front(inputs(windows[1:2])), features[1:2])
    assert front(inputs(0 * windows)).isfinite().all()


@pytest.mark.parametrize("hertz", [12.3, 25.0, 29.95, 58.6, 140.0])
def test_orders_read_the_same_at_any_speed(hertz):
    found = shares(tones(hertz, {1: 2.0, 2: 1.0, 5: 1.0}))
    assert [found[k] for k in (1, 2, 5)] == pytest.approx([4 / 6, 1 / 6, 1 / 6], rel=0.15)
    assert found[3] + found[4] < 0.01


@pytest.mark.parametrize("order", [2, 3])
def test_the_shafts_line_need_not_be_the_strongest(order):
    assert shares(tones(30.0, {1: 1.0, order: 3.0}))[order] == pytest.approx(0.9, abs=0.05)


def test_a_stated_speed_tells_the_shaft_from_a_stronger_hum():
    humming = tones(30.0, {1: 1.0}) + tones(137.0, {1: 3.0})
    assert shares(humming, rpm=torch.tensor([1760.0]))[1] == pytest.approx(0.1, abs=0.01)
    assert shares(humming, rpm=torch.tensor([0.0]))[1] == pytest.approx(0.9, abs=0.05)


@pytest.mark.parametrize("phase", [0.3, 2.1, -1.0])
def test_relations_give_the_level_and_phase_between_channels(phase):
    pair = torch.stack([3 * tones(60, {1: 1.0}, phase), tones(60, {1: 1.0})], 1)
    found = Relations(Preprocessing(4096, RATE, channels=2))(inputs(pair))[0]
    levels, real, imaginary = found.split([2, BANDS, BANDS])
    assert (levels[0] - levels[1]).item() == pytest.approx(math.log(9), abs=0.05)
    phasor = [real.sum().item(), imaginary.sum().item()]
    assert phasor == pytest.approx([math.cos(phase), math.sin(phase)], abs=0.02)


def test_a_batch_carries_its_channels_rate_and_speeds():
    signals = [np.arange(600, dtype=np.float32).reshape(2, 300), np.ones((2, 130), np.float32)]
    (batch,) = in_order(signals, 128, 10, 100)
    found = as_inputs(batch, RATE, [1500.0, None], torch.device("cpu"))
    assert found.windows[:, :, 0].tolist() == [[0, 300], [128, 428], [1, 1]]
    assert found.lengths.tolist() == [2, 1]
    assert (found.rate, found.rpm.tolist()) == (RATE, [1500, 1500, 0])


def digest(name):
    """The width, and two random projections, of the features of a fixed two-channel window."""
    rng = np.random.RandomState(0)  # a generator whose stream numpy never changes
    noise = torch.tensor(rng.standard_normal((2, FORM.window)), dtype=torch.float32)
    windows = noise + torch.cat(
        [tones(30.0, {1: 2.0, 2: 1.0}), tones(30.0, {1: 1.0, 40: 3.0}, 1.0)]
    )
    form = Preprocessing(FORM.window, RATE, 4800, channels=2)
    (features,) = front_end_class(name)(form)(inputs(windows[None], rate=RATE)).numpy()
    return [len(features), *(rng.standard_normal((2, len(features))) @ features).tolist()]


# What run format 2 computes. Saved weights depend on it, so a changed front end needs a new name.
DIGESTS = {
    "spectrum": [188, 3.031, -4.156],
    "fine_spectrum": [754, 12.397, -8.471],
    "lines": [820, 2.259, 4.091],
    "relations": [14, -0.337, -0.094],
    "level": [2, -4.209, -1.109],
    "impulsiveness": [60, -0.764, 5.616],
    "orders": [18, -7.073, -13.072],
    "low_lines": [96, -1.553, 1.797],
    "envelope": [168, -2.223, 2.183],
}


@pytest.mark.parametrize("name", FRONT_ENDS)
def test_a_front_end_computes_what_saved_runs_expect(name):
    assert digest(name) == pytest.approx(DIGESTS[name], abs=0.01)
