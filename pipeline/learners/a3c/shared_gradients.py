"""Shared memory between the job and one worker, in which tensors are paired by name, shape and dtype.

The job writes the shared values. The worker reads them and, in the same slots, writes what it has to add: a
gradient for a parameter, a change for a buffer, and the moments of its new samples for running statistics.
"""

from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

import numpy as np
import torch
from stable_baselines3.common.running_mean_std import RunningMeanStd

from pipeline.errors import RunError

Layout = dict[str, tuple[str, tuple[int, ...]]]  # by name: dtype and shape


class SharedGradients:
    """One process's end of the shared memory. Given the other end's `layout`, it opens `file`. Else it makes it."""

    def __init__(
        self, network: torch.nn.Module, moments: Mapping[str, RunningMeanStd], file: Path, layout: Layout | None = None
    ) -> None:
        self._parameters = _by_name(network.named_parameters(remove_duplicate=False))
        self._network, self._moments = network, moments
        self._weights = {name: each.detach().numpy() for name, each in self._parameters.items()}
        self.layout: Layout = {name: (str(each.dtype), each.shape) for name, each in self._values().items()}
        _require_alike(self.layout, self.layout if layout is None else layout)
        self._slots = _mapped(file, self.layout, is_new=layout is None)

    def write_weights(self) -> None:
        for name, value in self._values().items():
            self._slots[name][...] = value

    def read_weights(self) -> None:
        for name, value in (self._weights | self._buffers()).items():
            value[...] = self._slots[name]
        for name, moments in self._moments.items():
            moments.mean, moments.var, count = self._slots[name].copy()
            moments.count = count.flat[0]

    def write_gradients(self) -> list[str]:
        """Returns the names of the parameters that have no gradient."""
        for name, parameter in self._parameters.items():
            if parameter.grad is not None:
                self._slots[name][...] = parameter.grad.numpy()
        for name, value in self._buffers().items():
            self._slots[name][...] = value if value.dtype == bool else value - self._slots[name]
        for name, moments in self._moments.items():
            self._slots[name][...] = _added(self._slots[name], _table(moments))
        return [name for name, parameter in self._parameters.items() if parameter.grad is None]

    def read_gradients(self, without_gradient: Collection[str]) -> None:
        """Takes in a contribution. The gradients are then in place for an optimiser's step."""
        for name, parameter in self._parameters.items():
            parameter.grad = None if name in without_gradient else torch.from_numpy(self._slots[name])
        for name, value in self._buffers().items():
            value[...] = self._slots[name] if value.dtype == bool else value + self._slots[name]
        for name, moments in self._moments.items():
            mean, variance, count = self._slots[name]
            moments.update_from_moments(mean, variance, count.flat[0])

    def _buffers(self) -> dict[str, np.ndarray]:
        """Looks the buffers up anew, since a module may replace its buffer rather than write into it."""
        found = _by_name(self._network.named_buffers(remove_duplicate=False))
        return {name: buffer.detach().numpy() for name, buffer in found.items()}

    def _values(self) -> dict[str, np.ndarray]:
        return self._weights | self._buffers() | {name: _table(each) for name, each in self._moments.items()}


def _by_name(tensors: Iterable[tuple[str, torch.Tensor]]) -> dict[str, torch.Tensor]:
    """A tensor with several names goes by the first in the alphabet, whichever was registered first."""
    names = {tensor: name for name, tensor in sorted(tensors, key=lambda pair: pair[0], reverse=True)}
    return {name: tensor for tensor, name in names.items()}


def _require_alike(local: Layout, shared: Layout) -> None:
    for name in sorted(local.keys() | shared.keys()):
        if local.get(name) != shared.get(name):
            ours, theirs = (" ".join(map(str, side.get(name, ["missing"]))) for side in (local, shared))
            fix = "The network must come out the same each time that it is built."
            raise RunError(f"tensor {name} is {ours} in a worker's network, but {theirs} in the shared one. {fix}")


def _mapped(file: Path, layout: Layout, is_new: bool) -> dict[str, np.ndarray]:
    fields = np.dtype([(name, *layout[name]) for name in sorted(layout)], align=True)
    record = np.asarray(np.memmap(file, fields, "w+" if is_new else "r+", shape=1)).reshape(())
    return {name: record[name] for name in layout}


def _table(moments: RunningMeanStd) -> np.ndarray:
    return np.array([moments.mean, moments.var, np.full_like(moments.mean, moments.count)])


def _added(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """Returns the moments of the samples that led from one table to the other, by undoing Chan et al.'s merge."""
    (old_mean, old_variance, old_count), (mean, variance, count) = before, after
    added = count - old_count
    if not added.any():
        return np.zeros_like(before)
    gap = (mean - old_mean) * count / added
    squares = variance * count - old_variance * old_count - gap**2 * old_count * added / count
    return np.array([old_mean + gap, np.maximum(squares, 0) / added, added])
