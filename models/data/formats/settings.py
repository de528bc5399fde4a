"""Parse the settings in a file's title lines, such as `Sample rate: 25.6 kHz`."""

import math
import re
from collections.abc import Iterable

from models.data.formats.cells import GROUPED
from models.data.formats.layout import split

# A name, a number, and perhaps a unit. The number may be repeated, once per channel. `rest` matches
# if it is followed by a different number or by arithmetic, which makes it ambiguous.
_SETTING = re.compile(
    r"(?<![^\W_])(?P<name>[^\W\d]([^\d,;|\t=:\"]|(?<=\w)\d(?=\d*\W)){0,60})(?<!\d(?=[\d.]))"
    r"[\s,;|=:\"]{0,20}(?P<value>\+?\d+([ '’]\d\d\d\b)*([.,]\d+)*(e[+-]?\d+)?)"
    r"([\t;|](?P=value)\b)*(?P<rest> ?[*/:x×^\t;|] ?\d)?"
    r"([ \t,;\"\[(]{0,4}(?P<unit>[^\s\d,;|\"=:()\[\]{}.-]+)(?![\w \"]*[=:]|[\w\t ]+\d))?",
    re.I,
)


def read_settings(
    lines: Iterable[str], separator: str = "\t", decimal: str = "."
) -> dict[str, float]:
    """Return the settings, each keyed by its name and unit, such as "Sample rate kHz".

    An ambiguous value, such as 12.800, 1/500 or two values for one name, becomes NaN.
    """
    settings: dict[str, float] = {}
    for line in lines:
        # Here the comma ends the name's cell, and is not a decimal mark.
        if separator == "," and re.match(r'\D*,\W*\d|".*",', line):
            line = "\t".join(split(line, separator))
        for match in _SETTING.finditer(line[:500]):
            name = f"{match['name'].strip()} {match['unit'] or ''}".strip()
            value = re.sub("[ '’]", "", match["value"])
            has_scaled_unit = re.search(r"(?i)\b(k\w*|mhz|[mμµu]s)\b", name) and len(value) < 8
            if decimal == "." and GROUPED[","].match(value) and not has_scaled_unit:
                value = value.replace(",", "")
            grouped = (
                any(pattern.match(value) for pattern in GROUPED.values()) and not has_scaled_unit
            )
            unclear = grouped or match["rest"] or re.search(r"[.,].*[.,]", value)
            number = math.nan if unclear else float(value.replace(",", "."))
            settings[name] = number if settings.get(name, number) == number else math.nan
    return settings
