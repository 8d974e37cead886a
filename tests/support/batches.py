"""Batched envs. `Walk` is the single env that most of them are made of."""

from functools import partial

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorEnv
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

BATCHES = __name__
MODES = ["NextStep", "SameStep", "Disabled", "VecEnv"]


class Walk(gym.Env):
    """Its episodes end at random or at a time limit, whatever the actions. An observation has their number and step."""

    observation_space = spaces.Box(0, np.inf, (3,))
    bonus = 0

    def __init__(self, is_continuous=False, has_masks=False):
        self.action_space = spaces.Box(-1, 1, (1,)) if is_continuous else spaces.Discrete(3)
        if has_masks:
            self.action_masks = lambda: np.arange(3) != self.steps % 3

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps, self.name = 0, 1 + self.np_random.random()
        return self._observation(), {}

    def _observation(self):
        return np.array([self.name, self.steps, self.np_random.random()], np.float32)

    def step(self, action):
        assert not hasattr(self, "action_masks") or self.action_masks()[action], "a forbidden action"
        self.steps += 1
        terminated = self.np_random.random() < 0.15
        return self._observation(), self.name + self.bonus, terminated, self.steps == 6, {"steps": self.steps}


def walks(num_envs, mode, **kwargs):
    makers = [partial(Walk, **kwargs)] * num_envs
    if mode == "VecEnv":
        return DummyVecEnv(makers)
    return AsyncVectorEnv(makers) if mode == "Async" else SyncVectorEnv(makers, autoreset_mode=mode)


def three_walks(mode="NextStep", **kwargs):
    return walks(3, mode, **kwargs)


def shifted_walks(num_envs):
    return gym.wrappers.vector.TransformReward(walks(num_envs, "NextStep"), lambda rewards: rewards + 10)


def normalized_walks(num_envs):
    return VecNormalize(walks(num_envs, "VecEnv"))


class Targets(VectorEnv):
    """It has no single form, and reuses its arrays. Name the larger of two numbers, five times: 5 at best."""

    single_observation_space = spaces.Dict(numbers=spaces.Box(-1, 1, (2,)), steps=spaces.Discrete(6, start=1))
    single_action_space = spaces.Discrete(2)

    def __init__(self, num_envs=4096, declares="NextStep", follows="NextStep", max_episode_steps=5):
        self.num_envs, self.follows, self.limit = num_envs, follows, max_episode_steps
        self.metadata = {"autoreset_mode": declares}
        self.state = {"numbers": np.zeros((num_envs, 2), np.float32), "steps": np.ones(num_envs, int)}
        self.pay = 1.0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state["steps"][:] = 1
        return self._draw(), {}

    def _draw(self):
        self.state["numbers"][:] = self.np_random.uniform(-1, 1, (self.num_envs, 2))
        return self.state

    def step(self, actions):
        steps = self.state["steps"]
        is_over = steps > self.limit
        rewards = self.pay * (actions == self.state["numbers"].argmax(1)) * ~is_over
        steps[:] = np.where(is_over, 1, steps + 1)
        truncated = steps > self.limit
        if self.follows == "SameStep":
            steps[truncated] = 1
        return self._draw(), rewards, np.zeros(self.num_envs, bool), truncated, {"hits": rewards}
