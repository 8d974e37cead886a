"""Wrappers that make observations as imperfect as a plant's sensors. A setting may differ for each element."""

from collections import deque
from typing import Any

import gymnasium as gym
import numpy as np

from pipeline.envs.wrappers.episode_statistics import find_statistics
from pipeline.envs.wrappers.wrapper_state import layers
from pipeline.seeds import derive


class _Sensor(gym.ObservationWrapper):
    def __init__(self, env: gym.Env, name: str, values: Any) -> None:
        super().__init__(env)
        space = env.observation_space
        if not (isinstance(space, gym.spaces.Box) and space.dtype.kind == "f"):
            raise ValueError(f"it needs observations that are a Box of floats, not {space}.")
        if np.shape(values) not in ((), space.shape) or np.min(values) < 0:
            raise ValueError(f"{name} must be a number of at least 0, or a list of them with the shape {space.shape}.")
        self._space, self._values = space, np.broadcast_to(values, space.shape)
        self.reading: Any = None

    def observation(self, observation: Any) -> Any:
        self.reading = self._read(observation)
        return self.reading

    def _read(self, observation: Any) -> Any:
        raise NotImplementedError


def sensed(env: gym.Env) -> Any:
    """Returns the latest observation as the sensors gave it, beneath the user's other wrappers."""
    return next(
        (each.reading for each in layers(env) if isinstance(each, _Sensor)), find_statistics(env).latest_observation
    )


class SensorNoise(_Sensor):
    """Adds Gaussian noise with the standard deviation `std`, in the observation's own units."""

    def __init__(self, env: gym.Env, std: Any) -> None:
        super().__init__(env, "std", std)
        self._generator = np.random.default_rng()

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        self._generator = self._generator if seed is None else np.random.default_rng(derive(seed, "sensor noise"))
        return super().reset(seed=seed, options=options)

    def _read(self, observation: Any) -> Any:
        return self._generator.normal(observation, self._values).astype(self._space.dtype)


class SensorDelay(_Sensor):
    """Gives the observation of `steps` ago. Until then it gives the first, where Gymnasium's wrapper gives zeros."""

    def __init__(self, env: gym.Env, steps: Any) -> None:
        super().__init__(env, "steps", steps)
        if self._values.dtype.kind != "i":
            raise ValueError("steps must be whole numbers.")
        self._recent: deque[np.ndarray] = deque(maxlen=int(self._values.max()) + 1)  # the newest is first

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        self._recent.clear()
        return super().reset(seed=seed, options=options)

    def _read(self, observation: Any) -> Any:
        self._recent.appendleft(np.array(observation))
        ages = np.minimum(self._values, len(self._recent) - 1)
        return np.take_along_axis(np.array(self._recent), ages[None], axis=0)[0]
