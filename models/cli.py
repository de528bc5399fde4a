"""What all commands share: flag parsing, one-line error messages and exit statuses.

Commands check their flags before they import anything slow, such as torch, so that `--help` and a
mistyped flag get an answer at once.
"""

import math
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, NoReturn, TypeVar

import tyro

from models.errors import InputError, printable

FAILED, BAD_FLAGS, INTERRUPTED = 1, 2, 130
SYNTHETIC = "synthetic data: this model has seen only the built-in simulator"

SNR_RANGE, SCALE_RANGE = (-60, 200), (1e-12, 1e12)  # the values that --snr and --scale accept

Flags = TypeVar("Flags")


def shown_as(metavar: str) -> Any:
    """An annotation that makes `--help` show a flag's value as `metavar`."""
    return tyro.conf.arg(metavar=metavar, help_behavior_hint="")


Count = Annotated[int | None, shown_as("N")]
Number = Annotated[float | None, shown_as("X")]
Hertz = Annotated[float | None, shown_as("HZ")]
Name = Annotated[str | None, shown_as("NAME")]
Names = Annotated[tuple[str, ...], shown_as("VALUE...")]
Location = Annotated[str | None, shown_as("PATH")]


def parse(flags: type[Flags], command: str, argv: list[str] | None, default: Any = None) -> Flags:
    """Parse the command line into the dataclass `flags`.

    If `default` is given, it supplies the value of every flag that is not on the command line.
    """
    prog = f"python -m models.{command}"
    if default:
        return tyro.cli(flags, prog=prog, args=argv, default=default)
    return tyro.cli(flags, prog=prog, args=argv, config=(tyro.conf.FlagCreatePairsOff,))


class FlagError(InputError):
    """Flags that are out of range, or do not go together."""


def flag(field: str) -> str:
    """The command-line spelling of a dataclass field: `sample_rate` gives `--sample-rate`."""
    return f"--{field.replace('_', '-')}"


def check_range(flags: object, field: str, low: float, high: float = math.inf) -> None:
    value = getattr(flags, field)
    if value is not None and not (low <= value <= high and value != math.inf):
        limits = f"at least {low:g}" if high == math.inf else f"from {low:g} to {high:.10g}"
        raise FlagError(f"{flag(field)} must be {limits}, not {value}")


def check_exists(*paths: str | Path | None) -> None:
    for path in paths:
        if path is not None and not Path(path).exists():
            raise FlagError(f"{path}: no such file or folder")


def say(kind: str, message: object) -> None:
    """Print `kind: message` as one line on standard error."""
    print(f"{kind}: {printable(message)}", file=sys.stderr, flush=True)


def exit_status(main: Callable[[list[str] | None], int], argv: list[str] | None = None) -> int:
    """Run a command and return its exit status. Expected errors are printed as one line."""
    try:
        return main(argv)
    except InputError as error:
        say("error", error)
        return BAD_FLAGS if isinstance(error, FlagError) else FAILED
    except OSError as error:
        say("error", f"{error.filename}: {error.strerror}" if error.filename else error)
        return FAILED
    except MemoryError:
        say("error", "out of memory; the signals take 4 bytes a sample, and must all fit")
        return FAILED
    except KeyboardInterrupt:
        return INTERRUPTED


def run(main: Callable[[list[str] | None], int]) -> NoReturn:
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    sys.exit(exit_status(main))
