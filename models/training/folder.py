"""Claim a run's folder. A new run never touches an old one, and a run has one writer."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path

from filelock import FileLock, Timeout

from models.errors import InputError
from models.storage import LOCK, OPTIONS, PARTIAL, write_json
from models.training.options import Options, stored_options


def check_folder(options: Options) -> None:
    """Refuse an --out that is in use, unless it is this very run, to be resumed."""
    if options.out is None or not (run := Path(options.out)).exists():
        return
    if not run.is_dir():
        raise InputError(f"{run}: is a file; --out needs a new or empty folder")
    if options.resume and (stored := stored_options(run)):
        options.check_same_run(stored)
    elif (run / OPTIONS).exists():
        raise InputError(f"{run}: already holds a run; choose another --out, or add --resume")
    elif any(path.name != LOCK and path.suffix != PARTIAL for path in run.iterdir()):
        raise InputError(f"{run}: is not empty; --out needs a new or empty folder")


@contextmanager
def claim_folder(options: Options, name: str) -> Iterator[Path]:
    """Create and lock the run's folder. Without --out, it is runs/NAME-1, -2 and so on."""
    run = Path(options.out) if options.out else _new_folder(name)
    run.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(run / LOCK).acquire(blocking=False)
    except Timeout as error:
        raise InputError(f"{run}: another training is writing to it") from error
    with lock:
        check_folder(options)
        if not (run / OPTIONS).exists():
            write_json(run / OPTIONS, options.to_json())
        yield run


def _new_folder(model: str) -> Path:
    Path("runs").mkdir(exist_ok=True)
    numbers = count(1)
    while True:
        run = Path("runs", f"{model}-{next(numbers)}")
        try:
            run.mkdir()
        except FileExistsError:
            continue
        return run
