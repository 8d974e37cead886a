"""Replays an update as one CUDA graph, which spares the launch of each kernel."""

from collections.abc import Callable
from typing import Any

import torch

_WARM_UP_CALLS = 3  # they make the optimiser's state and cuDNN's workspaces, which a capture may not


class CudaGraph:
    """Calls `function`, which must take and return tensors and never synchronise. Every call is a real one.

    The graph is for the shapes of the first call. Arguments of other shapes, such as a last minibatch, run eagerly.
    """

    def __init__(self, function: Callable[..., torch.Tensor]) -> None:
        self._function, self._stream = function, torch.cuda.Stream()
        self._graph: torch.cuda.CUDAGraph | None = None
        self._inputs: Any = None
        self._calls = 0

    def __call__(self, *arguments: Any) -> torch.Tensor:
        self._inputs = self._inputs or map_tensors(torch.clone, arguments)
        pairs = list(zip(leaves(self._inputs), leaves(arguments), strict=True))
        if any(static.shape != given.shape for static, given in pairs):
            return self._on_own_stream(arguments)
        for static, given in pairs:
            static.copy_(given)
        self._calls += 1
        if self._calls <= _WARM_UP_CALLS:
            return self._on_own_stream(self._inputs)
        if self._graph is None:
            self._graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(self._graph, stream=self._stream):
                self._output = self._function(*self._inputs)
        self._graph.replay()
        return self._output.clone()

    def _on_own_stream(self, arguments: Any) -> torch.Tensor:
        """Calls the function on the capture's stream, since autograd keeps a gradient on the first stream it used."""
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            output = self._function(*arguments)
        torch.cuda.current_stream().wait_stream(self._stream)
        return output


def map_tensors(function: Callable[[Any], Any], value: Any) -> Any:
    """Applies `function` to each tensor in nested dicts and tuples, and returns the same structure."""
    if isinstance(value, dict):
        return {key: map_tensors(function, each) for key, each in value.items()}
    if isinstance(value, tuple):
        return getattr(value, "_make", tuple)(map_tensors(function, each) for each in value)
    return None if value is None else function(value)


def leaves(value: Any) -> list[Any]:
    found: list[Any] = []
    map_tensors(found.append, value)
    return found
