"""Replaces PyG's `softmax` by `edge_softmax`, without patching PyG.

PyG's function makes about a dozen torch calls. The first detaches the scores, and the last is a
division. When the scope intercepts that `detach`, it computes the whole softmax at once. It then
returns a dummy tensor for each following call, and the real result for the division.
"""

import sys
from types import FrameType
from typing import Any

import torch
from torch import Tensor

from ..dispatch import can_wait
from ..ops.attention import edge_softmax
from ..ops.messages import SOURCE, TARGET, Scope
from ..ops.messages.calls import named
from ..ops.messages.deferred import is_deferred
from ..ops.messages.shortcuts import is_float
from . import internals

_DIVISIONS = named("div __truediv__")
# If the scores span at most this range, one global shift keeps exp(score), its sums and their
# squares within the range of float32.
_MAX_SCORE_RANGE = 30


def _calling_softmax() -> FrameType | None:
    """The stack frame of PyG's `softmax` if that made the intercepted call, and otherwise None."""
    frame: Any = sys._getframe()
    while frame.f_globals.get("__name__", "").startswith("fastgraph."):
        frame = frame.f_back
    names = frame.f_globals.get("__name__"), frame.f_code.co_name
    is_softmax = names == ("torch_geometric.utils._softmax", "softmax")
    return frame if is_softmax and internals.is_known_version() else None


class LayerScope(Scope):
    """The scope of one call of the PyG layer `owner`, which was given `edge_index`."""

    pending: tuple[Tensor, Tensor] | None = None  # (dummy, result) while inside PyG's `softmax`

    def __init__(self, device: str, owner: Any, edge_index: Any) -> None:
        super().__init__(device)
        self.owner, self.edge_index = owner, edge_index if isinstance(edge_index, Tensor) else None

    def handle(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        if self.pending is not None:
            empty, result = self.pending
            if func not in _DIVISIONS:
                return empty
            self.pending = None
            return result
        if func is Tensor.detach and self.edges is not None and (frame := _calling_softmax()):
            given = frame.f_locals
            weights = self._softmax(
                args[0], given["index"], given["ptr"], given["dim"], given.get("N")
            )
            if weights is not None:
                self.pending = torch.empty((), device="cpu").expand(weights.shape), weights
                return self.pending[0]
        return super().handle(func, args, kwargs)

    def _softmax(self, scores: Tensor, index: Any, ptr: Any, dim: int, size: Any) -> Tensor | None:
        edges = self.edges
        if edges is None or ptr is not None or dim not in (0, -scores.dim()):
            return None
        if edges.side_of(index) != TARGET or index.dim() != 1 or len(scores) != edges.count:
            return None
        if edges.checked is None or not self.settings_unchanged() or scores.device != index.device:
            return None
        if size < edges.graph.size[TARGET] and edges.degrees(TARGET)[size:].any():
            return None
        if (weights := self._by_sources(scores)) is not None:
            return weights
        scores = self.values(scores, "softmax")
        if not is_float(scores):
            return None
        scores = scores.to(scores.new_zeros(()).exp().dtype)  # on a GPU, autocast widens `exp`
        self.log.fused.append("edge_softmax")
        return edge_softmax(scores, edges.graph)

    def _by_sources(self, scores: Any) -> Tensor | None:
        """A deferred softmax for scores that depend only on the source node, or else None.

        The weight is exp(score[j]) times 1 / total[i], a product of two node tensors.
        """
        if not is_deferred(scores) or scores.step.edges is not self.edges or scores.dim() < 2:
            return None
        sent = scores.step.form.node_tensor(SOURCE)
        if sent is None or sent.dtype.itemsize < 4 or not can_wait(sent):
            return None
        top = sent.detach().amax(0)
        if not (top - sent.detach().amin(0) <= _MAX_SCORE_RANGE).all():
            return None
        powers = self.handle(torch.exp, (self.handle(torch.sub, (scores, top), {}),), {})
        totals: Any = self.reduce(powers, "sum", 0)
        inverses = totals.masked_fill(totals == 0, 1).reciprocal()
        self.log.fused.append("softmax on nodes")
        return self.handle(
            torch.mul, (powers, self.gather(inverses, TARGET, 0, torch.clone, False)), {}
        )
