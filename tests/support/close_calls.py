"""Envs on which a careless comparison picks the wrong agent. Name them as `tests.support.close_calls:Class`."""

import os
from pathlib import Path

import gymnasium as gym
import numpy as np

from tests.support.envs import Faulty, Guess, Steady

CLOSE_CALLS = "tests.support.close_calls"


class Jagged(Steady):
    """It is deterministic, but its reward is so jagged that each checkpoint's score is as good as a random draw."""

    def __init__(self):
        super().__init__(length=3, continuous=True)

    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, float(np.sin(1e3 * action[0])), *rest


class Bet(Steady):
    """One bet on a fair move, up with action 1 and down with action 0. Every policy's true mean is 0."""

    def __init__(self):
        super().__init__(length=1)

    def observe(self):
        return np.ones(2, np.float32)

    def step(self, action):
        observation, _, *rest = super().step(action)
        move = self.np_random.normal()
        return observation, move if action else -move, *rest


class Rewarding(gym.Wrapper):
    """Teaches an agent one action, whatever the env pays."""

    action = 1

    def step(self, action):
        observation, _, *rest = self.env.step(action)
        return observation, float(action == self.action), *rest


class RewardingZero(Rewarding):
    action = 0


class Priced(Steady):
    """Pays for each action the price that `prices.txt` in the current folder gives it, and some noise."""

    def __init__(self, file=None):
        super().__init__(length=1)
        self.prices = [float(word) for word in Path(file or "prices.txt").read_text().split()]

    def observe(self):
        return np.ones(2, np.float32)

    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, self.prices[action] + self.np_random.normal() * (2 * action - 1), *rest


class Windy(Guess):
    """Adds the same large noise to every policy's return, so that only a paired comparison sees a small gap."""

    def step(self, action):
        observation, reward, *rest = super().step(action)
        self.wind = 30 * self.np_random.normal()
        return observation, reward + self.wind, *rest


class Calm(gym.RewardWrapper):
    def reward(self, reward):
        return reward - self.unwrapped.wind


class Easy(Steady):
    """Pays for repeating the last action, so that even an untrained agent beats random play."""

    def observe(self):
        return np.ones(2, np.float32)

    def step(self, action):
        observation, _, *rest = super().step(action)
        reward, self.last = float(self.steps > 1 and action == self.last), action
        return observation, reward + float(os.environ.get("BONUS", "0")), *rest


class Easier(Easy):
    pass


class Tiring(Faulty):
    """Passes the check, and then fails in training."""

    def __init__(self):
        super().__init__("raise", after=1010)


UP, DOWN = (f"[{CLOSE_CALLS}:{name}]" for name in ("Rewarding", "RewardingZero"))
TAUGHT = ("algo=a2c", "algo.learning_rate=0.1", "train.checkpoint_every=128")
