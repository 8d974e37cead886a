"""Envs with masks and with mixed actions. Each refuses an action that is forbidden, or outside its space."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces

ACTIONS = __name__
SPACES = {
    "mixed": lambda: spaces.Dict(lane=spaces.Discrete(3, start=1), speed=spaces.Box(10, 50, (2,))),
    "nested": lambda: spaces.Tuple(
        [
            spaces.Box(-1, 1, ()),
            spaces.Dict(switches=spaces.MultiBinary(2), dials=spaces.MultiDiscrete([2, 3])),
            spaces.Box(-2, 2, (2,), np.int32),
            spaces.Box(0, 5000, (1,), np.int64),
        ]
    ),
    "discrete parts": lambda: spaces.Tuple([spaces.Discrete(2), spaces.Discrete(3)]),
    "continuous parts": lambda: spaces.Dict(a=spaces.Box(0, 1, (1,)), b=spaces.Box(5, 6, (2,), np.float64)),
    "integers": lambda: spaces.Box(3, 7, (2,), np.int16),
    "one integer": lambda: spaces.Box(3, 7, (1,), np.int64),
    "many integers": lambda: spaces.Box(0, 1000, (2,), np.int64),
}


class Takes(gym.Env):
    observation_space = spaces.Box(-1, 1, (2,))

    def __init__(self, kind):
        self.action_space = SPACES[kind]()

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self.np_random.uniform(-1, 1, 2).astype(np.float32), {}

    def step(self, action):
        assert action in self.action_space, action
        self.steps += 1
        return self.np_random.uniform(-1, 1, 2).astype(np.float32), 1.0, False, self.steps == 5, {}


class Dispatch(gym.Env):
    """Send the quickest free truck, loaded to the demand. The best return is 8. `source` says where the mask is."""

    action_space = spaces.Dict(load=spaces.Box(0, 40, (1,)), truck=spaces.Discrete(3))

    def __init__(self, source="method"):
        self.source = source
        parts = {"demand": spaces.Box(-1, 1, (1,)), "speeds": spaces.Box(-1, 1, (3,))}
        self.observation_space = spaces.Dict(
            parts | {"action_mask" if source == "observation" else "free": spaces.MultiBinary(3)}
        )
        if source == "method":
            self.action_masks = lambda: {"truck": self.free}

    def _answer(self):
        self.speeds, self.demand = self.np_random.uniform(-1, 1, 3), self.np_random.uniform(-1, 1, 1)
        self.free = np.ones(3, np.int8)
        self.free[self.np_random.integers(3)] = 0
        observation = {"demand": np.float32(self.demand), "speeds": np.float32(self.speeds)}
        observation["action_mask" if self.source == "observation" else "free"] = self.free
        return observation, {"action_mask": self.free} if self.source == "info" else {}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self._answer()

    def step(self, action):
        assert action in self.action_space and self.free[action["truck"]], action
        lost = self.speeds[self.free == 1].max() - self.speeds[action["truck"]]
        reward = 1 - lost - abs(action["load"][0] - 20 - 10 * self.demand[0]) / 10
        self.steps += 1
        observation, info = self._answer()
        return observation, float(reward), False, self.steps == 8, info


class Doors(gym.Env):
    """A cue names a pair of doors. Two blank steps later one of each pair is locked. The best return is 1."""

    observation_space, action_space = spaces.Box(0, 1, (3,)), spaces.Discrete(4)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.pair, self.steps = int(self.np_random.integers(2)), 0
        self.unlocked = np.eye(2, dtype=bool)[self.np_random.integers(2, size=2)].ravel()
        return np.eye(3, dtype=np.float32)[self.pair], {}

    def action_masks(self):
        return self.unlocked if self.steps == 2 else np.array([True, False, False, False])

    def step(self, action):
        assert self.action_masks()[action]
        self.steps += 1
        is_over = self.steps == 3
        return np.float32([0, 0, 1]), float(is_over and action // 2 == self.pair), is_over, False, {}


class NeverLeft(gym.Wrapper):
    """Forbids CartPole's first action, through the info."""

    def reset(self, **options):
        return self.env.reset(**options)[0], {"action_mask": [0, 1]}

    def step(self, action):
        assert action == 1
        return *self.env.step(action)[:4], {"action_mask": [0, 1]}
