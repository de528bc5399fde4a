"""An experiment's `--out`. It is for one data set and one set of training flags."""

from dataclasses import replace
from pathlib import Path

from filelock import BaseFileLock, FileLock

from models.cli import FlagError
from models.errors import InputError
from models.experiments.flags import Flags
from models.experiments.plan import Plan
from models.storage import OPTIONS, PARTIAL, read_json, write_json
from models.training.options import NEWER_DEFAULTS, Options, from_json, stored_options
from models.training.reading import Data

INDEX = "experiment.json"
RUNS, LINEAR_RESULTS, LOCKS = "runs", "linear", ".locks"
MEASURED = "measured.json"
RESULTS = (".md", ".csv", ".runs.csv", ".html")
_IN_RUN_NAMES = ("seed", "split", "test_on", "conditions", "faults")  # may vary within a folder


def lock(out: Path, name: str) -> BaseFileLock:
    (out / LOCKS).mkdir(parents=True, exist_ok=True)
    return FileLock(out / LOCKS / name)


def as_started(flags: Flags) -> Flags:
    """The flags, with the default split and simulator that an existing experiment began with."""
    index = flags.folder / INDEX
    if not (index.is_file() and _has_work(flags.folder)):
        return flags
    stored = from_json(read_json(index).get("options", {}), index)
    return replace(flags, **{name: getattr(stored, name) for name in NEWER_DEFAULTS})


def check_folder(flags: Flags) -> None:
    """Refuse a folder that holds anything but experiments with these flags."""
    out = flags.folder
    if out.exists() and not out.is_dir():
        raise InputError(f"{out}: is a file; --out needs a folder")
    if not (out / INDEX).exists():
        if any(path.name != LOCKS and path.suffix != PARTIAL for path in out.glob("*")):
            raise InputError(f"{out}: is not empty, and holds no experiment; choose another --out")
    elif _has_work(out):
        stored = from_json(read_json(out / INDEX).get("options", {}), out / INDEX)
        if started := _shared(flags).difference(stored):
            raise FlagError(f"{out} holds runs made {started}; choose another --out")


def claim_folder(flags: Flags, plan: Plan, data: Data) -> Path:
    """Record the folder's flags and data. Refuse if that would mix with or overwrite other work."""
    out = flags.folder
    scanned = flags.data and data.catalog.layout != "manifest"
    if scanned and out.resolve().is_relative_to(Path(flags.data or "").resolve()):
        raise InputError(f"{out}: lies in --data, which would read its tables; give another --out")
    with lock(out, INDEX):
        check_folder(flags)
        index = read_json(out / INDEX) if (out / INDEX).exists() else {}
        known = index.get("data", {}) if _has_work(out) else {}
        if known.setdefault(plan.selection, data.fingerprint) != data.fingerprint:
            raise InputError(f"{out} holds runs made on other data; choose another --out")
        for job in plan.jobs:
            stored = stored_options(run := out / RUNS / job.name)
            if stored and (started := job.options.difference(stored)):
                raise FlagError(f"{run} was made {started}; move it away, or choose another --out")
        results = index.get("results", [])
        if plan.name not in results:
            for path in (out / f"{plan.name}{suffix}" for suffix in RESULTS):
                if path.exists():
                    raise InputError(f"{path}: was not written by this experiment; move it away")
            results.append(plan.name)
        write_json(
            out / INDEX, {"options": _shared(flags).to_json(), "data": known, "results": results}
        )
    return out


def _shared(flags: Flags) -> Options:
    """The options that all runs in one folder must have in common."""
    return replace(flags.options, **{name: getattr(Options, name) for name in _IN_RUN_NAMES})


def _has_work(out: Path) -> bool:
    return any(out.glob(f"{RUNS}/*/{OPTIONS}")) or any(out.glob(f"{LINEAR_RESULTS}/*.json"))
