"""The order in which recordings were made."""

from collections.abc import Sequence

from models.data.labels import natural_order
from models.data.source import Source


def are_timed(sources: Sequence[Source]) -> bool:
    """Whether every source has a time, and the times are either all dates or all numbers."""
    return len({type(source.time) for source in sources}) == 1 and sources[0].time is not None


def time_order(sources: Sequence[Source]) -> list[int]:
    """The indices that sort the sources by time if all have one, else by name (9 before 10)."""
    timed = are_timed(sources)
    keys: list = [source.time if timed else natural_order(source.name) for source in sources]
    return sorted(range(len(sources)), key=keys.__getitem__)
