"""Interpret the names of columns and settings: their words, their unit, and words for time."""

import re
from functools import lru_cache

_SECONDS = {  # the spellings of each time unit, and its length in seconds
    r"n(ano)?s(ec(ond)?s?)?|nanos": 1e-9,
    r"([uμ]|micro)s(ec(ond)?s?)?|micros|mikrosekunden?": 1e-6,
    r"m(illi)?s(ec(ond)?s?)?|millis|millisekunden?": 1e-3,
    r"s|secs?|seconds?|sek(unden?)?|secondes|segundos|秒": 1.0,
    r"min(ute[ns]?|s)?": 60.0,
    r"h|hrs?|hours?|stunden?": 3600.0,
    r"d|days?|tage": 86_400.0,
}
TIME_UNITS = tuple(_SECONDS.values())
TIME = re.compile(
    r"times?|timestamps?|datetime|datenum|elapsed|tout|uptime|epoch|"
    r"zeit|zeitstempel|temps|tiempo|tempo|tijd|czas|время|时间|時間"
)
SIGNAL = re.compile(r"(acc(el(eration)?)?|vib(ration)?|signal|ch(?= ?\d)|ai) ?(\d*|[xyz])")
_SIGNAL_UNIT = re.compile(
    r"[gGVAN#%-]|(?i:[mμu][gva]|g'?s|volts?|amps?|[gva] ?rms|[mμuc]m|mils?|ips|"
    r"\w+ ?/ ?s(ec)?.{0,4}|m ?s\W*2|k?pa|kn|n\W?m|k?hz|rpm|1/min|counts?|raw|lsb|eu|db|bar|psi|"
    r"\W+[cf]|deg ?c)"
)
_BRACKETS = re.compile(r"[\[(]\s*([^\[\]()]*?)\s*[\])]\s*$")


@lru_cache(maxsize=4096)
def words(name: str) -> tuple[str, ...]:
    """The words of a name's last part: `run.elapsedTime_[ms]` gives elapsed, time and ms."""
    last = re.split(r"\.(?=[^\W\d])", name)[-1]
    spaced = re.sub(r"(?<=[a-z]{2})(?=[A-Z](?!z))", " ", last)
    # Keep the replacement character for an undecodable byte inside its word. Otherwise a badly
    # encoded "µs" would be read as "s".
    return tuple(re.findall(r"(?:[^\W_]|\ufffd)+", spaced.casefold()))


def plain_name(name: str) -> str:
    """The words of a name, without a unit in brackets."""
    return " ".join(words(_BRACKETS.sub("", name) or name))


@lru_cache(maxsize=4096)
def seconds_in(unit: str) -> float | None:
    """The length of a time unit in seconds, or None if it is not a time unit."""
    key = unit.strip(" .[]()").casefold().partition(" since ")[0]
    return next((value for names, value in _SECONDS.items() if re.fullmatch(names, key)), None)


def is_position(name: str) -> bool:
    """Whether a column's name is only its position, as in "2" or "matrix:2"."""
    return name.rpartition(":")[2].isdecimal()


def is_unit(text: str) -> bool:
    return bool(seconds_in(text) or _SIGNAL_UNIT.fullmatch(text) or _BRACKETS.match(text))


def bracketed(name: str) -> str | None:
    """The text in brackets at the end of a name, if there is any."""
    return match[1] if (match := _BRACKETS.search(name)) else None


def unit_in(name: str) -> str | None:
    """The unit that ends a signal's name, as in `Acc (m/s^2)`, `Acc in mm/s` or `acc_g`."""
    match = re.search(r"(?: in | / )(\S+)$|[_ ](m?g|m?V|m?m/s\S*)$", name)
    unit = bracketed(name) or (match and (match[1] or match[2]))
    return unit if unit and unit != "-" and (is_unit(unit) or unit == "m") else None
