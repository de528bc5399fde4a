"""Fit the linear baseline, the simple model that every network is compared with."""

import numpy as np
import torch

from models.data.augment import Augmentation
from models.diagnosis.model import Model
from models.diagnosis.resemblance import Resemblance
from models.networks import LINEAR, network_class
from models.networks.direct import DirectPath
from models.training.classifiers import regression
from models.training.direct import fit_direct
from models.training.examples import ExampleSource
from models.training.options import Options
from models.training.prepare import Prepared

# Of the linear models that were tried, this one does best on a physical part that it has not seen.
UNSEEN_PART_FRONT_ENDS = ("spectrum", "envelope")
UNSEEN_PART_PENALTY = 0.03


def fit_linear(options: Options, data: Prepared, trained: DirectPath | None = None) -> Model:
    """The linear baseline for the network in `options`, with the same augmentation and context.

    `trained` is that network's own direct path, if it has one. Where fitting the baseline would
    only repeat the same computation, its weights are copied.
    """
    # The baseline gives no verdicts on files, so it needs no record of the training spectra.
    no_spectra = Resemblance({})
    settings = {"context": network_class(options.model).context}
    model = Model(LINEAR, settings, data.labels, data.preprocessing, no_spectra)
    path = model.network.direct
    assert path is not None
    augmentation = options.chosen_recipe.augmentation
    if augmentation and data.split.kind == "part":
        _fit_for_unseen_parts(path, data, augmentation, options.seed)
    elif trained and not options.start_from and np.array_equal(trained.names, path.names):
        path.load_state_dict(trained.state_dict())
    else:
        fit_direct(path, data, augmentation, options.seed)
    return model


def _fit_for_unseen_parts(
    path: DirectPath, data: Prepared, augmentation: Augmentation, seed: int
) -> None:
    """One regression for all noise levels, under the network's full augmentation.

    The usual fit recognises each damaged part by its resonances, and fails on another part. The
    strong equaliser and noise make this one rely on the envelope spectrum instead.
    """
    examples = ExampleSource(path, data, seed).training(augmentation, multiple=2)
    columns = np.isin(path.names, UNSEEN_PART_FRONT_ENDS)
    weights = regression(examples, columns, UNSEEN_PART_PENALTY, selective=False)
    path.experts.copy_(torch.from_numpy(weights))
