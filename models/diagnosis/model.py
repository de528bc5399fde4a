"""A trained network, with everything needed to apply it to another recording."""

import inspect
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy.special import softmax

from models.data.augment import add_noise
from models.data.labels import Labels
from models.data.preprocess import Preprocessing
from models.data.segment import Segment, speeds
from models.data.windows import Batch, in_order, shuffled
from models.diagnosis.calibration import (
    OPINION_WEIGHT,
    fit_temperature,
    fit_weights,
    join_direct,
    join_opinions,
    log_loss,
)
from models.diagnosis.familiarity import Familiarity
from models.diagnosis.resemblance import Resemblance
from models.diagnosis.workers import parallel_map
from models.errors import InputError
from models.frontends.base import as_inputs
from models.networks import network_class
from models.networks.base import Network

BATCH_SAMPLES, MIN_BATCH = 2**16, 32  # batches this large make Python's overhead negligible


class Scored(NamedTuple):
    """A network's outputs for every window of some signals."""

    scores: np.ndarray  # [windows, classes]
    owners: np.ndarray  # [windows]: the index of each window's signal
    features: np.ndarray  # [windows, features]; it has no columns unless features were asked for
    # The network's extra outputs (see `calibration.py`). Each has no columns if the network lacks
    # it, or once it has been merged into `scores`.
    opinion: np.ndarray  # [windows, faults]
    direct: np.ndarray  # [windows, classes]


@dataclass
class Model:
    """Everything in `RUN/model.safetensors`.

    The constructor builds an untrained `network` from `name` and `settings`.
    """

    name: str
    settings: dict[str, Any]
    labels: Labels
    preprocessing: Preprocessing
    familiarity: Resemblance | Familiarity  # `Familiarity` only in runs of format 1
    channel: str | None = None
    synthetic: bool = False
    trained_on: list[str] = field(default_factory=list)  # the digests of the training recordings
    temperature: float = 1.0
    epoch: int = 0
    guess_rate: float = 0.0  # see `join_opinions`
    unit: str | None = None  # of the training signals, if they stated one
    network_weight: float = 1.0  # see `join_direct`
    opinion_weight: float = OPINION_WEIGHT  # the factor on the second opinion's logits
    network: Network = field(init=False, repr=False)

    def __post_init__(self) -> None:
        build: Any = network_class(self.name)
        # Defaults are stored too, so that changing one later leaves saved runs as they were.
        parameters = inspect.signature(build).parameters.values()
        defaults = {p.name: p.default for p in parameters if p.kind is p.KEYWORD_ONLY}
        self.settings = defaults | self.settings
        self.network = build(self.labels, self.preprocessing, **self.settings)

    @property
    def device(self) -> torch.device:
        return self.network.table.device

    def score(
        self,
        signals: Sequence[np.ndarray],
        snr_db: float | None = None,
        features: bool = False,
        rpm: Sequence[float | None] | None = None,
    ) -> Scored:
        """Score every window of preprocessed signals.

        With `snr_db`, white noise is added first, with a fixed seed. `rpm` holds each signal's
        shaft speed, or None where it is not known.
        """
        return self._merged(self._run(signals, snr_db, features, rpm))

    def score_segments(
        self, segments: Sequence[Segment], snr_db: float | None = None, features: bool = False
    ) -> Scored:
        return self.score([s.signal for s in segments], snr_db, features, speeds(segments))

    def calibrate(self, segments: Sequence[Segment], allowed: np.ndarray) -> tuple[Scored, float]:
        """Fit `network_weight`, `guess_rate` and `temperature` on validation segments.

        `allowed` [segments, classes] marks each segment's correct classes. Returns the segments'
        scores and their log loss.
        """
        scored = self._run([s.signal for s in segments], None, False, speeds(segments))
        allowed = allowed[scored.owners]
        # A held-out file may have a combination of labels that training never saw.
        is_known_class = allowed.any(axis=1)
        allowed = allowed[is_known_class]
        if scored.direct.size or scored.opinion.size:
            known = Scored(*(output[is_known_class] for output in scored))
            self.network_weight, self.guess_rate = fit_weights(partial(self._join, known), allowed)
        scored = self._merged(scored)
        self.temperature = fit_temperature(scored.scores[is_known_class], allowed)
        return scored, log_loss(scored.scores[is_known_class], allowed)

    def _join(self, scored: Scored, network_weight: float, guess_rate: float) -> np.ndarray:
        """Class scores from all of the network's outputs."""
        scores = scored.scores
        if scored.direct.size:
            scores = join_direct(scores, scored.direct, network_weight)
        if scored.opinion.size:
            opinion = self.opinion_weight * scored.opinion
            scores = join_opinions(scores, opinion, self.labels.table[:, 0], guess_rate)
        return scores

    def _merged(self, scored: Scored) -> Scored:
        scores = self._join(scored, self.network_weight, self.guess_rate)
        nothing = scores[:, :0]
        return scored._replace(scores=scores, opinion=nothing, direct=nothing)

    def _run(
        self,
        signals: Sequence[np.ndarray],
        snr_db: float | None,
        features: bool,
        rpm: Sequence[float | None] | None,
    ) -> Scored:
        """Run the network, without merging its extra outputs into the scores.

        In some networks the windows of a batch affect each other (`group` > 1). Their batches are
        drawn at random from all signals, since a batch from one signal would reveal that its
        windows share a label.
        """
        self.network.eval()
        rng = np.random.default_rng(0)
        window, context = self.preprocessing.window, self.network.context
        on_cpu = self.device.type == "cpu"
        order: np.ndarray | slice = slice(None)
        if (size := self.network.group) > 1:
            batches, order = shuffled(signals, window, size)
        else:
            size = max(MIN_BATCH, BATCH_SAMPLES // window) * (1 if on_cpu and context == 1 else 4)
            batches = in_order(signals, window, context, size)

        def noisy(batch: Batch) -> Batch:
            if snr_db is not None:
                batch.windows = add_noise(batch.windows, snr_db, self.preprocessing.band, rng)
            return batch

        @torch.inference_mode()
        def run(batch: Batch) -> Scored:
            output = self.network(
                as_inputs(batch, self.preprocessing.sample_rate, rpm, self.device)
            )
            parts = (
                output.scores,
                output.features if features else None,
                output.opinion,
                output.direct,
            )
            scores, *others = (
                (output.scores[:, :0] if part is None else part).cpu().numpy() for part in parts
            )
            return Scored(scores, batch.owners, *others)

        count = round(sum(signal.shape[-1] // window for signal in signals) / size)
        pieces = parallel_map(run, map(noisy, batches), count if on_cpu else 1)
        return Scored(*(np.concatenate(field)[order] for field in zip(*pieces, strict=True)))

    def probabilities(self, scores: np.ndarray) -> np.ndarray:
        """Calibrated class probabilities [windows, classes] from scores."""
        return softmax(scores.astype(float) / self.temperature, axis=1)


def choose_device(name: str | None) -> torch.device:
    """The device that `--device` names; by default a GPU if there is one."""
    if name is None:
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        return torch.zeros(1, device=name).cpu().to(name).device
    except (RuntimeError, AssertionError, ImportError) as error:
        raise InputError(f"--device {name} is not available: {error}".splitlines()[0]) from error
