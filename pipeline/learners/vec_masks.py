"""Adds the envs' action masks to their observations, where a masked policy looks for them."""

from typing import Any

import numpy as np
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper

from pipeline.agent.mixed_actions import add_masks, masked_space


class VecActionMasks(VecEnvWrapper):
    def __init__(self, venv: VecEnv) -> None:
        super().__init__(venv, masked_space(venv.observation_space, venv.action_space))

    def reset(self) -> Any:
        return add_masks(self.venv.reset(), self._masks())

    def step_wait(self) -> Any:
        observations, rewards, dones, infos = self.venv.step_wait()
        masks = self._masks()
        for row in np.flatnonzero(dones):  # only the critic sees these
            infos[row]["terminal_observation"] = add_masks(infos[row]["terminal_observation"], np.ones_like(masks[row]))
        return add_masks(observations, masks), rewards, dones, infos

    def _masks(self) -> np.ndarray:
        return np.array(self.venv.env_method("action_masks"), np.int8)
