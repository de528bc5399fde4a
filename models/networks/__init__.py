"""The networks. A new one is a module with a `Network` subclass, and a line in NETWORKS.

Importing this package does not import torch, so that `--help` stays quick.
"""

from pkgutil import resolve_name
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from models.networks.base import Network


class Entry(NamedTuple):
    path: str  # module:class, in this package
    flags: tuple[str, ...] = ()  # options of `train` that are passed to its constructor


NETWORKS = {
    "mtagcn": Entry("mtagcn:MTAGCN", ("nodes", "attention", "fault_weight", "severity_weight")),
    "chebyat": Entry("chebyat:ChebyAT", ("symmetrize", "reconstruction_weight")),
}


def network_class(name: str) -> type["Network"]:
    return resolve_name(f"{__name__}.{NETWORKS[name].path}")
