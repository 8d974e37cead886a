"""One env of a batch as a Gymnasium env. The checks, evaluation and `play` then need no batched form."""

from copy import deepcopy
from functools import cached_property
from typing import Any

import gymnasium as gym
import numpy as np

from pipeline.envs.batched.base import MASKS, BatchedEnv, row_of
from pipeline.envs.mask_formats import checked, sample_legal
from pipeline.errors import RunError


class BatchRow(gym.Env):
    """One row of a batch. All rows are stepped, but only this one counts, so that no episode length is favoured."""

    def __init__(self, batch: BatchedEnv, row: int = 0) -> None:
        self.batch, self.inner, self._row = batch, batch.inner, row
        self.observation_space, self.action_space = batch.observation_space, batch.action_space
        self.metadata, self.render_mode = batch.metadata, batch.render_mode
        self._last_action: Any = None  # of an episode that has ended

    @cached_property
    def _others(self) -> gym.Space:
        return deepcopy(self.action_space)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        """Starts an episode. With no seed, the batch's own reset follows a finished episode, as in training."""
        if seed is not None or options or self._last_action is None:
            self._others.seed(0)
            self.batch.reset(seed=seed, options=options)
        elif self.batch.has_reset_steps:
            self._step_all(self._last_action)
        self._last_action = None
        return row_of(self.batch.observations, self._row), self.batch.latest_info(self._row)

    def _step_all(self, action: Any) -> Any:
        masks = self.batch.masks() if self.batch.num_envs > 1 else None
        actions = [action] * self.batch.num_envs if masks is None else [self._legal(own, action) for own in masks]
        actions[self._row] = action
        is_array = isinstance(action, np.ndarray | np.number | int)
        return self.batch.step(np.array(actions, self.action_space.dtype) if is_array else actions)

    def step(self, action: Any) -> Any:
        batch, row, step = self.batch, self._row, self._step_all(action)
        terminated, truncated = bool(step.terminated[row]), bool(step.truncated[row])
        self._last_action = action if terminated or truncated else None
        observation = batch.final_observation(step, row) if terminated or truncated else row_of(step.observations, row)
        return observation, float(step.rewards[row]), terminated, truncated, batch.step_info(row)

    def _legal(self, masks: Any, otherwise: Any) -> Any:
        """Returns a legal action for a row that does not count, or `otherwise` if, awaiting a reset, it has none."""
        try:
            return sample_legal(self._others, checked(masks, self._others, RunError))
        except RunError:
            return otherwise

    def has_wrapper_attr(self, name: str) -> bool:
        return self.batch.has_attr(name)

    def get_wrapper_attr(self, name: str) -> Any:
        return (lambda: self.batch.masks()[self._row]) if name == MASKS else self.batch.get_attr(name, self._row)

    def set_wrapper_attr(self, name: str, value: Any, **_: Any) -> bool:
        self.batch.set_attr(name, value, self._row)
        return True

    def render(self) -> Any:
        frames: Any = self.batch.render()
        return frames[self._row] if isinstance(frames, list | tuple) or np.ndim(frames) == 4 else frames

    def close(self) -> None:
        self.batch.close()
