"""The one error that commands print as a line, and the wording of its message."""

import unicodedata
from collections.abc import Iterable


class InputError(ValueError):
    """Something the user can mend: a file, a label, a flag. The message names it and the cause."""


def printable(text: object) -> str:
    """Spell out control characters, so that a label or file name cannot steer a terminal."""
    return "".join(
        ascii(char)[1:-1] if unicodedata.category(char) in ("Cc", "Cs", "Zl", "Zp") else char
        for char in str(text)
    )


def listing(items: Iterable[object], most: int = 12) -> str:
    """Join items with commas, counting those past the first `most`."""
    names = [str(item) for item in items]
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest
