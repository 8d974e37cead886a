"""SB3's frame stack, with Gymnasium's `reset` padding."""

from typing import Any

import numpy as np
from stable_baselines3.common.vec_env import VecFrameStack


class VecFrameStackResetPadding(VecFrameStack):
    """Fills the stack with an episode's first observation, where SB3's wrapper has zeros."""

    def reset(self) -> Any:
        observations = super().reset()
        self._pad(np.ones(self.num_envs, bool))
        return observations

    def step_wait(self) -> Any:
        observations, rewards, dones, infos = super().step_wait()
        if (starts := dones | self.unwrapped.reset_steps).any():  # type: ignore[attr-defined]
            self._pad(starts)
        return observations, rewards, dones, infos

    def _pad(self, rows: np.ndarray) -> None:
        """Repeats the newest frame of those rows. It writes into the arrays that SB3's wrapper has returned."""
        for stack in getattr(self.stacked_obs, "sub_stacked_observations", {"": self.stacked_obs}).values():
            newest = np.split(stack.stacked_obs[rows], stack.n_stack, stack.stack_dimension)[-1]
            stack.stacked_obs[rows] = np.concatenate([newest] * stack.n_stack, stack.stack_dimension)
