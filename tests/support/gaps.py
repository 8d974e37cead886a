"""Envs that give one NaN or inf."""

from functools import partial

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.vector import SyncVectorEnv
from stable_baselines3.common.vec_env import DummyVecEnv

from tests.support.boards import Nim

GAPS = __name__


class Gap(gym.Env):
    """Its episodes have five steps. `part` is `value` at step `at` of those with the option `gap`, or of all."""

    observation_space = spaces.Dict(level=spaces.Box(-9, 9, (2,)))
    action_space = spaces.Discrete(2)

    def __init__(self, part="observation", at=3, value="nan", always=False):
        self.part, self.at, self.value, self.always = part, at, float(value), always

    def reading(self, part):
        return self.value if self.has_gap and (part, self.steps) == (self.part, self.at) else 1.0

    def observe(self):
        return {"level": np.float32([self.steps, self.reading("observation")]), "unread": np.nan}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps, self.has_gap = 0, self.always or (options or {}).get("gap")
        return self.observe(), {}

    def step(self, action):
        self.steps += 1
        return self.observe(), self.reading("reward"), self.steps == 5, False, {"cost": self.reading("cost")}


def gaps(num_envs, mode, **kwargs):
    makers = [partial(Gap, **kwargs)] * num_envs
    return DummyVecEnv(makers) if mode == "VecEnv" else SyncVectorEnv(makers, autoreset_mode=mode)


class GapGame(Nim):
    """Each move takes one stick. `part` is NaN once `at` are left."""

    def __init__(self, part, at=0):
        super().__init__()
        self.part, self.at = part, at

    def reading(self, part):
        return np.nan if (part, self.sticks) == (self.part, self.at) else 0.0

    def observation_space(self, agent):
        return spaces.Box(-9, 9, (1,))

    def observe(self, agent):
        return np.float32([self.reading("observation")])

    def state(self):
        return np.float32([self.reading("state")])

    def step(self, action):
        super().step(0)
        self.rewards["player_1"] += self.reading("reward")


def idle(observation):
    return 0


def lost(observation):
    return np.nan
