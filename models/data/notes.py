"""Collect the notes on many files, so that a note that applies to several is printed once."""

from collections import Counter
from collections.abc import Iterable

_NAMED = 3  # how many files a note names; the others are only counted


class Notes:
    def __init__(self) -> None:
        self._names: dict[str, list[str]] = {}
        self._counts: Counter[str] = Counter()

    def add(self, file: str, notes: Iterable[str]) -> None:
        for note in notes:
            self._counts[note] += 1
            if self._counts[note] <= _NAMED:
                self._names.setdefault(note, []).append(file)

    def lines(self) -> list[str]:
        """One line per distinct note, in the form "a.csv, b.csv: note"."""
        lines = []
        for note, names in self._names.items():
            rest = self._counts[note] - len(names)
            lines.append(f"{', '.join(names)}{f' and {rest} more' if rest else ''}: {note}")
        return lines
