"""Envs with limits, and rules that demonstrate in them."""

import gymnasium as gym
import numpy as np
import pandas as pd

PLANTS = "tests.support.plants"


class Pump(gym.Env):
    """Running at the rate `a` earns price * a - a^2 / 2, and uses `a` of water. The price is uniform from 0.5 to 1.5.

    With the mean water limited to 0.5, the best rule is a = price - 0.5, which earns 5/12 a step.
    """

    observation_space = gym.spaces.Box(0.5, 1.5, (1,))
    action_space = gym.spaces.Box(0, 2, (1,))

    def __init__(self, steps=50, money=1.0, litres=1.0):
        self.steps, self.money, self.litres, self.wear = steps, money, litres, 0.5
        self.total = 0.0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.left, self.total = self.steps, 0.0
        return self._price(), {}

    def _price(self):
        self.price = self.np_random.uniform(0.5, 1.5)
        return np.array([self.price], np.float32)

    def step(self, action):
        rate, self.left = float(action[0]), self.left - 1
        reward, self.total = self.money * (self.price * rate - self.wear * rate**2), self.total + rate
        return self._price(), reward, self.left == 0, False, {"water": self.litres * rate, "total": self.total}


def best_pump(observation):
    return np.clip(observation - 0.5, 0, 2)


def greedy_pump(observation):
    return observation


class Lock(gym.Env):
    """It pays only when all of its `digits` have been entered in turn, which random play never does."""

    action_space = gym.spaces.Discrete(4)

    def __init__(self, digits=16):
        self.digits, self.observation_space = digits, gym.spaces.Discrete(digits + 1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position = 0
        return 0, {}

    def step(self, action):
        is_right = action == combination(self.position)
        self.position += int(is_right)
        is_open = self.position == self.digits
        return self.position, float(is_open), bool(is_open or not is_right), False, {}


def combination(position):
    return (position * position + position // 3) % 4


def log_of(env, rule, episodes):
    """Returns the log of an env with one observation and one action."""
    rows = []
    for episode in range(episodes):
        observation, ends = env.reset(seed=episode)[0], ()
        while not any(ends):
            following, reward, *ends, _ = env.step(action := rule(observation))
            rows.append((episode, *np.ravel(observation), *np.ravel(action), reward, *ends))
            observation = following
    return pd.DataFrame(rows, columns=["episode", "observation_0", "action_0", "reward", "terminated", "truncated"])
