"""Adapts SB3's `VecEnv`, which resets an env in the step that ends its episode."""

from functools import partial
from typing import Any

import numpy as np
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv

from pipeline.envs.batched.base import BatchedEnv
from pipeline.envs.vec_env.group import Info
from pipeline.errors import RunError

_FINAL, _TRUNCATED = "terminal_observation", "TimeLimit.truncated"


class VecEnvAdapter(BatchedEnv):
    def __init__(self, inner: Any) -> None:
        super().__init__(inner, inner.observation_space, inner.action_space)
        self.has_sub_envs = isinstance(inner.unwrapped, DummyVecEnv | SubprocVecEnv)
        self._infos: list[Info] = []
        self._is_new = np.ones(self.num_envs, bool)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        if seed is not None:
            self.inner.seed(seed)
        if options:
            self.inner.set_options(options)
        self.observations, self._is_new = self.inner.reset(), np.ones(self.num_envs, bool)
        return self.observations

    def step(self, actions: Any) -> Any:
        observations, rewards, dones, self._infos = self.inner.step(actions)
        if not isinstance(self._infos, list | tuple) or len(self._infos) != self.num_envs:
            fix = "Give a list, a dict for each env."
            raise RunError(f"the env's step() returned the infos {self._infos!r:.80}. {fix}")
        step = self.checked_step(observations, rewards, dones, np.zeros(self.num_envs, bool))
        self._is_new = step.terminated.copy()
        for row in np.flatnonzero(self._is_new):
            if self._infos[row].get(_TRUNCATED):
                step.terminated[row], step.truncated[row] = False, True
        return step

    def step_info(self, row: int) -> Info:
        return {key: value for key, value in self._infos[row].items() if key != _FINAL}

    def latest_info(self, row: int) -> Info:
        return dict(self.inner.unwrapped.reset_infos[row]) if self._is_new[row] else self.step_info(row)

    def _reported_final_observation(self, row: int) -> Any:
        return self._infos[row].get(_FINAL)

    def _call_sub_envs(self, method: str, *arguments: Any) -> Any:
        return self.inner.env_method(method, *arguments)

    def _get_of_sub_env(self, name: str, row: int) -> Any:
        (value,) = self.inner.get_attr(name, row)  # from a subprocess, a method would be that of a copy
        return partial(self._call, name, row) if callable(value) else value

    def _call(self, name: str, row: int, /, *arguments: Any, **options: Any) -> Any:
        return self.inner.env_method(name, *arguments, indices=row, **options)[0]

    def _set_of_sub_env(self, name: str, value: Any, row: int) -> None:
        self.inner.env_method("set_wrapper_attr", name, value, indices=row)

    def render(self) -> Any:
        return self.inner.get_images() if self.render_mode == "rgb_array" else self.inner.render()
