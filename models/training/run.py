"""One training run, from the flags to the report.

Each file is replaced atomically, and in an order that lets a run be resumed after a crash at any
point. The options come first. After each epoch come the best model and then the training state. At
the end come the report and then the metrics.
"""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import torch

import fastgraph as fg
from models.diagnosis.baseline import Baseline
from models.diagnosis.checkpoint import load_classifier, load_model, save_model
from models.diagnosis.limits import fit_resemblance
from models.diagnosis.model import Model
from models.diagnosis.reading import trained_channel, trained_unit
from models.errors import InputError
from models.networks.recipe import Recipe
from models.reports import terminal
from models.storage import METRICS, MODEL, STATE, read_json
from models.tensor_file import read_tensors, write_tensors
from models.training.baseline import has_one_class, train_baseline
from models.training.direct import WITH_LEVEL, fit_direct
from models.training.finish import finish
from models.training.folder import claim_folder
from models.training.options import Options
from models.training.prepare import Prepared, prepare
from models.training.reading import Data, read_data
from models.training.start import Start, open_start
from models.training.team import Team, join_team
from models.training.trainer import Trainer, best_epoch

SYNTHETIC_EPOCHS = 16  # the simulator's faults are easy, and a first try should be quick
NEEDS_LEVEL = (
    "validation data needed the signal's level and exact frequencies, so this run's answers "
    "depend on the sensor's gain and the shaft's speed"
)


def train(
    options: Options, data: Prepared | None = None, brief: bool = False
) -> dict[str, Any] | None:
    """Train, and return what `metrics.json` holds. Under torchrun, only the leader gets it.

    `data` is what `prepare` gave for these options. A `brief` run prints only its epochs, and its
    report has neither the noise sweep nor t-SNE.
    """
    options.check()
    with join_team(options.device) as team, ExitStack() as held:
        options = team.from_leader(options) if options.resume else options
        if finished := team.from_leader(_finished(options, data) if team.leads else None):
            if team.leads and not brief:
                terminal.show_result(finished, Path(options.out or ""))
            return finished if team.leads else None
        unfinished = team.from_leader(_unfinished(options) if team.leads else None)
        start = None if unfinished else open_start(options)
        options = start.options(options) if start else options
        recipe = options.chosen_recipe
        if data is None:
            if has_one_class(read := read_data(options), options):
                return _healthy_baseline(options, read) if team.leads else None
            options = start.options_for(options, read.recordings) if start else options
            data = prepare(
                replace(options, window=unfinished.window) if unfinished else options, recipe, read
            )
            del read  # keeping the original signals beside resampled ones would double the memory
        if data.fingerprint != team.from_leader(data.fingerprint):
            raise InputError(f"{options.data}: differs from the data that rank 0 read")
        stop = held.enter_context(_stop_on_signal())
        run = held.enter_context(claim_folder(options, options.model)) if team.leads else None
        if unfinished:
            model = _new_model(options, data, unfinished.settings)
            model.trained_on = unfinished.trained_on
            notes, epochs = unfinished.notes, unfinished.epochs
        else:
            model, notes = _first_model(options, data, recipe, start, team)
            epochs = options.epochs or recipe.epochs
            epochs = epochs or (SYNTHETIC_EPOCHS if model.synthetic else None)
        trainer = Trainer(model, data, recipe, epochs, options.seed, team)
        history = _restore(trainer, run, team)
        trainer.epochs = max(trainer.epochs, len(history))
        record = {
            "model": options.model,
            "recipe": options.recipe,
            "seed": options.seed,
            "synthetic": model.synthetic,
            "parameters": sum(parameter.numel() for parameter in model.network.parameters()),
            "backend": fg.backend(team.device),
            "processes": team.size,
            "epochs": trainer.epochs,
            "split": {"kind": data.split.kind, "test_on": data.split.test_on},
            "data": data.summary() | {"notes": data.notes + notes},
            "history": history,
        }
        if run and not brief:
            terminal.show_plan(record, run)
        _run_epochs(trainer, history, notes, run, stop)
        if not run:
            return None
        if not history:  # stopped within the first epoch
            trainer.validate()
            save_model(model, run)
        record = finish(run, options, data, record, str(team.device), brief)
        if not brief:
            terminal.show_result(record, run)
        return record


class _Unfinished(NamedTuple):
    """The choices that an unfinished run made. It keeps them even if the defaults have changed."""

    settings: dict[str, Any]
    window: int
    epochs: int | None
    notes: list[str]
    trained_on: list[str]


def _unfinished(options: Options) -> _Unfinished | None:
    if not (options.resume and options.out and Path(options.out, STATE).is_file()):
        return None
    model, header = load_classifier(options.out, "cpu"), read_tensors(Path(options.out, STATE))[0]
    epochs, notes = header.get("epochs", options.epochs), header.get("notes", [])
    return _Unfinished(model.settings, model.preprocessing.window, epochs, notes, model.trained_on)


def _healthy_baseline(options: Options, data: Data) -> dict[str, Any]:
    if options.start_from:
        raise InputError("--start-from needs two classes or more, since one class needs no network")
    record, run = train_baseline(options, data)
    terminal.show_result(record, run)
    return record


def _finished(options: Options, data: Prepared | None) -> dict[str, Any] | None:
    """The record of the run to resume, if it has already finished.

    Raises `InputError` if the run is damaged, or was trained on other data. A caller that passes
    prepared `data` must compare the fingerprints itself.
    """
    if not (options.resume and options.out and Path(options.out, METRICS).is_file()):
        return None
    run = Path(options.out)
    record = read_json(run / METRICS)
    try:
        complete, window = record["complete"], record["data"]["window"]
    except (KeyError, TypeError) as error:
        raise InputError(f"{run / METRICS}: damaged, or not written by fastgraph") from error
    if not complete:
        return None
    if not (run / MODEL).is_file():
        raise InputError(f"{run}: has finished, but its {MODEL} is gone; start a new run")
    model = load_model(run, "cpu")
    if data is None:
        read = read_data(options)
        if isinstance(model, Baseline) or has_one_class(read, options):
            fingerprint = read.fingerprint
        else:
            recipe = options.chosen_recipe
            fingerprint = prepare(replace(options, window=window), recipe, read).fingerprint
        if fingerprint != record.get("fingerprint", fingerprint):
            raise InputError(f"{run}: was trained on other data than this; start a new run")
    (run / STATE).unlink(missing_ok=True)
    return record


def _first_model(
    options: Options, data: Prepared, recipe: Recipe, start: Start | None, team: Team
) -> tuple[Model, list[str]]:
    """The model before the first epoch, with its direct path fitted, and notes for the report."""
    own = recipe.settings | options.settings
    model = _new_model(options, data, start.settings(own, options) if start else own)
    notes = []
    if start:
        notes = start.copy_weights(model)
        model.trained_on = sorted({*model.trained_on, *start.earlier.trained_on})
    if model.network.direct is not None and team.leads:  # the others get the leader's weights
        earlier = start.direct_weights(model) if start else None
        method = fit_direct(model.network.direct, data, recipe.augmentation, options.seed, earlier)
        if method is WITH_LEVEL:
            notes.append(NEEDS_LEVEL)
    return model, notes


def _new_model(options: Options, data: Prepared, settings: dict[str, Any]) -> Model:
    torch.manual_seed(options.seed)
    seen = data.split.train + data.split.validation
    return Model(
        options.model,
        settings,
        data.labels,
        data.preprocessing,
        fit_resemblance(seen, data.preprocessing, data.labels.healthy),
        trained_channel(data.recordings, options.channel),
        synthetic=options.data is None,
        trained_on=sorted({segment.recording.digest for segment in data.split.train}),
        unit=trained_unit(data.recordings),
    )


def _restore(trainer: Trainer, run: Path | None, team: Team) -> list[dict[str, Any]]:
    """Load the state after the last finished epoch, if there is one, and return the history."""
    saved = team.from_leader(read_tensors(run / STATE) if run and (run / STATE).exists() else None)
    if saved is None:
        return []
    header, tensors = saved
    if header["fingerprint"] != trainer.data.fingerprint:
        raise InputError("the data has changed since this run began; start a new run")
    try:
        trainer.restore(tensors)
    except RuntimeError as error:
        raise InputError(f"{STATE} does not belong to {MODEL}; start a new run") from error
    return header["history"]


def _run_epochs(
    trainer: Trainer,
    history: list[dict[str, Any]],
    notes: list[str],
    run: Path | None,
    stop: threading.Event,
) -> None:
    """Train until done or stopped, adding to `history`. `run` is None except in the leader."""
    steps = trainer.steps
    with terminal.progress(len(history) * steps, trainer.epochs * steps, bool(run)) as advance:

        def go_on() -> bool:
            advance()
            return not trainer.team.any(stop.is_set())

        for epoch in range(len(history) + 1, trainer.epochs + 1):
            started = time.perf_counter()
            if (losses := trainer.train_epoch(epoch, go_on)) is None:
                return
            if not run:
                continue
            row = {"epoch": epoch, "loss": losses, "validation": trainer.validate()}
            history.append(row | {"seconds": time.perf_counter() - started})
            if best_epoch(history) is history[-1]:
                trainer.model.epoch = epoch
                save_model(trainer.model, run)
            header = {"fingerprint": trainer.data.fingerprint, "history": history, "notes": notes}
            write_tensors(run / STATE, header | {"epochs": trainer.epochs}, trainer.state())
            terminal.show_epoch(history[-1], trainer.epochs)


@contextmanager
def _stop_on_signal() -> Iterator[threading.Event]:
    """Turn the first Ctrl-C or SIGTERM into a request to stop. A second one acts as usual."""
    stop = threading.Event()
    in_main = threading.current_thread() is threading.main_thread()
    usual = {n: signal.getsignal(n) for n in (signal.SIGINT, signal.SIGTERM) if in_main}

    def restore() -> None:
        for number, handler in usual.items():
            signal.signal(number, handler)

    def request(*_: object) -> None:
        stop.set()
        restore()

    for number in usual:
        signal.signal(number, request)
    try:
        yield stop
    finally:
        restore()
