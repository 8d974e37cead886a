"""Envs on which an algorithm's defaults do not learn."""

import gymnasium as gym
import numpy as np

POOR = __name__


class Trader(gym.Env):
    """A hint gives the right move, and is up 70% of the time. It is shown beside a balance. The best return is 10."""

    observation_space, action_space = gym.spaces.Box(-np.inf, np.inf, (2,)), gym.spaces.Discrete(2)

    def __init__(self, balance=0.0, stake=1.0):
        self.balance, self.stake = balance, stake

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self._observe(), {}

    def _observe(self):
        self.is_up = self.np_random.random() < 0.7
        return np.float32([self.balance, 2 * self.is_up - 1])

    def step(self, action):
        reward, self.steps = self.stake * (1 if action == self.is_up else -1), self.steps + 1
        return self._observe(), reward, self.steps == 10, False, {}


class Safe(Trader):
    """It pays only for a code of 30 moves."""

    def reset(self, *, seed=None, options=None):
        self.is_right = True
        return super().reset(seed=seed)

    def step(self, action):
        self.is_right, self.steps = self.is_right and action == self.steps % 3 % 2, self.steps + 1
        return self._observe(), float(self.is_right and self.steps == 30), self.steps == 30, False, {}
