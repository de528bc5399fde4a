"""Train an experiment's missing runs, take its measurements, and write its results.

Every slow result is cached on disk, so an interrupted experiment continues when it is run again.
"""

import hashlib
import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from filelock import Timeout

from models import cli
from models.diagnosis.checkpoint import load_classifier
from models.diagnosis.model import Model, choose_device
from models.errors import InputError
from models.experiments import folder
from models.experiments.cost import cost
from models.experiments.flags import Flags
from models.experiments.plan import Job, Plan, make_plan
from models.experiments.results import Outcome, Results, noise_key
from models.experiments.summary import summarise
from models.networks import LINEAR, network_class
from models.reports import terminal
from models.reports.experiment_page import experiment_page
from models.reports.experiment_text import as_csv, as_markdown
from models.storage import read_json, write_atomically, write_json
from models.training.finish import map_of_test, score_test
from models.training.linear import fit_linear
from models.training.prepare import Prepared, prepare
from models.training.reading import Data, read_data
from models.training.run import train

Measures = dict[str, Callable[[Model], Any]]


def run_experiment(flags: Flags) -> Results:
    flags = folder.as_started(flags)
    folder.check_folder(flags)
    choose_device(flags.device)
    if flags.data is None:
        cli.say("note", "no --data was given, so the recordings are synthetic, from a simulator")
    data = read_data(flags.options)
    plan = make_plan(flags, data.sources)
    out = folder.claim_folder(flags, plan, data)
    results = Results(flags, plan)
    try:
        _Worker(flags, data, out, results).work_through(plan)
    except KeyboardInterrupt:
        cli.say("note", "stopped; run the same command again to continue")
        raise
    if not results.outcomes:
        raise InputError("every run failed, so there are no results")
    report = summarise(results)
    texts = (
        as_markdown(report),
        as_csv(report.means),
        as_csv(report.runs),
        experiment_page(report),
    )
    paths = [out / f"{plan.name}{suffix}" for suffix in folder.RESULTS]
    with folder.lock(out, folder.INDEX):
        for path, text in zip(paths, texts, strict=True):
            write_atomically(path, text.encode())
    terminal.show_experiment(report, paths)
    return results


@dataclass
class _Worker:
    flags: Flags
    data: Data
    out: Path
    results: Results
    _last: dict[Job, Prepared] = field(default_factory=dict)  # reused for the linear baseline

    def work_through(self, plan: Plan) -> None:
        """Run every job. A job that another process has locked is postponed until the end."""
        first = self.flags.chosen_models[0]
        queue = deque(
            (model, job, False)
            for job in plan.jobs
            for model in ((first, LINEAR) if job.options.model == first else (job.options.model,))
        )
        total = len(queue)
        while queue:
            model, job, wait = queue.popleft()
            name = f"{model}-{job.variant}"
            try:
                lock = folder.lock(self.out, name).acquire(blocking=wait)
            except Timeout:
                cli.say("note", f"another process is working on {name}, so it is left until last")
                queue.append((model, job, True))
                continue
            with lock:
                terminal.show_step(total - len(queue), total, name)
                try:
                    outcome = self._linear(job) if model == LINEAR else self._network(job)
                    self.results.outcomes.append(outcome)
                except Exception as error:  # the other models' results still stand
                    cause = error if isinstance(error, InputError) else repr(error)
                    self.results.failures.append(f"{name} failed: {cause}")
                    cli.say("error", self.results.failures[-1])

    def _prepared(self, job: Job) -> Prepared:
        if job not in self._last:
            self._last.clear()
            self._last[job] = prepare(job.options, job.options.chosen_recipe, self.data)
        return self._last[job]

    def _network(self, job: Job) -> Outcome:
        data, run = self._prepared(job), self.out / folder.RUNS / job.name
        options = replace(job.options, out=str(run), resume=True)
        record = train(options, data, brief=True)
        if not (record and record["complete"]):
            raise KeyboardInterrupt
        if record.get("fingerprint") != data.fingerprint:
            raise InputError(f"{run} was made on other data or another split; move it away")
        wanted = self._measures(options.model, data, record["context"])
        measured = _cached(
            run / folder.MEASURED, partial(load_classifier, run, options.device), wanted
        )
        path = f"{folder.RUNS}/{job.name}"
        return Outcome(options.model, options.seed, job.case, path, record, measured)

    def _linear(self, job: Job) -> Outcome:
        """Score the linear baseline. Networks with equal windows and context share the result."""
        data, context = self._prepared(job), network_class(job.options.model).context
        inputs = (data.fingerprint, data.preprocessing, data.stride, context)
        digest = hashlib.sha256(repr(inputs).encode()).hexdigest()[:8]
        path = f"{folder.LINEAR_RESULTS}/{job.variant}-{digest}.json"
        (self.out / folder.LINEAR_RESULTS).mkdir(exist_ok=True)
        started = time.perf_counter()

        def fitted(model: Model) -> dict[str, Any]:
            """This is the first measurement, so the time that has passed is the time of the fit."""
            seconds = time.perf_counter() - started
            return score_test(model, data.split) | {"seconds": seconds}

        wanted = {"record": fitted} | self._measures(LINEAR, data, context)
        measured = _cached(self.out / path, partial(fit_linear, job.options, data), wanted)
        record = measured["record"] | {"context": context, "data": data.summary()}
        record["split"] = {"kind": data.split.kind, "test_on": data.split.test_on}
        return Outcome(LINEAR, job.options.seed, job.case, path, record, measured)

    def _measures(self, model: str, data: Prepared, context: int) -> Measures:
        wanted = _noisy(data, self.flags.snr if self.flags.experiment.kind == "noise" else ())
        if not self.results.of(model):  # only a model's first run is timed and plotted
            wanted["cost"] = partial(cost, data=data)
            wanted["map"] = partial(map_of_test, data=data, context=context)
        return wanted


def _noisy(data: Prepared, ratios: Sequence[float]) -> Measures:
    return {noise_key(snr): partial(score_test, split=data.split, snr_db=snr) for snr in ratios}


def _cached(path: Path, build: Callable[[], Model], wanted: Measures) -> dict[str, Any]:
    """The measurements cached in `path`. The model is built only if a wanted one is missing."""
    known = read_json(path) if path.exists() else {}
    if wanted.keys() - known.keys():
        model = build()
        known |= {key: take(model) for key, take in wanted.items() if key not in known}
        write_json(path, known)
    return known
