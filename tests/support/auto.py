"""Envs for `algo=auto`, and a way to run it in seconds."""

import os
import socket
from pathlib import Path

import gymnasium as gym
import numpy as np
from stable_baselines3.common.callbacks import BaseCallback

from pipeline.auto import recipes

AUTO = __name__
FEW_EPISODES = ("eval.episodes=3", "eval.max_episodes=3", "eval.test_episodes=4")


class Valve(gym.Env):
    """The best opening follows a pressure near 150,000 Pa, and a wrong one costs millionths. It can count its steps."""

    observation_space = gym.spaces.Box(1e5, 2e5, (1,), np.float64)
    action_space = gym.spaces.Box(2000.0, 6000.0, (1,), np.float32)

    def __init__(self, counter=None):
        self.counter = counter and os.open(counter, os.O_WRONLY | os.O_CREAT | os.O_APPEND)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self._observe(), {}

    def _observe(self):
        self.excess = self.np_random.uniform(-3, 3)
        return np.array([1.5e5 + self.excess])

    def step(self, action):
        assert 2000 <= action[0] <= 6000
        if self.counter:
            os.write(self.counter, b".")
        error, self.steps = abs(float(action[0]) - (4000 + 500 * self.excess)) / 1000, self.steps + 1
        return self._observe(), -1e-6 * error, False, self.steps == 10, {"error": error}


class Counted(Valve):
    def __init__(self):
        super().__init__(Path(os.environ["STEP_COUNTER"]))


class Unpicklable(Valve):
    def __init__(self):
        super().__init__()
        self.connection = socket.socket()

    def close(self):
        self.connection.close()


class ModuleState(Valve):
    """All its instances in a process draw from one generator."""

    generator = np.random.default_rng(0)

    def _observe(self):
        self.excess = self.generator.uniform(-3, 3)
        return np.array([1.5e5 + self.excess])


class EndAt(BaseCallback):
    def __init__(self, step, ending):
        super().__init__()
        self.step, self.ending = step, ending

    def _on_step(self):
        if self.num_timesteps >= self.step and self.ending == "raise":
            raise RuntimeError("the licence has expired")
        return self.num_timesteps < self.step


def use_recipes(monkeypatch, **learning_rates):
    """Replaces the shipped recipes with small PPOs that have these names and learning rates."""
    algo = {"name": "ppo", "n_steps": 32, "batch_size": 64, "n_epochs": 4, "gamma": 0.0}
    algo["policy_kwargs"] = {"net_arch": [8]}
    own = {
        name: {
            "description": f"PPO at {rate}",
            "when": {},
            "env": {"n_envs": 4},
            "algo": algo | {"learning_rate": rate},
        }
        for name, rate in learning_rates.items()
    }
    book = recipes._book() | {"recipes": own}
    monkeypatch.setattr(recipes, "_book", lambda: book)
