"""A pump must hold the level of a water tank, while a valve lets out a demand that changes."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Tank(gym.Env):
    observation_space = spaces.Box(-np.inf, np.inf, (3,), np.float32)  # the level's error, the flow, the valve
    action_space = spaces.Box(-1, 1, (1,), np.float32)  # the pump, from off to full

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)  # seeds self.np_random
        self.level = self.np_random.uniform(0.8, 1.2)  # in metres; the setpoint is 1
        self.valve = self.flow = self.np_random.uniform(0.2, 0.8)
        self.minute = 0
        return self.observe(), {}

    def step(self, action):
        self.flow += 0.5 * ((action[0] + 1) / 2 - self.flow)  # the pump lags behind its command
        self.level += 0.1 * (self.flow - self.valve * np.sqrt(self.level))
        self.level = np.clip(self.level, 0, 2)
        self.minute += 1
        if self.minute % 15 == 0:
            self.valve = self.np_random.uniform(0.2, 0.8)
        observation = self.observe()
        reward = -abs(float(observation[0]))
        return observation, reward, False, self.minute == 60, {}  # never terminated; truncated after an hour

    def observe(self):
        return np.float32([10 * (1 - self.level), self.flow, self.valve])  # the error is in decimetres
