"""Envs as users write them, each with a quirk to absorb or a fault to diagnose."""

import time
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from tests.support.envs import Steady


class OldStyle:
    """The old Gym API, with no base class and look-alikes of the old package's spaces."""

    def __init__(self):
        bound = np.ones(2, np.float32)
        self.observation_space = type("Box", (SimpleNamespace,), {})(low=-bound, high=bound, dtype=np.float32)
        self.action_space = type("Discrete", (SimpleNamespace,), {})(n=2)
        self.generator = np.random.RandomState()

    def seed(self, seed):
        self.generator.seed(seed)

    def render(self, mode="human"):
        return np.zeros((4, 4, 3), np.uint8) if mode == "rgb_array" else None

    def reset(self, **ignored):
        self.steps = 0
        return self.generator.uniform(-1, 1, 2)

    def step(self, action):
        self.steps += 1
        done = self.steps == 5
        return self.generator.uniform(-1, 1, 2), 1, done, {"TimeLimit.truncated": done}


class HalfOld(Steady):
    """Gymnasium's base class under the old API."""

    def reset(self):
        return super().reset()[0]

    def step(self, action):
        observation, reward, terminated, _, info = super().step(action)
        return observation, reward, terminated, info


gym.register("tests/HalfOld-v0", entry_point=f"{__name__}:HalfOld", max_episode_steps=4)


class Sloppy(Steady):
    """Lists and float64 for float32, arrays for a reward and a flag, and no info."""

    def observe(self):
        return super().observe().astype(np.float64).tolist()

    def step(self, action):
        observation, reward, terminated, _, _ = super().step(action)
        return observation, np.array([reward]), np.bool_(terminated), np.int64(0), None


def make_steady(length=5):
    return Steady(length)


class Misfit(Steady):
    def __init__(self, fault):
        super().__init__(length=None if fault == "endless" else 5)
        self.fault = fault
        if fault == "discrete":
            self.observation_space = spaces.Discrete(3, start=1)
        if fault == "key":
            self.observation_space = spaces.Dict(speed=self.observation_space)
        if fault == "integer":
            self.observation_space = spaces.Box(-1, 1, (2,), np.int32)

    def observe(self):
        good = self.np_random.uniform(-1, 1, 2)
        odd = {"shape": np.zeros(3), "bounds": good * 50, "discrete": 4, "key": {"sped": good}}
        return odd.get(self.fault, good) if self.steps == 2 or self.fault in ("discrete", "key") else good

    def reset(self, *, seed=None, options=None):
        return super().reset(seed={"unseeded": None, "fixed_seed": 7}.get(self.fault, seed))

    def step(self, action):
        result = super().step(action)
        return {"short": result[:3], "no_reward": (result[0], None, *result[2:])}.get(self.fault, result)


class Slow(Steady):
    """Burns `seconds` on each step, and reports how many steps it has taken."""

    steps_taken = 0

    def __init__(self, seconds=1e-3, length=200):
        super().__init__(length)
        self.seconds = seconds

    def step(self, action):
        Slow.steps_taken += 1
        until = time.process_time() + self.seconds
        while time.process_time() < until:
            pass
        return super().step(action)


class Recall(gym.Env):
    """Shows a cue at the start, and pays for repeating it after `delay` blank steps."""

    observation_space, action_space = spaces.Box(-1, 1, (2,)), spaces.Discrete(2)

    def __init__(self, delay=3):
        self.delay = delay

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.steps = self.np_random.integers(2), 0
        return np.array([2 * self.cue - 1, 0], np.float32), {}

    def step(self, action):
        self.steps += 1
        done = self.steps > self.delay
        return np.array([0, self.steps == self.delay], np.float32), float(done and action == self.cue), done, False, {}


class Strict(Steady):
    """Two of five moves are legal at each step, and any other raises."""

    def __init__(self, in_info=False, render_mode=None):
        super().__init__()
        self.action_space = spaces.Discrete(5, start=1)
        if not in_info:
            self.action_masks = lambda: self.legal

    def deal(self):
        self.legal = self.np_random.permutation(5) < 2
        return {"action_mask": self.legal.astype(np.int8)}

    def reset(self, *, seed=None, options=None):
        return super().reset(seed=seed)[0], self.deal()

    def step(self, action):
        assert self.legal[action - 1], "an illegal move"
        return *super().step(action)[:4], self.deal()

    def render(self):
        return np.zeros((8, 8, 3), np.uint8)


class Flip(gym.Env):
    """A goal env: flip bits until they match the goal."""

    def __init__(self, bits=4):
        self.bits, self.action_space = bits, spaces.Discrete(bits)
        keys = ("observation", "achieved_goal", "desired_goal")
        self.observation_space = spaces.Dict({key: spaces.MultiBinary(bits) for key in keys})

    def observe(self):
        return {"observation": self.state, "achieved_goal": self.state, "desired_goal": self.goal}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        (self.state, self.goal), self.steps = self.np_random.integers(2, size=(2, self.bits), dtype=np.int8), 0
        return self.observe(), {}

    def compute_reward(self, achieved, desired, info):
        return -(achieved != desired).any(axis=-1).astype(np.float32)

    def step(self, action):
        self.state[action] ^= 1
        self.steps += 1
        reward = self.compute_reward(self.state, self.goal, {})
        return self.observe(), reward, reward == 0, self.steps == self.bits, {"is_success": reward == 0}


class Market(Steady):
    """Pays the action's number on each step. With `shared`, every instance shows the same."""

    def __init__(self, shared=False):
        super().__init__()
        self.shared = shared

    def observe(self):
        return np.full(2, self.steps / 5, np.float32) if self.shared else super().observe()

    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, float(action), *rest


class Reseeds(gym.Env):
    """As OpenSpiel's games do, it makes a new generator in every reset, even without a seed."""

    observation_space, action_space = spaces.Box(0, 1, (1,)), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.generator, self.steps = np.random.default_rng(seed), 0
        return self.generator.random(1, np.float32), {}

    def step(self, action):
        self.steps += 1
        return self.generator.random(1, np.float32), 1.0, self.steps == 5, False, {}
