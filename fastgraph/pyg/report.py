"""`fusion_report`, which describes what each accelerated layer fused."""

from collections import Counter
from collections.abc import Iterable

from torch.nn import Module

from ..ops.messages import Log
from .layer import Forward


def _listed(items: Iterable[str]) -> str:
    counts = Counter(items)
    return ", ".join(item if n == 1 else f"{item} ({n} times)" for item, n in counts.items())


def _describe(log: Log) -> list[str]:
    built = _listed(f"{list(shape)} for {op}" for op, shape in log.built)
    return [f"fused: {_listed(log.fused) or 'nothing'}", f"built: {built or 'no edge tensor'}"]


def fusion_report(model: Module) -> str:
    """Describes what each accelerated layer of `model` did in its latest uncompiled call.

    Args:
        model: A module that was given to `accelerate`.

    Returns:
        Text with a few lines for each layer. They list the fused ops that ran, and each tensor with
        a row per edge that had to be built, with its shape, such as [E, F], and the op that needed
        it. Later ops on a built tensor run as in PyG, and are not listed.
    """
    lines = []
    for name, module in model.named_modules():
        forward = vars(module).get("forward")
        if isinstance(forward, Forward):
            latest = forward.latest
            lines.append(f"{name or 'the model'} ({type(module).__name__})")
            lines += [
                f"  {line}" for line in ([latest] if isinstance(latest, str) else _describe(latest))
            ]
    return "\n".join(lines) or "no accelerated layers"
