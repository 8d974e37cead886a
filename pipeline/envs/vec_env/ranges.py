"""Keeps the lowest and highest value that each observation has had in training."""

import numpy as np
from gymnasium import spaces

from pipeline.envs.spaces import Batch, JointSpace, ObservationAdapter, is_image

_BUFFERED_VALUES, _BUFFERED_STEPS = 2**17, 128  # copying a step costs far less than finding its extremes


class ObservedRanges:
    """It covers the Boxes of a single agent's observation, apart from images."""

    def __init__(self, adapter: ObservationAdapter, n_envs: int) -> None:
        is_joint = isinstance(adapter.own_space, JointSpace)
        parts = {key: part.space for key, part in adapter.parts.items() if not is_joint}
        boxes = {key: own for key, own in parts.items() if isinstance(own, spaces.Box) and not is_image(own)}
        size = n_envs * sum(own.low.size for own in boxes.values())
        self._capacity, self._count = min(_BUFFERED_STEPS, 1 + _BUFFERED_VALUES // (size or 1)), 0
        self._buffers = [(key, np.empty((self._capacity, n_envs, *own.shape), own.dtype)) for key, own in boxes.items()]
        self._ranges: Batch = {}

    def add_step(self, batch: Batch) -> None:
        for key, buffer in self._buffers:
            buffer[self._count] = batch[key]
        self._count += 1
        if self._count == self._capacity:
            self.so_far()

    def add_rows(self, batch: Batch) -> None:
        """Adds any number of observations, such as a log's or the result of an earlier `so_far`."""
        for key in (key for key, _ in self._buffers if key in batch):
            rows = np.concatenate([batch[key], self._ranges.get(key, batch[key][:0])])
            self._ranges[key] = np.stack([rows.min(axis=0), rows.max(axis=0)])

    def so_far(self) -> Batch:
        """Returns two rows for each part: its lowest values, and its highest."""
        count, self._count = self._count, 0
        steps = {key: buffer[:count] for key, buffer in self._buffers if count}
        self.add_rows({key: np.concatenate([own.min(axis=0), own.max(axis=0)]) for key, own in steps.items()})
        return dict(self._ranges)
