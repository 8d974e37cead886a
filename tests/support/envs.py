"""Small envs with one peculiarity each. Name them as `tests.support.envs:Class`."""

import os
import random
import resource
import signal
import time
from typing import ClassVar

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Steady(gym.Env):
    """Pays `reward` on each of `length` steps, whatever the action."""

    def __init__(self, length=5, reward=1.0, continuous=False, width=2):
        self.length, self.reward = length, reward
        self.observation_space = spaces.Box(-1, 1, (width,))
        self.action_space = spaces.Box(-1, 1, (1,)) if continuous else spaces.Discrete(2)
        self.steps = self.lifetime = 0

    def observe(self):
        return self.np_random.uniform(-1, 1, self.observation_space.shape).astype(np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self.observe(), {}

    def step(self, action):
        self.steps += 1
        self.lifetime += 1
        done = self.steps == self.length
        return self.observe(), self.reward, done, False, {"is_success": done, "steps": self.steps}


class SeedEcho(Steady):
    """Reports the seed of its latest seeded reset, as every step's `info["seed"]`."""

    def reset(self, *, seed=None, options=None):
        if seed is not None:
            self.latest_seed = seed
        return super().reset(seed=seed)

    def step(self, action):
        *outcome, info = super().step(action)
        return *outcome, info | {"seed": self.latest_seed}


class GlobalDraws(Steady):
    """Ignores its own generator, and draws from `random` and `np.random` even while it is built."""

    def __init__(self, length=5):
        super().__init__(length)
        self.built_with = np.random.rand()

    def observe(self):
        return np.array([random.random(), np.random.rand()], np.float32)

    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, float(observation[int(action)]), *rest


class ReusedBuffer(Steady):
    """Hands out the same array every time, holding the step count."""

    def __init__(self, length=2):
        super().__init__(length)
        self.buffer = np.zeros(2, np.float32)

    def observe(self):
        self.buffer[:] = self.steps / self.length
        return self.buffer


class Faulty(Steady):
    """Goes wrong once an instance has taken `after` steps, in the way that `fault` names."""

    def __init__(self, fault=None, after=3, continuous=False):
        super().__init__(continuous=continuous)
        self.fault, self.after = fault, after

    def step(self, action):
        observation, reward, *rest = super().step(action)
        match self.fault if self.lifetime > self.after else None:
            case "raise":
                raise ValueError("the gearbox jammed")
            case "segfault":
                segfault()
            case "exit":
                os._exit(0)
            case "hang":
                time.sleep(600)
            case "nan_observation":
                observation[0] = np.nan
            case "nan_reward":
                reward = np.nan
        return observation, reward, *rest


def segfault():
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    os.kill(os.getpid(), signal.SIGSEGV)


def _box(*shape):
    return spaces.Box(-2, 2, shape)


def _image(*shape):
    return spaces.Box(0, 255, shape, np.uint8)


class Shaped(gym.Env):
    """Random observations from a space chosen by name. It refuses an action outside its action space."""

    OBSERVATIONS: ClassVar = {
        "box": lambda: _box(3),
        "float64": lambda: spaces.Box(-2, 2, (3,), np.float64),
        "timestamp": lambda: spaces.Box(1.7e9, 1.7e9 + 10, (1,), np.float64),
        "scalar": lambda: _box(),
        "matrix": lambda: _box(2, 3),
        "discrete": lambda: spaces.Discrete(4, start=-2),
        "multi_discrete": lambda: spaces.MultiDiscrete([[2, 3], [4, 2]], start=[[1, -1], [5, 0]]),
        "multi_binary": lambda: spaces.MultiBinary([2, 2]),
        "image": lambda: _image(36, 40, 3),
        "image_first": lambda: _image(3, 36, 40),
        "small_image": lambda: _image(5, 5, 3),
        "tuple": lambda: spaces.Tuple([spaces.Discrete(3, start=1), _box(2)]),
        "dict": lambda: spaces.Dict(speed=_box(2), gear=spaces.Discrete(3)),
        "boxes": lambda: spaces.Dict(speed=_box(2), camera=_image(36, 36, 1)),
        "vectors": lambda: spaces.Dict(speed=_box(2), grid=_box(2, 2)),
        "nested": lambda: spaces.Dict({"arm": spaces.Tuple([_box(2), spaces.Discrete(2)]), "v1.5": _box(1)}),
        "text": lambda: spaces.Dict(speed=_box(2), mission=spaces.Text(5)),
    }
    ACTIONS: ClassVar = {
        "discrete": lambda: spaces.Discrete(3, start=-1),
        "multi_discrete": lambda: spaces.MultiDiscrete([2, 3], start=[5, -1]),
        "multi_binary": lambda: spaces.MultiBinary([2, 2]),
        "box": lambda: spaces.Box(np.float32([-1, 2]), np.float32([3, 5])),
        "float64": lambda: spaces.Box(-0.1, 0.1, (2,), np.float64),
        "scalar": lambda: _box(),
        "matrix": lambda: _box(2, 2),
        "mixed": lambda: spaces.Tuple([_box(2), spaces.Discrete(3), spaces.MultiBinary(1)]),
        "unbounded": lambda: spaces.Box(-np.inf, np.inf, (1,)),
        "text": lambda: spaces.Tuple([spaces.Discrete(2), spaces.Text(3)]),
    }

    def __init__(self, observations="box", actions="discrete"):
        self.observation_space = self.OBSERVATIONS[observations]()
        self.action_space = self.ACTIONS[actions]()

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        self.steps = 0
        return self.observation_space.sample(), {}

    def step(self, action):
        assert action in self.action_space, f"{action!r} is outside {self.action_space}"
        self.steps, parts = self.steps + 1, action if isinstance(action, tuple) else [action]
        return self.observation_space.sample(), float(sum(map(np.sum, parts))), self.steps == 6, False, {}


class Masked(Shaped):
    """In turn, it forbids the first choice and the last. From step `cornered_at` on, it forbids all."""

    def __init__(self, observations="box", actions="discrete", cornered_at=99):
        super().__init__(observations, actions)
        self.size = {"discrete": 3, "multi_discrete": 5, "multi_binary": 8, "mixed": 5}[actions]
        self.cornered_at = cornered_at

    def action_masks(self):
        masks = np.full(self.size, self.steps < self.cornered_at)
        masks[-(self.steps % 2)] = False
        return masks


class EndsEarly(gym.Wrapper):
    """Reports an ending every `every` steps, as a wrapper that counts lives does."""

    def __init__(self, env, every=2):
        super().__init__(env)
        self.every = every

    def reset(self, **kwargs):
        self.steps = 0
        return self.env.reset(**kwargs)

    def step(self, action):
        observation, reward, terminated, truncated, info = self.env.step(action)
        self.steps += 1
        return observation, reward, terminated or self.steps == self.every, truncated, info


class Lottery(Steady):
    """Pays a random reward, whatever the action."""

    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, self.np_random.normal(), *rest


class Guess(Steady):
    """Pays 1 for the action that tells the sign of the first observation."""

    def observe(self):
        self.seen = super().observe()
        return self.seen

    def step(self, action):
        is_right = action == (self.seen[0] > 0)
        observation, _, *rest = super().step(action)
        return observation, float(is_right), *rest


class Bytes(gym.Env):
    """It shows how many steps it has taken."""

    observation_space, action_space = spaces.Box(0, 255, (1,), np.uint8), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.steps = 0
        return np.uint8([0]), {}

    def step(self, action):
        self.steps += 1
        return np.uint8([self.steps]), 0.0, self.steps == 99, False, {}
