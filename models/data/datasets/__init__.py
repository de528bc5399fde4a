"""Public data sets, read as downloaded. A new one is a module and an entry in DATASETS."""

from pathlib import Path
from typing import Protocol

from models.data.datasets import cwru, hust, mcc5, mfpt, seu
from models.data.formats.contents import Contents
from models.data.source import Source


class Dataset(Protocol):
    NAME: str

    def label(self, path: Path) -> Source | None:
        """The labels that this file name stands for, if it is one of the data set's."""

    def describe(self, path: Path, contents: Contents) -> None:
        """If the file is one of the data set's, fill in its rate, speed and usual channel."""


DATASETS: tuple[Dataset, ...] = (cwru, seu, hust, mcc5, mfpt)
