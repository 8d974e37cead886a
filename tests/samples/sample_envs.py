"""The user's file in the samples. While there is a file called `stop`, a job stops itself from its 60th step on."""

import os
import random
import signal
from pathlib import Path

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Stopping:
    lifetime = 0

    def count(self, steps):
        self.lifetime += steps
        if self.lifetime >= 60 and Path("stop").exists() and callable(signal.getsignal(signal.SIGTERM)):
            os.kill(os.getpid(), signal.SIGTERM)

    def __setstate__(self, state):
        """So that it gets no further when more jobs join its sweep."""
        vars(self).update(state)
        self.count(0)


class Walk(Stopping, gym.Env):
    """Pays for staying near zero."""

    def __init__(self, continuous=False):
        self.observation_space = spaces.Box(-9, 9, (2,))
        self.action_space = spaces.Box(-1, 1, (1,)) if continuous else spaces.Discrete(3, start=-1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = np.array([self.np_random.uniform(-1, 1), 0], np.float32)
        return self.state.copy(), {}

    def step(self, action):
        self.count(1)
        self.state += np.array([np.sum(action) / 2, 1], np.float32)
        return self.state.copy(), -abs(float(self.state[0])), False, self.state[1] == 7, {}


class OldWalk(Stopping):
    """It has the old Gym API, and draws from a global generator."""

    observation_space, action_space = spaces.Box(-9, 9, (2,)), spaces.Discrete(2)

    def reset(self):
        self.place, self.steps = random.random(), 0
        return [self.place, 0]

    def step(self, action):
        self.count(1)
        self.place, self.steps = self.place + action - random.random(), self.steps + 1
        return [self.place, self.steps], -abs(self.place), self.steps == 7, {}


class Meet(Stopping):
    """Two agents take turns, and each is paid for moving towards the other."""

    def __init__(self):
        self.observation_spaces = dict.fromkeys(["left", "right"], spaces.Box(-9, 9, (2,)))
        self.action_spaces = dict.fromkeys(["left", "right"], spaces.Discrete(2))

    def reset(self, *, seed=None, options=None):
        if seed is not None or not hasattr(self, "generator"):
            self.generator = np.random.default_rng(seed)
        self.gap, self.steps = self.generator.uniform(-1, 1), 0
        return {"left": [self.gap, 0]}, {}

    def step(self, actions):
        self.count(1)
        ((mover, action),) = actions.items()
        self.gap, self.steps = self.gap + action - 0.5, self.steps + 1
        observations = {("left", "right")[self.steps % 2]: [self.gap, self.steps]}
        return observations, {mover: -abs(self.gap)}, {"__all__": False}, {"__all__": self.steps == 7}, {}
