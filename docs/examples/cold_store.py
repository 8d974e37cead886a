"""A cold store, whose goods must stay below -18 C while the price of power changes. Run this file to write a log."""

import csv
from pathlib import Path

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class ColdStore(gym.Env):
    observation_space = spaces.Box(np.float32([-40, -10, 0, 0]), np.float32([10, 40, 1, 24]))
    action_space = spaces.Box(0, 60, (1,), np.float32)  # the compressor's power in kW

    def __init__(self, leak=0.008, cooling=0.015):
        self.leak = leak  # the share of the difference from outside that comes in each hour
        self.cooling = cooling  # in kelvin for each kWh

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.inside, self.outside = self.np_random.uniform(-21, -19), self.np_random.uniform(5, 30)
        self.hour = 0.0
        return self.observe(), {}

    def step(self, action):
        power, cost = float(action[0]), 0.5 * float(action[0]) * self.price()
        door = self.np_random.exponential(0.03)
        self.inside += 0.5 * (self.leak * (self.outside - self.inside) - self.cooling * power) + door
        self.hour += 0.5
        return self.observe(), -cost, self.hour == 24, False, {"temperature": self.inside}

    def price(self):
        return 0.35 if 8 <= self.hour < 20 else 0.12

    def observe(self):
        return np.float32([self.inside, self.outside, self.price(), self.hour])


class PI:
    """Holds -20 C, whatever power costs."""

    def reset(self):
        self.integral = 20.0

    def act(self, observation):
        error = observation[0] + 20
        self.integral = np.clip(self.integral + error, 0, 60)
        return [np.clip(20 * error + self.integral, 0, 60)]


if __name__ == "__main__":
    env, controller = ColdStore(), PI()
    with Path("log.csv").open("w", newline="") as file:
        log = csv.writer(file)
        log.writerow(["day", "inside_C", "outside_C", "price", "hour", "power_kW", "reward", "terminated"])
        for day in range(200):
            controller.reset()
            observation, is_over = env.reset(seed=day)[0], False
            while not is_over:
                action = controller.act(observation)
                following, reward, is_over, _, _ = env.step(action)
                log.writerow([day, *observation, *action, reward, is_over])
                observation = following
