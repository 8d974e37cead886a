"""An env over a file of demands, with costs in its info, and rules that play it."""

from pathlib import Path

import gymnasium as gym
import numpy as np
from gymnasium import spaces

BACKTESTS = __name__


class Stock(gym.Env):
    """Four days on a row of the file, which the option `row` or else the seed picks."""

    observation_space, action_space = spaces.Box(0, 9, (2,)), spaces.Discrete(4)

    def __init__(self, path="demand.txt", noise=0.0, markup=1, log=None):
        self.demands, self.noise, self.markup = np.loadtxt(path, ndmin=1), noise, markup
        if log:
            with Path(log).open("a") as file:
                file.write("built\n")

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.row, self.day = options["row"] if options else self.np_random.integers(len(self.demands)), 0
        return np.float32([self.demands[self.row], 0]), {"day": 0}

    def step(self, action):
        self.day += 1
        cost = self.markup * abs(self.demands[self.row] + self.noise * self.np_random.normal() - action)
        info = {"cost": cost, "day": self.day, "markup": self.markup}
        return np.float32([self.demands[self.row], self.day]), -cost, self.day == 4, False, info


def exact(observation):
    return round(observation[0])


def broken(observation, env):
    return {0: 0}[env.row]


class Ramp:
    """Orders one more each day."""

    def reset(self):
        self.orders = -1

    def act(self, observation, info, action_masks):
        self.orders += 1
        assert self.orders == info["day"] and action_masks is None
        return self.orders


class Coin(gym.Env):
    observation_space, action_space = spaces.Discrete(1), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return 0, {}

    def step(self, action):
        return 0, float(self.np_random.random() < 0.7), True, False, {}
