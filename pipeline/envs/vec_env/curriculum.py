"""Values for the training envs' attributes, each of which holds from its step on."""

import math
from collections.abc import Mapping, Sequence
from copy import deepcopy
from typing import Any

import gymnasium as gym

from pipeline.storage.workspace import with_relocated_paths


class Curriculum:
    def __init__(self, schedules: Mapping[str, Sequence[Sequence[Any]]]) -> None:
        points = ((step, name, value) for name, own in schedules.items() for step, value in own)
        self._points = sorted(points, key=lambda point: point[0])
        self._passed = 0
        self.next_step = self._points[0][0] if self._points else math.inf

    def advance(self, step: int) -> dict[str, Any]:
        """Returns the attributes' values that have taken effect since the last call."""
        due = [point for point in self._points[self._passed :] if point[0] <= step]
        self._passed += len(due)
        self.next_step = self._points[self._passed][0] if self._passed < len(self._points) else math.inf
        return {name: value for _, name, value in due}


def set_attributes(env: gym.Env, values: Mapping[str, Any]) -> None:
    for name, value in values.items():
        env.set_wrapper_attr(name, with_relocated_paths(deepcopy(value)))
