"""Runs a training step's forward and backward pass, on a GPU by replaying a CUDA graph.

A small network's step is hundreds of short kernels, and launching them takes longer than running
them. A replay launches them all at once. The optimiser stays outside it, so that its learning rate
and its saved state work as they do on a CPU.
"""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

MOST_CAPTURES = 4  # after this many changes of shape, capturing costs more than it saves
# How far a replayed step may differ from an ordinary one, relative to the norm of all gradients.
# Some of torch's kernels add in an order that varies from run to run.
TOLERANCE = 1e-2


@contextmanager
def _waiting_is_an_error() -> Iterator[None]:
    before = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(action="ignore"):  # torch warns that the check is a prototype
        torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode(before)


def capture(function: Callable[[], Any], device: torch.device) -> tuple[Callable[[], None], Any]:
    """Captures the GPU work of `function` in a CUDA graph.

    Returns a call that replays it, and the result of `function`, which each replay overwrites.
    `function` is run twice first. A `RuntimeError` means that it cannot be captured.
    """
    with torch.cuda.device(device):
        side, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
        torch.cuda.synchronize()
        try:
            # This context also puts the caller's stream back, which a failed capture does not.
            with torch.cuda.stream(side):
                function()  # compiles kernels and plans transforms, both of which may wait
                with _waiting_is_an_error():  # finds the usual obstacle before the capture does
                    function()
                with torch.cuda.graph(graph, stream=side, capture_error_mode="thread_local"):
                    result = function()
        except RuntimeError:
            # After a failed capture, some versions of torch refuse to draw random numbers.
            generator = torch.cuda.default_generators[torch.cuda.current_device()]
            generator.graphsafe_set_state(generator.clone_state())
            raise
        finally:
            torch.cuda.synchronize()
    return graph.replay, result


def _parts(value: Any) -> list[Any]:
    """The tensors and other values in nested tuples."""
    return [p for item in value for p in _parts(item)] if isinstance(value, tuple) else [value]


def _copy(value: Any) -> Any:
    if isinstance(value, tuple):
        items = [_copy(item) for item in value]
        return type(value)(*items) if hasattr(value, "_fields") else tuple(items)
    return value.clone() if isinstance(value, Tensor) else value


class _Captured(NamedTuple):
    conditions: list[Any]  # it is valid while these stay the same
    arguments: list[Any]  # the tensors that it reads
    replay: Callable[[], None]
    losses: dict[str, Tensor]
    gradients: list[Tensor | None]


class Gradients:
    """Called with a network's arguments, this sets each parameter's `grad` and returns the losses.

    Args:
        network: Returns an `Output`, whose losses are summed.
        replay: Whether to try a CUDA graph. The network must then be on a GPU, and what it does
            must depend only on its arguments' shapes, not on Python state such as `progress`.
        note: Called with the reason if the CUDA graph cannot be used.
    """

    def __init__(self, network: nn.Module, replay: bool, note: Callable[[str], None]) -> None:
        self.network, self.replays, self.note = network, replay, note
        self._captured: _Captured | None = None
        self._capture_count = 0

    def __call__(self, *arguments: Any) -> dict[str, Tensor]:
        """The losses are detached, and are valid until the next call."""
        captured = self._captured_for(arguments) if self.replays else None
        if captured is None:
            return self._eager(arguments)
        for buffer, given in zip(captured.arguments, _parts(arguments), strict=True):
            if isinstance(given, Tensor):
                buffer.copy_(given)
        captured.replay()
        for parameter, gradient in zip(self.network.parameters(), captured.gradients, strict=True):
            parameter.grad = gradient
        return captured.losses

    def _eager(self, arguments: tuple[Any, ...]) -> dict[str, Tensor]:
        self.network.zero_grad()
        losses = self.network(*arguments).losses
        torch.stack(list(losses.values())).sum().backward()
        return {name: loss.detach() for name, loss in losses.items()}

    def _captured_for(self, arguments: tuple[Any, ...]) -> _Captured | None:
        """A CUDA graph holds addresses and sizes, so it is captured again if any has changed."""
        network = self.network
        conditions: list[Any] = [network.training]
        conditions += [
            (p.shape, p.dtype) if isinstance(p, Tensor) else p for p in _parts(arguments)
        ]
        conditions += [
            (t.data_ptr(), t.requires_grad) for t in (*network.parameters(), *network.buffers())
        ]
        if self._captured is None or self._captured.conditions != conditions:
            self._captured = None  # frees its memory first
            try:
                self._captured = self._capture(_copy(arguments), conditions)
            except RuntimeError as error:
                self.replays = False
                reason = str(error).strip().partition("\n")[0]
                self.note(f"training goes on without a CUDA graph, which is slower: {reason}")
        return self._captured

    def _capture(self, arguments: tuple[Any, ...], conditions: list[Any]) -> _Captured:
        """Captures a step, and checks one replay against the step itself."""
        self._capture_count += 1
        if self._capture_count > MOST_CAPTURES:
            raise RuntimeError("the batches or the network keep changing")
        parameters = list(self.network.parameters())

        def results(losses: dict[str, Tensor]) -> list[Tensor]:
            gradients = [p.grad.flatten() for p in parameters if p.grad is not None]
            return [torch.stack(list(losses.values())), torch.cat(gradients)]

        with self._restoring_state():
            wanted = results(self._eager(arguments))
        with self._restoring_state():
            replay, losses = capture(lambda: self._eager(arguments), parameters[0].device)
        with self._restoring_state():
            replay()
        for got, want in zip(results(losses), wanted, strict=True):
            if not (got - want).norm() <= TOLERANCE * want.norm():
                raise RuntimeError("a replayed step differs from the step itself")
        gradients = [parameter.grad for parameter in parameters]
        return _Captured(conditions, _parts(arguments), replay, losses, gradients)

    @contextmanager
    def _restoring_state(self) -> Iterator[None]:
        """Trial steps must change neither batch norm's statistics nor later random numbers."""
        device = next(self.network.parameters()).device
        saved = [(buffer, buffer.clone()) for buffer in self.network.buffers()]
        with torch.random.fork_rng([device] if device.type == "cuda" else []):
            try:
                yield
            finally:
                for buffer, before in saved:
                    buffer.copy_(before)
