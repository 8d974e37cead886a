"""Gymnasium's tasks as a user's own env would be: with no id, and in arbitrary units."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class OtherUnits(gym.Env):
    """Plays a task with its observations, actions and rewards in units that are drawn from `units`, which is a seed.

    Each observation and each continuous action is scaled by 0.001 to 1,000, and shifted by up to 100 of its old units.
    Discrete observations are renumbered. `hidden` lists the observations to leave out.
    """

    def __init__(self, task: str, units: int = 0, hidden: tuple[int, ...] = ()) -> None:
        self._env, generator = gym.make(task), np.random.default_rng([units, *task.encode()])
        self.reward_scale = 10 ** generator.uniform(-3, 3)
        seen: Any = self._env.observation_space
        self._numbers = generator.permutation(int(seen.n)) if isinstance(seen, spaces.Discrete) else None
        if self._numbers is not None:
            self.observation_space = seen
        else:
            self._kept = np.delete(np.arange(seen.shape[0]), list(hidden))
            self._scale, self._shift = _units(generator, len(self._kept))
            self.observation_space = spaces.Box(-np.inf, np.inf, self._kept.shape, np.float32)
        self.action_space = actions = self._env.action_space
        self._action_units = _units(generator, actions.shape[0]) if isinstance(actions, spaces.Box) else None
        if isinstance(actions, spaces.Box) and self._action_units:
            scale, shift = self._action_units
            low, high = (((each + shift) * scale).astype(np.float32) for each in (actions.low, actions.high))
            self.action_space = spaces.Box(low, high)

    def _observe(self, observation: Any) -> Any:
        if self._numbers is not None:
            return self._numbers[observation]
        return ((observation[self._kept] + self._shift) * self._scale).astype(np.float32)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        return self._observe(self._env.reset(seed=seed, options=options)[0]), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        if self._action_units:
            action = (action / self._action_units[0] - self._action_units[1]).astype(np.float32)
        observation, reward, terminated, truncated, _ = self._env.step(action)
        return self._observe(observation), float(reward) * self.reward_scale, terminated, truncated, {}

    def close(self) -> None:
        self._env.close()


def _units(generator: np.random.Generator, size: int) -> tuple[np.ndarray, np.ndarray]:
    return 10 ** generator.uniform(-3, 3, size), generator.uniform(-100, 100, size)
