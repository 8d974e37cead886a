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
    """A row for each env. Where an episode has ended, `observations` start the next, unless that takes a reset step."""

    observations: Any
    rewards: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray


class BatchedEnv(gym.Env):
    """Its spaces are those of one env. It is a `gym.Env` so that our wrappers fit it, but `step` gives a `BatchStep`.

    With `has_reset_steps`, the step after an episode's last ignores that row's action, and only resets it.
    """

    has_reset_steps = has_sub_envs = is_resizable = False

    def __init__(self, inner: Any, observation_space: gym.Space, action_space: gym.Space) -> None:
        self.inner, self.num_envs = inner, int(inner.num_envs)
        self.observation_space, self.action_space = observation_space, action_space
        self.metadata, self.render_mode = dict(inner.metadata), getattr(inner, "render_mode", None)
        self.observations: Any = None  # the latest

    def step_info(self, row: int) -> Info:
        """That of the latest step, even if the row has been reset since."""
        raise NotImplementedError

    def latest_info(self, row: int) -> Info:
        """That which came with the row's latest observation."""
        raise NotImplementedError

    def _reported_final_observation(self, row: int) -> Any:
        """None if the env gave none."""
        raise NotImplementedError

    def final_observation(self, step: BatchStep, row: int) -> Any:
        """The one that the row's episode has just ended in. Nothing is learned from that of a terminal state."""
        if (final := self._reported_final_observation(row)) is not None:
            return final
        if not step.terminated[row]:
            fix = 'Put it in info["final_obs"] for a VectorEnv, or in info["terminal_observation"] for a VecEnv.'
            raise RunError(f"the env reset itself at a time limit, and did not give the last observation. {fix}")
        return row_of(step.observations, row)

    def for_training(self, step: BatchStep) -> BatchStep:
        """What the algorithm is given. Scores are from `step` itself."""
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
        """A row for each env, as the env has them. None if it has none."""
        if self._holder(MASKS) is not None:
            found = self.get_attr(MASKS, 0)
            return found() if callable(found) else found
        if self.has_attr(MASKS):
            return self._sub_envs_masks()
        if mask_in(self.latest_info(0)) is not None:
            return [mask_in(self.latest_info(row)) for row in range(self.num_envs)]
        return mask_in(self.observations)

    def _sub_envs_masks(self) -> Any:
        return [self.get_attr(MASKS, row)() for row in range(self.num_envs)]

    def layers(self) -> Iterator[Any]:
        """Its wrappers from the outside in, and then the env itself."""
        layer = self.inner
        while layer is not None:
            yield layer
            layer = None if layer is layer.unwrapped else vars(layer).get("venv") or vars(layer).get("env")

    def _holder(self, name: str) -> Any:
        return next((layer for layer in self.layers() if name in vars(layer) or hasattr(type(layer), name)), None)

    def has_attr(self, name: str) -> bool:
        """Whether the batch has it or, if it is made of single envs, they do."""
        return self._holder(name) is not None or (self.has_sub_envs and self._sub_envs_have(name))

    def get_attr(self, name: str, row: int) -> Any:
        holder = self._holder(name)
        return self._get_of_sub_env(name, row) if holder is None and self.has_sub_envs else getattr(holder, name)

    def set_attr(self, name: str, value: Any, row: int) -> None:
        if (holder := self._holder(name)) is None and self.has_sub_envs:
            self._set_of_sub_env(name, value, row)
        else:
            setattr(self.inner.unwrapped if holder is None else holder, name, value)

    def _sub_envs_have(self, name: str) -> bool:
        raise NotImplementedError

    def _get_of_sub_env(self, name: str, row: int) -> Any:
        raise NotImplementedError

    def _set_of_sub_env(self, name: str, value: Any, row: int) -> None:
        raise NotImplementedError

    def close(self) -> None:
        self.inner.close()


def row_of(batch: Any, row: int) -> Any:
    """A copy, since the env may reuse its arrays."""
    if isinstance(batch, Mapping):
        return {key: row_of(part, row) for key, part in batch.items()}
    if isinstance(batch, tuple):
        return tuple(row_of(part, row) for part in batch)
    return np.array(batch[row])[()]
