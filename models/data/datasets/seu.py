"""Southeast University's drivetrain data: `bearingset` and `gearset`.

The labels come from the file names, because the titles inside the files are wrong.
"""

import re
from pathlib import Path

from models.data.formats.contents import Contents
from models.data.source import Source

NAME = "SEU"
_FILE = re.compile(
    r"(ball|comb|health|inner|outer|chipped|miss|root|surface)_((20)_0|(30)_2)\.csv", re.I
)


def label(path: Path) -> Source | None:
    if not (match := _FILE.fullmatch(path.name)):
        return None
    fault = match[1].lower()
    if fault == "health":  # both sets have a healthy file; only the gear set spells it "Health"
        folder = path.absolute().parent.name.lower()
        gears = folder == "gearset" or (folder != "bearingset" and match[1] == "Health")
        fault = "gear health" if gears else "bearing health"
    return Source(path, fault, condition=match[2])


def describe(path: Path, contents: Contents) -> None:
    if (match := _FILE.fullmatch(path.name)) and len(contents.columns) == 8:
        contents.default_channel = "1"  # planetary gearbox, x
        contents.sample_rate = 5120.0
        contents.rpm = 60.0 * int(match[3] or match[4])
