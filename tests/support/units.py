"""Envs that can be put in other units. The `scaled` ones are powers of two, which change no result by a bit."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from stable_baselines3.common.callbacks import BaseCallback

from tests.support.boards import Nim

UNITS = __name__
SCALES = {
    "own": 1.0,
    "scaled": np.array([2.0**-20, 2.0**20, 2.0**7, 2.0**-9]),
    "shifted": np.array([1e-6, 3, 1e6, 0.1]),
}
OFFSETS = {"own": 0.0, "scaled": 0.0, "shifted": np.array([3e-3, 1.5e5, -2e9, 0.7])}
REWARDS = {"own": 1.0, "scaled": 2.0**-24, "shifted": 1e6}
ACTIONS = {"own": (-1, 1), "scaled": (-(2.0**12), 2.0**12), "shifted": (280, 320)}


class Tank(gym.Env):
    """It shows a level, a draw, a flag that is zero at first, and a constant. It pays nothing in its first steps."""

    def __init__(self, units="own", form="box", discrete=False):
        self.units, self.form, self.lifetime = units, form, 0
        box = spaces.Box(-np.inf, np.inf, (4,), np.float64)
        whole = spaces.Box(-(2**40), 2**40, (1,), np.int64)
        self.observation_space = spaces.Dict(sensors=box, count=whole) if form == "dict" else box
        self.action_space = spaces.Discrete(2) if discrete else spaces.Box(*ACTIONS[units], (1,), np.float64)

    def observe(self):
        sensors = np.array([self.level, self.np_random.normal(), self.lifetime > 11, 1 / 3])
        sensors = sensors * SCALES[self.units] + OFFSETS[self.units]
        count = self.steps * {"own": 1, "scaled": 1024, "shifted": 1000}[self.units] + 5000 * (self.units == "shifted")
        return {"sensors": sensors, "count": np.array([count])} if self.form == "dict" else sensors

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.level, self.steps = self.np_random.uniform(-1, 1), 0
        return self.observe(), {}

    def step(self, action):
        assert self.action_space.contains(action), action
        low, high = ACTIONS[self.units]
        flow = (action[0] - (low + high) / 2) / ((high - low) / 2) if np.ndim(action) else action - 0.5
        self.level, self.steps, self.lifetime = self.level + flow / 2, self.steps + 1, self.lifetime + 1
        reward = -abs(self.level) * (self.lifetime > 3) * REWARDS[self.units]
        return self.observe(), reward, abs(self.level) > 1.5, self.steps == 5, {}


def tanks(num_envs, units):
    """A batch whose envs take a step to reset."""
    return gym.vector.SyncVectorEnv([lambda: Tank(units)] * num_envs)


class Stakes(Nim):
    """Nim for other stakes, with the sticks weighed in the same units. With `fines`, the winner is paid nothing."""

    def __init__(self, stakes=1.0, fines=False):
        super().__init__()
        self.stakes, self.fines = stakes, fines

    def observation_space(self, agent):
        return spaces.Box(0, np.inf, (2,))

    def observe(self, agent):
        return np.array([self.sticks, 1], np.float32) * self.stakes

    def state(self):
        return self.observe(None)

    def step(self, action):
        super().step(action)
        self.rewards = {agent: self.stakes * min(own, not self.fines) for agent, own in self.rewards.items()}


class Recorder(BaseCallback):
    """Keeps the observations and the rewards that the algorithm was given."""

    def __init__(self):
        super().__init__()
        self.observations, self.rewards = [], []

    def _on_step(self):
        self.observations.append(self.locals["new_obs"].copy())
        self.rewards.append(self.locals["rewards"].copy())
        return True
