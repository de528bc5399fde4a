"""Front ends: fixed computations that turn windows of samples into features.

To add one, write a module with a `FrontEnd` subclass. A network can import it directly. If it is
also listed in FRONT_ENDS, the direct path and the linear baseline of new runs will read it. Saved
runs store these names, so the features that a name stands for must never change.
"""

from pkgutil import resolve_name
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from models.frontends.base import FrontEnd

FRONT_ENDS = {
    "spectrum": "welch:CoarseSpectrum",
    "fine_spectrum": "welch:FineSpectrum",
    "lines": "lines:LineSpectrum",
    "envelope": "envelope:WindowEnvelope",
    "relations": "relations:Relations",
    "level": "level:Level",
    "impulsiveness": "impulsiveness:Impulsiveness",
    "orders": "orders:Orders",
    "low_lines": "orders:LowLines",
}


def front_end_class(name: str) -> type["FrontEnd"]:
    return resolve_name(f"{__name__}.{FRONT_ENDS[name]}")
