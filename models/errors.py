"""The exception for bad input, which commands print as one line, and helpers for its text."""

import unicodedata
from collections.abc import Iterable


class InputError(ValueError):
    """A problem in a file, label or flag that the user can fix. The message names the cause."""


def printable(text: object) -> str:
    """Escape control characters, so that a label or file name cannot control the terminal."""
    return "".join(
        ascii(char)[1:-1] if unicodedata.category(char) in ("Cc", "Cs", "Zl", "Zp") else char
        for char in str(text)
    )


def listing(items: Iterable[object], most: int = 12) -> str:
    """Join up to `most` items with commas, followed by "and N more" if there are others."""
    names = [str(item) for item in items]
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest
