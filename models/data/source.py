"""What is known about a recording before its file is opened."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Source:
    """One row of a manifest. An empty label is one that was not given."""

    path: Path
    fault: str = ""
    severity: str = ""
    condition: str = ""
    part: str = ""
    sample_rate: float | None = None
    rpm: float | None = None
    channel: str | None = None


def title(labels: Iterable[str]) -> str:
    """A class's name, from the labels that were given."""
    return " / ".join(filter(None, labels))
