"""Public data sets, read as downloaded. To add one, write a module and list it in DATASETS."""

from pathlib import Path
from typing import Protocol

from models.data.datasets import cwru, hust, mcc5, mfpt, seu
from models.data.formats.contents import Contents
from models.data.source import Source


class Dataset(Protocol):
    """What each data set's module provides."""

    NAME: str

    def label(self, path: Path) -> Source | None:
        """The labelled source for a file of this data set, or None for any other file."""

    def describe(self, path: Path, contents: Contents) -> None:
        """For a file of this data set, set the rate, speed and default channel in `contents`."""


DATASETS: tuple[Dataset, ...] = (cwru, seu, hust, mcc5, mfpt)
