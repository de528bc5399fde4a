"""Labels from file names, by a pattern such as `{fault}_{rpm}_*.mat`."""

import re
from pathlib import Path

from models.cli import FlagError
from models.data.formats import extension
from models.data.manifest import LABELS, labelled, with_times
from models.data.source import Source
from models.errors import InputError, listing

_NUMBER = r"\d+(?:\.\d+)?"
_FIELDS = dict.fromkeys((*LABELS, "time"), "[^/]+?") | {"rpm": _NUMBER, "sample_rate": _NUMBER}
_WILDCARDS = {"*": "[^/]*?", "?": "[^/]", "\\": "/"}


def label_by_name(paths: list[Path], pattern: str) -> list[Source]:
    """Return a labelled source for each file that matches, and leave out the others.

    The pattern may start with folders, and may omit the extension.
    """
    expression, sources = _compile(pattern), []
    for path in paths:
        full = path.absolute()
        stem = path.stem if extension(path) else path.name
        names = (full.with_name(name).as_posix() for name in (stem, path.name))
        if match := next(filter(None, map(expression.search, names)), None):
            row = match.groupdict()
            try:
                sources.append(labelled(Source(path), {"condition": row.get("rpm", "")} | row))
            except InputError as error:
                raise InputError(f"{path}: {error}") from error
    return with_times(sources)


def _compile(pattern: str) -> re.Pattern[str]:
    fields = re.findall(r"\{(.*?)\}", pattern)
    if not fields or len(set(fields)) < len(fields) or not set(fields) <= _FIELDS.keys():
        known = listing(f"{{{name}}}" for name in _FIELDS)
        raise FlagError(f"--name-pattern needs some of {known}, each once, and * for the rest")
    pieces = (
        f"(?P<{piece[1:-1]}>{_FIELDS[piece[1:-1]]})"
        if len(piece) > 1
        else _WILDCARDS.get(piece, re.escape(piece))
        for piece in re.findall(r"\{.*?\}|.", pattern)
    )
    return re.compile(f"/{''.join(pieces)}$", re.I)
