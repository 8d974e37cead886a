"""The envs and the callback that the benchmarks train with."""

import time
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.envs.classic_control import CartPoleEnv
from stable_baselines3.common.callbacks import BaseCallback


class SlowCartPole(CartPoleEnv):
    """A step costs a millisecond of CPU."""

    def step(self, action: Any) -> Any:
        until = time.thread_time() + 1e-3
        while time.thread_time() < until:
            pass
        return super().step(action)


class MaskedCartPole(CartPoleEnv):
    def action_masks(self) -> np.ndarray:
        return np.array([True, True])


class DictCartPole(CartPoleEnv):
    def __init__(self) -> None:
        super().__init__()
        half = gym.spaces.Box(-np.inf, np.inf, (2,))
        self.observation_space = gym.spaces.Dict(cart=half, pole=half)  # type: ignore[assignment]

    def reset(self, **options: Any) -> Any:
        observation, info = super().reset(**options)
        return {"cart": observation[:2], "pole": observation[2:]}, info

    def step(self, action: Any) -> Any:
        observation, *rest = super().step(action)
        return {"cart": observation[:2], "pole": observation[2:]}, *rest


class CountEpisodes(BaseCallback):
    episodes = 0

    def _on_step(self) -> bool:
        self.episodes += sum("episode" in info for info in self.locals["infos"])
        return True
