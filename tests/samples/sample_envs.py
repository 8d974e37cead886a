"""The user's file in the samples.

While there is a file called `stop`, a job stops itself at the step that is written there, or else at its 60th.
"""

import os
import random
import signal
from pathlib import Path

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from pettingzoo import AECEnv
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor, NatureCNN
from stable_baselines3.common.vec_env import DummyVecEnv
from torch import nn

import pipeline

# While a sample is being made, this shows that every process that builds an env runs the release.
assert pipeline.__file__.startswith(os.getenv("SAMPLE_CHECKOUT", "")), pipeline.__file__


class Stopping:
    lifetime = 0

    def count(self, steps):
        self.lifetime += steps
        is_due = Path("stop").exists() and self.lifetime >= int(Path("stop").read_text() or 60)
        if is_due and callable(signal.getsignal(signal.SIGTERM)):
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


class Choose(Walk):
    """One of its three actions is forbidden in each step."""

    def action_masks(self):
        return np.arange(3) != self.state[1] % 3


class Steer(Walk):
    """Its action has a discrete part and a continuous one."""

    def __init__(self):
        super().__init__()
        self.action_space = spaces.Dict(gear=spaces.Discrete(2), wheel=spaces.Box(-1, 1, (1,)))

    def step(self, action):
        return super().step(action["gear"] + action["wheel"])


class Brittle(Stopping, gym.Wrapper):
    """Stops a job whose env is a library's."""

    def step(self, action):
        self.count(1)
        return self.env.step(action)


class Picture(gym.ObservationWrapper):
    """Shows the walker's place as the brightness of an image, which may be a part of a Dict."""

    def __init__(self, env, in_dict=False):
        super().__init__(env)
        image, self.in_dict = spaces.Box(0, 255, (4, 4, 1), np.uint8), in_dict
        self.observation_space = spaces.Dict(image=image) if in_dict else image

    def observation(self, observation):
        image = np.full((4, 4, 1), 128 + 20 * observation[0], np.uint8)
        return {"image": image} if self.in_dict else image


class SmallCNN(BaseFeaturesExtractor):
    """SB3's `NatureCNN` with its layers replaced, since its own weights would outweigh all the other samples."""

    def __init__(self, observation_space):
        super().__init__(observation_space, 2)
        self.inner = NatureCNN(spaces.Box(0, 255, (1, 36, 36), np.uint8), 2)
        self.inner.cnn = nn.Sequential(nn.Conv2d(observation_space.shape[0], 2, 4), nn.Flatten())
        self.inner.linear = nn.Tanh()

    def forward(self, observations):
        return self.inner(observations)


class Pixels(BaseFeaturesExtractor):
    """Takes two pixels of the image in a Dict."""

    def __init__(self, observation_space):
        super().__init__(observation_space, 2)

    def forward(self, observations):
        return observations["image"].flatten(1)[:, :2]


def walks(num_envs, mode):
    """A batched env. `mode` is one of Gymnasium's autoreset modes, or VecEnv for SB3's API."""
    makers = [Walk] * num_envs
    return DummyVecEnv(makers) if mode == "VecEnv" else gym.vector.SyncVectorEnv(makers, autoreset_mode=mode)


class Pair(Walk):
    """Two agents, each with a part of the Tuple spaces, move one walker."""

    n_agents = 2

    def __init__(self):
        self.observation_space = spaces.Tuple([spaces.Box(-9, 9, (2,))] * 2)
        self.action_space = spaces.Tuple([spaces.Discrete(2)] * 2)

    def reset(self, *, seed=None, options=None):
        return (super().reset(seed=seed)[0],) * 2, {}

    def step(self, action):
        observation, reward, *rest = super().step(sum(action) - 1)
        return (observation,) * 2, [reward] * 2, *rest


class Sticks(Stopping, AECEnv):
    """Two players take one or two sticks in turn, and the one who takes the last stick wins."""

    metadata, possible_agents = {"name": "sticks"}, ["first", "second"]

    def __init__(self):
        self.action_spaces = dict.fromkeys(self.possible_agents, spaces.Discrete(2))
        parts = {"observation": spaces.Box(0, 9, (1,)), "action_mask": spaces.Box(0, 1, (2,), np.int8)}
        self.observation_spaces = dict.fromkeys(self.possible_agents, spaces.Dict(parts))

    def observation_space(self, agent):
        return self.observation_spaces[agent]

    def action_space(self, agent):
        return self.action_spaces[agent]

    def reset(self, seed=None, options=None):
        if seed is not None or not hasattr(self, "generator"):
            self.generator = np.random.default_rng(seed)
        self.agents, self.agent_selection = list(self.possible_agents), "first"
        self.sticks, self.infos = int(self.generator.integers(3, 6)), {agent: {} for agent in self.agents}
        self.rewards, self._cumulative_rewards = dict.fromkeys(self.agents, 0), dict.fromkeys(self.agents, 0)
        self.terminations, self.truncations = dict.fromkeys(self.agents, False), dict.fromkeys(self.agents, False)

    def observe(self, agent):
        mask = np.array([1, self.sticks > 1], np.int8)
        return {"observation": np.array([self.sticks], np.float32), "action_mask": mask}

    def step(self, action):
        if self.terminations[mover := self.agent_selection]:
            self._was_dead_step(action)
            return
        self.count(1)
        self.sticks, self.agent_selection = self.sticks - 1 - action, "second" if mover == "first" else "first"
        if self.sticks == 0:
            self.rewards = {mover: 1, self.agent_selection: -1}
            self.terminations = dict.fromkeys(self.agents, True)
            self._accumulate_rewards()


class Keep(BaseCallback):
    """Keeps what the Python interface returns, as a callback with a stored rival or with envs of its own would."""

    def __init__(self, sweeps):
        super().__init__()
        self.sweeps, self.kept = sweeps, None

    def _on_training_start(self):
        if self.kept is None:
            agents = [pipeline.load_agent(sweep) for sweep in self.sweeps]
            envs = [agent.make_env() for agent in agents]
            envs[0].reset(seed=0)
            while not envs[0].step({"gear": 0, "wheel": np.zeros(1, np.float32)})[3]:
                pass
            batch = pipeline.make_vec_env("sample_envs.py:walks", n_envs=2, vec="native", kwargs={"mode": "SameStep"})
            vec_envs = [batch, pipeline.make_vec_env("CartPole-v1", n_envs=2)]
            self.kept = agents, envs, vec_envs

    def _on_step(self):
        return True
