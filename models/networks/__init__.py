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


_TASK_WEIGHTS = ("fault_weight", "severity_weight")

NETWORKS = {
    "mtagcn": Entry("mtagcn:MTAGCN", ("nodes", "attention", *_TASK_WEIGHTS)),
    "m1": Entry("mtagcn:M1", ("attention", *_TASK_WEIGHTS)),
    "m2": Entry("mtagcn:M2", ("nodes", *_TASK_WEIGHTS)),
    "mtcnn": Entry("mtcnn:MTCNN"),
    "jlcnn": Entry("jlcnn:JLCNN"),
    "mrfgcn": Entry("mrfgcn:MRFGCN"),
    "dbn": Entry("dbn:DBN"),
    "chebyat": Entry("chebyat:ChebyAT", ("symmetrize", "reconstruction_weight")),
    "s-chebynet": Entry("gnns:SChebyNet", ("symmetrize",)),
    "s-chebya": Entry("chebyat:SChebyA", ("symmetrize",)),
    "chebynet": Entry("gnns:ChebyNet"),
    "gat": Entry("gnns:GAT"),
    "gcn": Entry("gnns:GCN"),
    "gin": Entry("gnns:GIN"),
    "graphsage": Entry("gnns:GraphSAGE"),
}
LINEAR = "linear"  # the name of the linear baseline in results; --model cannot choose it


def network_class(name: str) -> type["Network"]:
    path = "linear:Linear" if name == LINEAR else NETWORKS[name].path
    return resolve_name(f"{__name__}.{path}")
