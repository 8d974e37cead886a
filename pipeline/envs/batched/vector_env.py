"""Adapts Gymnasium's `VectorEnv`, in each of its autoreset modes."""

from collections.abc import Mapping
from copy import deepcopy
from typing import Any

import numpy as np
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv
from gymnasium.vector.utils import concatenate, create_empty_array

from pipeline.envs.batched.base import BatchedEnv, BatchStep, row_of
from pipeline.envs.vec_env.group import Info
from pipeline.errors import InputError, RunError

NEXT_STEP, SAME_STEP, DISABLED = "NextStep", "SameStep", "Disabled"
_DECLARE = 'Set metadata["autoreset_mode"] to the gymnasium.vector.AutoresetMode that it follows.'
_FINAL = ("final_obs", "final_observation", "final_info")


class VectorEnvAdapter(BatchedEnv):
    def __init__(self, inner: Any) -> None:
        for name in ("num_envs", "single_observation_space", "single_action_space"):
            if getattr(inner, name, None) is None:
                raise InputError.of("env", f"it is a VectorEnv with no {name}. Set self.{name} in its __init__.")
        super().__init__(inner, inner.single_observation_space, inner.single_action_space)
        # The attribute first, since the libraries write the mode into metadata that their instances share.
        mode = getattr(inner.unwrapped, "autoreset_mode", None) or inner.metadata.get("autoreset_mode")
        self._mode = getattr(mode, "value", mode)
        if self._mode not in (NEXT_STEP, SAME_STEP, DISABLED):
            raise InputError.of("env", f"it is a VectorEnv that does not say when it resets an env. {_DECLARE}")
        self.has_reset_steps = self._mode == NEXT_STEP
        self.has_sub_envs = isinstance(inner.unwrapped, SyncVectorEnv | AsyncVectorEnv)
        self._start({})

    def _start(self, infos: Info) -> None:
        self._infos, self._reset_infos, self._finals = infos, infos, dict[int, Any]()
        self._ended = np.zeros(self.num_envs, bool)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        self.observations, infos = self.inner.reset(seed=seed, options=options)
        self._start(infos)
        return self.observations

    def step(self, actions: Any) -> Any:
        if isinstance(actions, list):
            empty: Any = create_empty_array(self.action_space, self.num_envs)
            actions = concatenate(self.action_space, actions, empty)
        *answer, self._infos = self.inner.step(actions)
        step = self.checked_step(*answer)
        ended_before, self._ended = self._ended, step.terminated | step.truncated
        if self._mode != SAME_STEP:
            self._verify_mode(step, ended_before)
        return self._with_ended_reset(step) if self._mode == DISABLED and self._ended.any() else step

    def _verify_mode(self, step: BatchStep, ended_before: np.ndarray) -> None:
        """Raises if the env breaks its declared autoreset mode, since steps of two episodes would then be mixed."""
        if any(key in self._infos for key in _FINAL):
            raise RunError(f"the env declares the autoreset mode {self._mode}, but gives a final_obs. {_DECLARE}")
        if self.has_reset_steps and self.has_sub_envs:  # Gymnasium's own keep to it, but a wrapper may change the zero
            step.rewards[ended_before] = 0
        if self.has_reset_steps and (step.rewards[ended_before].any() or self._ended[ended_before].any()):
            fault = "it or a wrapper paid a reward, or ended an episode, in a step that should only reset"
            raise RunError(f"the env declares the autoreset mode {NEXT_STEP}, but {fault}. {_DECLARE}")

    def _with_ended_reset(self, step: BatchStep) -> BatchStep:
        self._finals = {row: row_of(step.observations, row) for row in np.flatnonzero(self._ended).tolist()}
        self._infos, other = deepcopy(self._infos), int(self._ended.argmin())
        running = row_of(step.observations, other)
        self.observations, self._reset_infos = self.inner.reset(options={"reset_mask": self._ended.copy()})
        if not self._ended[other] and not data_equivalence(running, row_of(self.observations, other), exact=True):
            fix = 'It must reset only those of options["reset_mask"], and return the observations of all.'
            raise RunError(f"the env's autoreset is {DISABLED}, and its reset() changed an env that was running. {fix}")
        return step._replace(observations=self.observations)

    def step_info(self, row: int) -> Info:
        has_final = self._ended[row] and isinstance(self._infos.get("final_info"), Mapping)
        return _info_of(self._infos["final_info"] if has_final else self._infos, row, self.num_envs)

    def latest_info(self, row: int) -> Info:
        infos = self._reset_infos if self._mode == DISABLED and self._ended[row] else self._infos
        return _info_of(infos, row, self.num_envs)

    def _reported_final_observation(self, row: int) -> Any:
        if self._mode != SAME_STEP:
            return self._finals[row] if self._mode == DISABLED else row_of(self.observations, row)
        finals = self._infos.get("final_obs", self._infos.get("final_observation"))
        is_by_row = isinstance(finals, list) or getattr(finals, "dtype", None) == np.object_
        return None if finals is None else finals[row] if is_by_row else row_of(finals, row)

    def _call_sub_envs(self, method: str, *arguments: Any) -> Any:
        return self.inner.unwrapped.call(method, *arguments)

    def _get_of_sub_env(self, name: str, row: int) -> Any:
        if isinstance(batch := self.inner.unwrapped, SyncVectorEnv):
            return batch.envs[row].get_wrapper_attr(name)
        if callable(value := batch.call("get_wrapper_attr", name)[row]):
            raise RunError(f"an AsyncVectorEnv cannot call {name}() on one env alone. Name the single env in env.id.")
        return value

    def _set_of_sub_env(self, name: str, value: Any, row: int) -> None:
        values = list(self._call_sub_envs("get_wrapper_attr", name))
        self.inner.unwrapped.set_attr(name, [*values[:row], value, *values[row + 1 :]])

    def render(self) -> Any:
        return self.inner.render()


def _info_of(infos: Mapping[str, Any], row: int, rows: int) -> Info:
    """Returns one row's info. Gymnasium keeps an array for each key, and flags under `_key` the rows that have it."""
    own = {}
    for key, values in infos.items():
        is_flags = key[:1] == "_" and key[1:] in infos
        if is_flags or key in _FINAL or (f"_{key}" in infos and not infos[f"_{key}"][row]):
            continue
        if isinstance(values, Mapping):
            own[key] = _info_of(values, row, rows)
        else:
            has_rows = isinstance(values, list | tuple) or getattr(values, "ndim", 0) > 0
            own[key] = deepcopy(values[row]) if has_rows and len(values) == rows else values
    return own
