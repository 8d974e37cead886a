"""The one API that every kind of batched env is adapted to."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from pipeline.envs.mask_formats import mask_in
from pipeline.envs.vec_env.group import Info
from pipeline.errors import RunError

MASKS = "action_masks"


class BatchStep(NamedTuple):
    """A step of each env. After an episode's end, `observations` start the next one, unless that takes a reset step."""

    observations: Any
    rewards: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray


class BatchedEnv(gym.Env):
    """A batch, with one env's spaces. It is a `gym.Env` so that our wrappers fit it, but `step` gives a `BatchStep`.

    With `has_reset_steps`, the step after an episode's last ignores that row's action, and only resets it.
    """

    has_reset_steps = has_sub_envs = is_resizable = False

    def __init__(self, inner: Any, observation_space: gym.Space, action_space: gym.Space) -> None:
        self.inner, self.num_envs = inner, int(inner.num_envs)
        self.observation_space, self.action_space = observation_space, action_space
        self.metadata, self.render_mode = dict(inner.metadata), getattr(inner, "render_mode", None)
        self.observations: Any = None  # the latest

    def step_info(self, row: int) -> Info:
        """Returns the info of the row's latest step, even if the row has been reset since."""
        raise NotImplementedError

    def latest_info(self, row: int) -> Info:
        """Returns the info that came with the row's latest observation."""
        raise NotImplementedError

    def _reported_final_observation(self, row: int) -> Any:
        """Returns the observation that the row's episode ended in, or None if the env gave none."""
        raise NotImplementedError

    def final_observation(self, step: BatchStep, row: int) -> Any:
        """Returns the row's last observation of an episode. A terminal state may lack one, as it teaches nothing."""
        if (final := self._reported_final_observation(row)) is not None:
            return final
        if not step.terminated[row]:
            fix = 'Put it in info["final_obs"] for a VectorEnv, or in info["terminal_observation"] for a VecEnv.'
            raise RunError(f"the env reset itself at a time limit, and did not give the last observation. {fix}")
        return row_of(step.observations, row)

    def for_training(self, step: BatchStep) -> BatchStep:
        """Returns the step as the algorithm should see it. Scores are computed from `step` itself."""
        return step

    def checked_step(self, observations: Any, *columns: Any) -> BatchStep:
        rewards, terminated, truncated = map(np.array, columns, (float, bool, bool))
        for name, column in (("rewards", rewards), ("terminations", terminated), ("truncations", truncated)):
            if column.shape != (self.num_envs,):
                fix = f"They must have one value for each env, as ({self.num_envs},)."
                raise RunError(f"the env's step() returned {name} of shape {column.shape}. {fix}")
        self.observations = observations
        return BatchStep(observations, rewards, terminated, truncated)

    def masks(self) -> Any:
        """Returns each env's action masks, in the form that the env gives them, or None if there are none."""
        if self._holder(MASKS) is not None:
            found = self.get_attr(MASKS, 0)
            return found() if callable(found) else found
        if self.has_attr(MASKS):
            return self._call_sub_envs(MASKS)
        if mask_in(self.latest_info(0)) is not None:
            return [mask_in(self.latest_info(row)) for row in range(self.num_envs)]
        return mask_in(self.observations)

    def layers(self) -> Iterator[Any]:
        """Yields the batch's wrappers from the outside in, and then the env itself."""
        layer = self.inner
        while layer is not None:
            yield layer
            layer = None if layer is layer.unwrapped else vars(layer).get("venv") or vars(layer).get("env")

    def _holder(self, name: str) -> Any:
        return next((layer for layer in self.layers() if name in vars(layer) or hasattr(type(layer), name)), None)

    def has_attr(self, name: str) -> bool:
        """Returns whether the batch has that attribute or, if it is made of single envs, whether they do."""
        is_own = self._holder(name) is not None
        return is_own or (self.has_sub_envs and all(self._call_sub_envs("has_wrapper_attr", name)))

    def get_attr(self, name: str, row: int) -> Any:
        holder = self._holder(name)
        return self._get_of_sub_env(name, row) if holder is None and self.has_sub_envs else getattr(holder, name)

    def set_attr(self, name: str, value: Any, row: int) -> None:
        if (holder := self._holder(name)) is None and self.has_sub_envs:
            self._set_of_sub_env(name, value, row)
        else:
            setattr(self.inner.unwrapped if holder is None else holder, name, value)

    def _call_sub_envs(self, method: str, *arguments: Any) -> Any:
        raise NotImplementedError

    def _get_of_sub_env(self, name: str, row: int) -> Any:
        raise NotImplementedError

    def _set_of_sub_env(self, name: str, value: Any, row: int) -> None:
        raise NotImplementedError

    def close(self) -> None:
        self.inner.close()


def row_of(batch: Any, row: int) -> Any:
    """Returns a copy of one row of a batch, since the env may reuse its arrays."""
    if isinstance(batch, Mapping):
        return {key: row_of(part, row) for key, part in batch.items()}
    if isinstance(batch, tuple):
        return tuple(row_of(part, row) for part in batch)
    return np.array(batch[row])[()]
